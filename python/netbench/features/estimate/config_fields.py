"""Typed access to the fields of a model's config, which remembers the ones that were read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...errors import UsageError

MAX_DIMENSION = 1 << 24

#: The names that configs use for one field. The first is that of current transformers.
Names = tuple[str, ...]

LAYERS: Names = ("num_hidden_layers", "n_layer", "n_layers", "num_layers", "num_blocks", "depth")
LAYERS += ("num_transformer_layers", "encoder_layers", "decoder_layers")
HIDDEN = ("hidden_size", "n_embd", "n_embed", "d_model", "dim", "model_dim", "emb_dim")
VOCABULARY = ("vocab_size", "padded_vocab_size")
HEADS: Names = ("num_attention_heads", "n_head", "n_heads", "num_heads", "attention_heads")
HEADS += ("encoder_attention_heads",)
MLP_WIDTH: Names = ("intermediate_size", "ffn_hidden_size", "n_inner", "ffn_dim", "d_ff", "dff")
MLP_WIDTH += ("hidden_dim", "encoder_ffn_dim")
ACTIVATION: Names = ("hidden_act", "hidden_activation", "mlp_hidden_act", "activation_function")
ACTIVATION += ("activation", "activation_type", "feed_forward_proj")
EXPERTS = ("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts")


@dataclass(frozen=True)
class Fields:
    """The fields of one model. A null counts as absent."""

    path: Path
    values: Mapping[str, Any]
    read: set[str] = field(default_factory=set)

    def has(self, *names: str) -> bool:
        return any(name in self.values for name in names)

    def number(self, *names: str, minimum: int = 0) -> int:
        """Returns the first of these fields that is present, or 0 if none is.

        A list with a value for each layer gives its mean.
        """
        if (name := self._find(names)) is None:
            return 0
        value = self.values[name]
        numbers = value if isinstance(value, list) and value else [value]
        if not all(type(item) is int and minimum <= item <= MAX_DIMENSION for item in numbers):
            raise self._invalid(name, f"a whole number from {minimum} to {MAX_DIMENSION:,}")
        return round(sum(numbers) / len(numbers))

    def size(self, *names: str) -> int:
        """Like `number`, for a field that cannot be 0 if it is present."""
        return self.number(*names, minimum=1)

    def ratio(self, *names: str) -> float:
        value = self._typed(names, (int, float), "a number") or 0
        if not 0 <= value <= MAX_DIMENSION:
            raise self._invalid(self._find(names) or "", f"a number from 0 to {MAX_DIMENSION:,}")
        return float(value)

    def flag(self, *names: str) -> bool | None:
        value: bool | None = self._typed(names, (bool,), "true or false")
        return value

    def text(self, *names: str) -> str:
        return self._typed(names, (str,), "text") or ""

    def items(self, *names: str) -> list[Any] | None:
        value: list[Any] | None = self._typed(names, (list,), "a list")
        return value

    def section(self, *names: str) -> dict[str, Any]:
        """Returns the fields of a nested object, or none if it is absent."""
        return without_nulls(self._typed(names, (dict,), "an object") or {})

    def _typed(self, names: Names, kinds: tuple[type, ...], expected: str) -> Any:
        if (name := self._find(names)) is None:
            return None
        if type(self.values[name]) not in kinds:
            raise self._invalid(name, expected)
        return self.values[name]

    def _find(self, names: Names) -> str | None:
        """Returns the first name that is present, and marks it and its equal synonyms as read."""
        present = [name for name in names if name in self.values]
        self.read.update(name for name in present if self.values[name] == self.values[present[0]])
        return present[0] if present else None

    def _invalid(self, name: str, expected: str) -> UsageError:
        return UsageError(
            f"{self.path}: {name} is {self.values[name]!r:.40}, and must be {expected}."
        )


def without_nulls(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
