"""Works out from a config's fields which blocks each layer of a model has."""

from collections import Counter
from enum import Enum

from .config_fields import EXPERTS, HEADS, Fields


class Block(Enum):
    """A part of a layer that adds to the hidden state. Tensor parallelism reduces each one."""

    ATTENTION = "attention"
    #: Linear attention, Mamba or a convolution. The config's other fields say which.
    RECURRENT = "recurrent"
    #: Attention and Mamba side by side.
    HYBRID = "hybrid"
    MLP = "mlp"
    EXPERTS = "experts"


MAMBA_STATE = ("mamba_d_state", "ssm_state_size", "state_size", "mamba_state_dim", "d_state")
LAYER_TYPES = ("layer_types", "layers_block_type")
# The letters of `hybrid_override_pattern`, and the words of a layer's type in order of precedence.
LETTERS = {"M": Block.RECURRENT, "*": Block.ATTENTION, "-": Block.MLP, "E": Block.EXPERTS}
WORDS = {
    **dict.fromkeys(("linear", "mamba", "conv", "recurrent"), Block.RECURRENT),
    "hybrid": Block.HYBRID,
    "mlp": Block.MLP,
    "moe": Block.EXPERTS,
    **dict.fromkeys(("attention", "attn", "full", "sliding"), Block.ATTENTION),
}


def listed_layers(fields: Fields) -> list[Block]:
    """Returns the first block of each layer, if the config lists the layers."""
    if pattern := fields.text("hybrid_override_pattern"):
        listed = list(map(LETTERS.get, pattern))
    else:
        listed = [
            next((block for word, block in WORDS.items() if word in str(name)), None)
            for name in fields.items(*LAYER_TYPES) or []
        ]
    if None in listed:
        # An unknown type counts as attention, and leaves the list among the fields to doubt.
        fields.read.difference_update(("hybrid_override_pattern", *LAYER_TYPES))
    return [block or Block.ATTENTION for block in listed]


def count_blocks(fields: Fields, layers: int) -> Counter[Block]:
    """Returns how many blocks of each kind the model has."""
    listed, periodic = listed_layers(fields), _periodic_layers(fields, layers)
    first = [listed[layer % len(listed)] for layer in range(layers)] if listed else periodic
    # Where an MLP is listed as a layer, every layer is a single block. So is that of pure Mamba.
    if {Block.MLP, Block.EXPERTS} & set(first) or _is_pure_mamba(fields):
        return Counter(first)
    is_off = False in map(fields.values.get, ("is_moe", "enable_moe_block"))
    has_experts = fields.number(*EXPERTS) > 1 and not is_off
    sparse = _count_expert_layers(fields, layers) if has_experts else 0
    return Counter(first) + Counter({Block.EXPERTS: sparse, Block.MLP: layers - sparse})


def _is_pure_mamba(fields: Fields) -> bool:
    # Mamba 2 uses `num_heads` for its own heads.
    return fields.has(*MAMBA_STATE) and not fields.has(*set(HEADS) - {"num_heads"})


def _periodic_layers(fields: Fields, layers: int) -> list[Block]:
    """Returns the first block of each layer, from the fields that place the attention layers."""
    period = fields.size("full_attention_interval", "attn_layer_period")
    offset = fields.number("attn_layer_offset") if fields.has("attn_layer_offset") else period - 1
    indices = fields.items("attn_layer_indices", "full_attn_idxs")
    if period:
        indices = list(range(offset, layers, period))
    if _is_pure_mamba(fields):
        indices = []
    if indices is None:
        return [Block.HYBRID if fields.has(*MAMBA_STATE) else Block.ATTENTION] * layers
    return [Block.ATTENTION if layer in indices else Block.RECURRENT for layer in range(layers)]


def _count_expert_layers(fields: Fields, layers: int) -> int:
    first = fields.number(
        "first_k_dense_replace", "num_dense_layers", "moe_layer_start_index", "n_dense_first_layers"
    )
    # -1 stands for the last layer.
    last = fields.values.get("moe_layer_end_index")
    fields.read.add("moe_layer_end_index")
    end = min(layers, last + 1) if isinstance(last, int) and last >= 0 else layers
    period = fields.size(
        "decoder_sparse_step",
        "interleave_moe_layer_step",
        "moe_layer_interval",
        "expert_layer_period",
    )
    offset = fields.number("expert_layer_offset") if fields.has("expert_layer_offset") else None
    dense, sparse = fields.items("mlp_only_layers") or [], fields.items("moe_layers")
    types = fields.items("mlp_layer_types")
    # This one is a period, or a 0 or 1 for each layer.
    if isinstance(fields.values.get("moe_layer_freq"), list):
        types = fields.items("moe_layer_freq")
    elif (frequency := fields.size("moe_layer_freq")) > 1:
        period, offset = frequency, 0
    if types:
        return sum(kind not in ("dense", 0) for kind in types[:layers])
    if sparse is not None:
        return sum(layer in sparse for layer in range(layers))
    periodic = range(max(0, period - 1) if offset is None else offset, end, period or 1)
    return sum(layer >= first and layer not in dense for layer in periodic)
