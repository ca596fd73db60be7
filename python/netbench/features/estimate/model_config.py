"""Reads a model's dimensions from its Hugging Face `config.json`, and counts its parameters.

The count follows from the fields, whatever the `model_type`. What they leave open is a `Doubt`.
"""

import json
import math
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ... import textfile
from ...errors import UsageError
from ...model.catalogue import ELEMENT_BYTES
from ...model.estimate import Model
from . import unread_fields
from .config_fields import (
    ACTIVATION,
    HIDDEN,
    LAYERS,
    MLP_WIDTH,
    VOCABULARY,
    Fields,
    Names,
    without_nulls,
)
from .layers import Block, count_blocks, listed_layers
from .weights import Doubt, Weights

# The objects that hold the language model of a multimodal one, and those that only group fields.
LANGUAGE_MODELS = ("text_config", "llm_config", "language_config", "thinker_config")
FIELD_GROUPS = ("attn_config", "ffn_config")
TOWERS = ("vision_config", "audio_config")
TIED: Names = ("tie_word_embeddings", "tie_embedding", "tie_embeddings", "weight_tying")
TIED += ("use_embedding_sharing",)
# A count is called uncertain if its doubts add up to this share. That leaves room for what is
# never counted, such as biases, within an error of 3%.
MAX_DOUBTFUL_SHARE = 0.02
# Most models with a vocabulary this large tie their embeddings, as Gemma, BLOOM and Command do.
MIN_TIED_VOCABULARY = 250_000
# The projector between a tower and the language model can have this share of the tower's weights.
MAX_PROJECTOR_SHARE = 0.4
# Over ten times the depth of any published model.
MAX_LAYERS = 4096
MAX_NAMED_FIELDS = 3
# The name of a model on Hugging Face, such as "Qwen/Qwen3-8B".
HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def read(path: Path, params: int | None = None) -> Model:
    """Returns the model that a config.json describes. `path` is the file or its directory.

    `params` replaces the count, and the rest still comes from the file.
    """
    if not os.path.lexists(path) and HUB_NAME.fullmatch(str(path)) and path.suffix != ".json":
        raise UsageError(
            f"Cannot read the model's config {path}: there is no such file. If that is a model on "
            "Hugging Face, download its config, and name that file:\n"
            f"    hf download {path} config.json"
        )
    path = path / "config.json" if os.path.isdir(path) else path
    fields, is_nested = _language_model(path)
    layers, hidden = fields.size(*LAYERS) or len(listed_layers(fields)), fields.size(*HIDDEN)
    if not layers or not hidden:
        missing = " or ".join([LAYERS[0]] * (not layers) + [HIDDEN[0]] * (not hidden))
        raise UsageError(
            f"{path} does not give {missing}. If it is a model's config.json, add that, or name "
            "the config of the language model that it is built on."
        )
    if layers > MAX_LAYERS:
        raise UsageError(f"{path} has {layers:,} layers, and the limit is {MAX_LAYERS:,}.")
    blocks = count_blocks(fields, layers)
    doubts: list[Doubt] = []
    vocabulary = _vocabulary(fields, doubts)
    tied = _is_tied(fields, is_nested, vocabulary, hidden, doubts)
    shape_doubts = [doubt.reason for doubt in doubts]
    if fields.flag("is_encoder_decoder"):
        shape_doubts.append("an encoder and a decoder are timed as one stack of layers")
    dtype = fields.text("dtype", "torch_dtype")
    model = Model(
        architecture=_printable(fields.text("model_type")) or path.name,
        params=params or 0,
        layers=layers,
        hidden=hidden,
        blocks=blocks.total(),
        vocabulary=vocabulary,
        tied=tied,
        uncertain_shape=tuple(shape_doubts),
        dtype=dtype if dtype in ELEMENT_BYTES else None,
        quantized=bool(fields.values.get("quantization_config", fields.values.get("quantization"))),
    )
    return model if params else _counted(model, fields, blocks, doubts)


def _language_model(path: Path) -> tuple[Fields, bool]:
    """Returns the language model's fields, and whether they were nested in another model's."""
    lines = textfile.read_lines(path, "model's config", textfile.SMALL_FILE_LIMIT, whole=True)
    try:
        # Not msgspec: transformers writes Infinity in some configs, which only `json` accepts.
        document = json.loads("\n".join(lines))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not a model's config.json: {error}.") from None
    if not isinstance(document, dict):
        raise UsageError(f"{path} is not a model's config.json: it is not a JSON object.")
    values, is_nested = without_nulls(document), False
    while inner := Fields(path, values).section(*LANGUAGE_MODELS):
        outer = {name: value for name, value in values.items() if name not in LANGUAGE_MODELS}
        values, is_nested = outer | inner, True
    for name in FIELD_GROUPS:
        values = Fields(path, values).section(name) | values
    return Fields(path, values, set(FIELD_GROUPS)), is_nested


def _printable(text: str) -> str:
    return "".join(filter(str.isprintable, text))[:40]


