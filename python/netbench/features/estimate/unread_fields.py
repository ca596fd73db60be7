"""Finds the fields of a config that may add weights, and that the count did not use."""

import re
from typing import Any

from .config_fields import Fields

# The name of a field that may describe weights.
_STRUCTURAL = re.compile(
    r"layer|block|expert|moe|mlp|ffn|dense|head|dim|size|width|rank|lora|channel|embed|vocab|mamba"
    r"|ssm|shared|cross|recurren|adapter|hybrid|attn|attention|gat(e|ing)|^(n|num|d)_"
)
# The name of a field that is known to add no weights, or next to none.
_WEIGHTLESS = re.compile(
    r"""
      token | rope | rotary | alibi | position | seq_len | n_ctx | window | sliding | chunk | cache
    | bias | norm | _ln | eps | drop | scal(e|ar|ing) | softmax | softcap | clip | limit | loss
    | (?<!dim_)(?<!ffn_)multipliers?$ | (alpha|beta)_factor | fp32 | upcast | kernel | conv
    | init | impl | flash | time_step
    # Routing chooses among the experts.
    | per_tok | top_?k | ^moe_k$ | ^n_group$ | expert_group | limited_groups | rout(er|ing)_
    | overlap | ^ep_size$ | capacity | ^moe_gate$
    # Layers that predict further tokens are not part of the model that transformers builds.
    | nextn | mtp
    # Which layers attend only to nearby tokens, and whether a layer's blocks run side by side.
    | local_attention | global_att | ^attention_(layers|types)$ | layer_switch | parallel
    | bidirectional | temperature | interleaved_layers | logits | label | beam | no_repeat
    | quantization
    | compression_config | generation | ^qk_head_dim$ | unpadded | ^pad_ | ^mamba_d_head$ | dt_rank
    """,
    re.VERBOSE,
)
# The name of a field that concerns only attention.
_ATTENTION = re.compile(r"head|index|^[qkvo]+_|^swa_|attn_gate")


def unread(fields: Fields) -> list[str]:
    """Returns the names of the fields. One that is empty, false or 0 adds nothing."""
    return [
        name
        for name, value in fields.values.items()
        if value
        and name not in fields.read
        and _may_describe_weights(name, value)
        and not _WEIGHTLESS.search(name)
    ]


def _may_describe_weights(name: str, value: Any) -> bool:
    if isinstance(value, str):
        # Text is mostly the name of a method, but can also list layers.
        return bool(_STRUCTURAL.search(name) and re.search(r"\d, ?\d|[*-]M", value))
    # A nested config with numbers in it is another part of the model.
    is_part = name.endswith("_config") and isinstance(value, dict)
    return (is_part and int in map(type, value.values())) or bool(_STRUCTURAL.search(name))


def concerns_attention(name: str) -> bool:
    return bool(_ATTENTION.search(name))
