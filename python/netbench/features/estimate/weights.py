"""Counts the weights of each kind of block. Biases and small norms, under 0.1%, are left out."""

from collections import Counter
from typing import NamedTuple

from .config_fields import ACTIVATION, EXPERTS, HEADS, MLP_WIDTH, Fields, Names
from .layers import MAMBA_STATE, Block

KV_HEADS: Names = ("num_key_value_heads", "num_kv_heads", "n_kv_heads", "n_head_kv", "kv_n_heads")
KV_HEADS += ("multi_query_group_num", "num_query_groups")
HEAD_DIM = ("head_dim", "attention_head_dim", "kv_channels", "d_kv", "d_head", "dim_head")
EXPERT_WIDTH = ("moe_intermediate_size", "expert_ffn_hidden_size", "expert_intermediate_size")
SHARED_EXPERTS: Names = ("n_shared_experts", "num_shared_experts", "moe_num_shared_experts")
SHARED_EXPERTS += ("num_shared_expert",)
SHARED_WIDTH: Names = ("shared_expert_intermediate_size", "moe_shared_expert_intermediate_size")
SHARED_WIDTH += ("shared_intermediate_size", "shared_experts_intermediate_size")
DENSE_WIDTH: Names = (
    "intermediate_size_mlp",
    "dense_intermediate_size",
    "mlp_only_intermediate_size",
)
DENSE_WIDTH += ("first_dense_intermediate_size", "prefix_dense_intermediate_size")
# The width of an MLP without a gate, in hidden sizes, if the config does not give it.
DEFAULT_MLP_RATIO = 4
# An MLP that is narrower than this many hidden sizes usually has a gate, whatever its activation.
MIN_PLAIN_MLP_RATIO = 3.5


class Doubt(NamedTuple):
    """Something that the config leaves open, and about how many parameters depend on it."""

    reason: str
    params: float