def _vocabulary(fields: Fields, doubts: list[Doubt]) -> int:
    if stated := fields.size(*VOCABULARY):
        return stated
    doubts.append(Doubt("the config does not give vocab_size", math.inf))
    # A multimodal model's special tokens come at the end of its vocabulary.
    special = re.compile(r"image_token_(id|index)")
    return max(
        (fields.number(name) + 1 for name in fields.values if special.match(name)), default=0
    )


def _is_tied(
    fields: Fields, is_nested: bool, vocabulary: int, hidden: int, doubts: list[Doubt]
) -> bool:
    """Returns whether the output layer shares the embedding's weights."""
    if (stated := fields.flag(*TIED)) is not None:
        return stated
    # transformers 4 leaves the field out of a file's top level only if it is true.
    is_omitted = not is_nested and str(fields.values.get("transformers_version")).startswith("4.")
    activation = fields.text(*ACTIVATION).lower()
    # GELU and ReLU are the activations of older models and of Gemma, which mostly tie.
    is_like_llama = "elu" not in activation if activation else fields.has("intermediate_size")
    # Files of models like Llama are often edited, and their classes' default is false.
    if not _learned_positions(fields) and (is_like_llama or not is_omitted):
        doubts.append(Doubt("the config does not give tie_word_embeddings", vocabulary * hidden))
    return is_omitted or not is_like_llama or vocabulary >= MIN_TIED_VOCABULARY


def _learned_positions(fields: Fields) -> int:
    """Returns the number of position embeddings, which only models like GPT-2 and BERT have."""
    is_computed = any(re.search("rope|rotary|alibi|relative", name) for name in fields.values)
    if is_computed or not fields.has("n_positions", "type_vocab_size", "word_embed_proj_dim"):
        return 0
    return fields.number("n_positions", "max_position_embeddings")


def _counted(model: Model, fields: Fields, blocks: Counter[Block], doubts: list[Doubt]) -> Model:
    """Returns the model with its parameter count, and the reasons to doubt that."""
    weights = Weights(fields, model.hidden, blocks)
    by_block = weights.count()
    params = sum(by_block.values()) + model.embedding_params
    params += (_learned_positions(fields) + fields.number("type_vocab_size")) * model.hidden
    doubts = doubts + weights.doubts
    if fields.flag("is_encoder_decoder"):
        # A decoder's layer also attends to the encoder.
        params += sum(by_block.values()) + by_block.get(Block.ATTENTION, 0)
        doubts.append(Doubt("the decoder is taken to be as large as the encoder", math.inf))
    towers = {name: _tower_params(fields, name) for name in TOWERS if fields.values.get(name)}
    for name, size in towers.items():
        reason = f"{name} is counted only roughly" if size else f"{name} is not counted"
        doubts.append(Doubt(reason, MAX_PROJECTOR_SHARE * size or math.inf))
    params += sum(towers.values())
    doubts += _unread_doubts(fields, model.hidden, by_block.get(Block.ATTENTION, math.inf))
    doubts.sort(key=lambda doubt: -doubt.params)
    is_uncertain = sum(doubt.params for doubt in doubts) > MAX_DOUBTFUL_SHARE * params
    # Minor doubts would only hide the ones that matter.
    reasons = (reason for reason, at_stake in doubts if at_stake > MAX_DOUBTFUL_SHARE * params / 10)
    return replace(
        model,
        params=params,
        text_only=not all(towers.values()),
        uncertain=tuple(dict.fromkeys(reasons)) if is_uncertain else (),
    )


def _tower_params(fields: Fields, name: str) -> int:
    """Returns the weights in a vision or audio encoder's layers, or 0 if they are not given."""
    tower = Fields(fields.path, fields.section(name))
    # Convolutional towers have a list of stages.
    sizes: dict[str, Any] = {
        key: value for key, value in tower.values.items() if type(value) is int
    }
    hidden = next(filter(None, map(sizes.get, ("embed_dim", *HIDDEN, "width"))), 0)
    layers = next(filter(None, map(sizes.get, (*LAYERS, "layers"))), 0)
    width = next(filter(None, map(sizes.get, MLP_WIDTH)), 4 * hidden)
    matrices = 3 if tower.values.get("hidden_act") == "silu" else 2
    return max(0, int(layers * hidden * (4 * hidden + matrices * width)))


def _unread_doubts(fields: Fields, hidden: int, attention_params: float) -> Iterator[Doubt]:
    # Some fields only repeat the hidden size.
    names = [
        name
        for name in unread_fields.unread(fields)
        if not (fields.values[name] == hidden and re.search("embed|hidden", name))
    ]
    if names:
        # An unknown detail of attention cannot matter if experts hold nearly all the weights.
        only_attention = all(map(unread_fields.concerns_attention, names))
        more = len(names) - MAX_NAMED_FIELDS
        listed = ", ".join(map(_printable, names[:MAX_NAMED_FIELDS]))
        yield Doubt(
            f"it ignores {listed}" + f" and {more} more" * (more > 0),
            attention_params if only_attention else math.inf,
        )