class Weights:
    """Counts the weights in a model's layers, and collects the doubts about that count."""

    def __init__(self, fields: Fields, hidden: int, blocks: Counter[Block]) -> None:
        self.fields, self.hidden, self.blocks = fields, hidden, blocks
        self.doubts: list[Doubt] = []

    def count(self) -> dict[Block, int]:
        """Returns the weights in all the blocks of each kind."""
        counters = {
            Block.ATTENTION: self._attention,
            Block.RECURRENT: self._recurrent,
            Block.HYBRID: self._hybrid,
            Block.MLP: self._mlp,
            Block.EXPERTS: self._experts,
        }
        totals = {}
        for block, number in self.blocks.items():
            known = len(self.doubts)
            # Each block follows a norm.
            totals[block] = number * (counters[block]() + self.hidden)
            self.doubts[known:] = [
                Doubt(reason, number * params) for reason, params in self.doubts[known:]
            ]
        return totals

    def _assume(self, reason: str, params: float) -> None:
        self.doubts.append(Doubt(reason, params))

    def _attention(self) -> int:
        fields, hidden = self.fields, self.hidden
        heads = fields.size("num_attention_heads_per_layer") or fields.size(*HEADS)
        fields.size(*HEADS)
        if not heads:
            self._assume("the config does not give num_attention_heads", 2 * hidden**2)
            return 3 * hidden**2
        head_dim = fields.size(*HEAD_DIM) or max(1, hidden // heads)
        kv_heads = fields.size(*KV_HEADS) or heads
        if fields.has("kv_lora_rank"):
            return self._latent_attention(heads, head_dim)
        # Falcon's later models set `multi_query`, and ignore it.
        if fields.flag("multi_query") and not fields.flag("new_decoder_architecture"):
            kv_heads = 1
        if fields.flag("multi_query_attention") is False:
            kv_heads = heads
        value_dim = fields.size("v_head_dim") or head_dim
        gated = fields.flag("attn_output_gate", "use_attention_gate")
        if gated is None and fields.has("linear_num_value_heads"):
            # Models with Gated DeltaNet layers mostly gate their attention too.
            gated = True
            self._assume(
                "the config does not say if attention has a gate", hidden * heads * value_dim
            )
        gate = heads * value_dim if gated else 0
        return hidden * ((heads + kv_heads) * (head_dim + value_dim) + gate)

    def _latent_attention(self, heads: int, head_dim: int) -> int:
        """Returns the weights of DeepSeek's attention, which has low-rank projections."""
        fields, hidden = self.fields, self.hidden
        # The parts of a head without and with rotary position embedding.
        nope_dim = fields.number("qk_nope_head_dim") or head_dim
        rope_dim = fields.number("qk_rope_head_dim")
        value_dim = fields.size("v_head_dim") or hidden // heads
        q_rank, kv_rank = fields.number("q_lora_rank"), fields.size("kv_lora_rank")
        queries = hidden * q_rank + (q_rank or hidden) * heads * (nope_dim + rope_dim)
        keys_and_values = hidden * (kv_rank + rope_dim) + kv_rank * heads * (nope_dim + value_dim)
        return queries + keys_and_values + heads * value_dim * hidden

    def _hybrid(self) -> int:
        attention = self._attention()
        # Falcon-H1 has both in every layer, and gives Mamba a width of its own.
        if not self.fields.has("mamba_d_ssm"):
            self._assume("the config does not say which layers have attention", attention)
        return attention + self._recurrent()

    def _recurrent(self) -> int:
        fields, hidden = self.fields, self.hidden
        if fields.has(*MAMBA_STATE):
            return self._mamba()
        if value_heads := fields.size("linear_num_value_heads"):
            # Gated DeltaNet: queries and keys; values, their gate and the output; two rates a head.
            keys = fields.size("linear_num_key_heads") * fields.size("linear_key_head_dim")
            values = value_heads * fields.size("linear_value_head_dim")
            if keys and values:
                return hidden * (2 * keys + 3 * values + 2 * value_heads)
        if fields.size("conv_L_cache"):
            # A short convolution between two gates.
            return 4 * hidden**2
        width = fields.size("linear_num_heads") * fields.size("linear_head_dim") or hidden
        self._assume("the config does not describe its linear attention layers", 2 * hidden * width)
        return 4 * hidden * width

    def _mamba(self) -> int:
        fields, hidden = self.fields, self.hidden
        state = fields.size(*MAMBA_STATE)
        heads = fields.size("mamba_n_heads", "mamba_num_heads", "n_mamba_heads", "num_heads")
        head_dim = 0
        # These two may be "auto".
        if fields.values.get("mamba_d_head") != "auto":
            head_dim = fields.size("mamba_d_head", "mamba_head_dim", "mamba_headdim")
        rank = -(-hidden // 16)
        if "auto" not in map(fields.values.get, ("mamba_dt_rank", "time_step_rank")):
            rank = fields.size("mamba_dt_rank", "time_step_rank") or rank
        expanded = round((fields.ratio("mamba_expand", "expand") or 2) * hidden)
        inner = fields.size("mamba_d_ssm") or heads * head_dim or expanded
        groups = fields.size("mamba_n_groups", "n_groups", "mamba_ngroups", "mamba_num_groups") or 1
        if not self.blocks.keys() - {Block.RECURRENT}:
            # Without other blocks, the usual names are free for Mamba's own dimensions.
            inner = fields.size("intermediate_size", "d_inner") or inner
            fields.read.add("head_dim")
        if heads:
            # Mamba 2 projects the state's inputs from the hidden state, and not the inner one.
            return hidden * (3 * inner + 2 * groups * state + heads)
        return inner * (3 * hidden + 2 * rank + 3 * state)

    def _mlp(self) -> int:
        fields, hidden = self.fields, self.hidden
        ratio = fields.ratio("expansion_ratio", "mlp_ratio", "intermediate_multiple_size")
        width = fields.size(*DENSE_WIDTH) or fields.size(*MLP_WIDTH) or round(ratio * hidden)
        # Granite's models without experts have only what is otherwise the shared expert.
        if fields.has(*EXPERTS) and fields.number(*EXPERTS) == 0:
            fields.size(*MLP_WIDTH)
            width = fields.number(*SHARED_WIDTH) or width
        gated = self._is_gated()
        if not width:
            if gated:
                self._assume(
                    "the config does not give intermediate_size", DEFAULT_MLP_RATIO * hidden**2
                )
            return 2 * DEFAULT_MLP_RATIO * hidden**2
        if gated is None:
            # Only a config with the older field names and the usual width is safely without a gate.
            gated = width != DEFAULT_MLP_RATIO * hidden or fields.has("intermediate_size")
            is_doubtful = gated
        else:
            is_doubtful = not gated and width < MIN_PLAIN_MLP_RATIO * hidden
        if is_doubtful:
            self._assume("the config does not say if the MLP has a gate", hidden * width)
        return (3 if gated else 2) * hidden * width

    def _experts(self) -> int:
        fields, hidden = self.fields, self.hidden
        experts, general_width = fields.number(*EXPERTS), fields.size(*MLP_WIDTH)
        width = fields.size(*EXPERT_WIDTH) or general_width
        fields.size(*DENSE_WIDTH)
        if not width or not experts:
            width, experts = width or hidden, experts or 1
            self._assume("the config does not give the experts' size", 3 * experts * hidden * width)
        shared_count = fields.number(*SHARED_EXPERTS)
        # Llama 4 has one shared expert, and no field for it but a second width for dense layers.
        if not fields.has(*SHARED_EXPERTS) and fields.has("intermediate_size_mlp"):
            shared_count = 1
        shared = fields.number(*SHARED_WIDTH) or shared_count * width
        # The routed experts may work on a projection of the hidden state.
        latent = fields.size("moe_latent_size")
        routed = experts * width * (latent or hidden)
        if (gated := self._is_gated()) is None:
            self._assume("the config does not say if the experts have a gate", routed)
        matrices = 2 if gated is False else 3
        # The router has a row for each expert.
        return matrices * (routed + shared * hidden) + hidden * (experts + 2 * latent)

    def _is_gated(self) -> bool | None:
        """Returns whether an MLP has a gate, and so three matrices, or None if nothing says."""
        fields = self.fields
        activation = fields.text(*ACTIVATION).lower()
        uses_rms_norm = fields.has("rms_norm_eps", "rmsnorm")
        if (stated := fields.flag("use_gated_activation", "is_gated_act", "gated_mlp")) is not None:
            return stated
        if not activation:
            return uses_rms_norm or None
        if any(word in activation for word in ("silu", "swish", "glu", "gated")):
            return True
        # GELU has a gate in the models that use RMSNorm, such as Gemma, and not in older ones.
        if "gelu" in activation:
            return uses_rms_norm
        return False if "elu" in activation else None
