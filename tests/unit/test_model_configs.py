"""Counting a model's parameters from its Hugging Face config.json."""

import json

import pytest

from netbench.errors import UsageError
from netbench.features.estimate import model_config
from support.model_configs import LLAMA3, PUBLISHED, PUBLISHED_WITH_EXTRAS, UNCERTAIN

QWEN_MOE = PUBLISHED["Qwen3-30B-A3B"][1]


@pytest.fixture
def read(tmp_path):
    def write_and_read(config, encoding="utf-8", newline="\n", params=None):
        text = config if isinstance(config, str) else json.dumps(config, indent=2)
        (tmp_path / "config.json").write_text(text, encoding, newline=newline)
        return model_config.read(tmp_path, params)

    return write_and_read


@pytest.mark.parametrize("name", PUBLISHED)
def test_parameter_counts_match_the_published_ones(read, name):
    billions, config = PUBLISHED[name]
    model = read(config)
    assert (model.params, model.uncertain) == (pytest.approx(billions * 1e9, rel=0.005), ())


@pytest.mark.parametrize("name", PUBLISHED_WITH_EXTRAS)
def test_what_is_not_counted_stays_within_three_percent(read, name):
    billions, config = PUBLISHED_WITH_EXTRAS[name]
    model = read(config)
    assert (model.params, model.uncertain) == (pytest.approx(billions * 1e9, rel=0.03), ())


@pytest.mark.parametrize("name", UNCERTAIN)
def test_a_count_that_the_config_leaves_open_is_close_and_uncertain(read, name):
    billions, config = UNCERTAIN[name]
    model = read(config)
    assert (model.params, bool(model.uncertain)) == (pytest.approx(billions * 1e9, rel=0.1), True)


def test_the_model_type_is_only_a_label(read):
    for _, config in PUBLISHED.values():
        assert read(config | {"model_type": "new"}).params == read(config).params


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"num_memory_layers": 4}, "ignores num_memory_layers"),
        ({"talker_config": {"hidden_size": 1024}}, "ignores talker_config"),
        ({"moe_layers_enum": "4,5,6"}, "ignores moe_layers_enum"),
        ({"layer_types": ["full_attention", "retention"]}, "ignores layer_types"),
        ({"layer_types": ["full_attention", "linear_attention"]}, "linear attention"),
        ({"vision_config": {"model_type": "siglip"}}, "vision_config is not counted"),
        ({"tie_word_embeddings": None}, "tie_word_embeddings"),
        ({"hidden_act": None}, "has a gate"),
        ({"intermediate_size": None}, "intermediate_size"),
        ({"num_attention_heads": None, "num_key_value_heads": None}, "num_attention_heads"),
        ({"vocab_size": None}, "vocab_size"),
    ],
)
def test_each_doubt_is_named(read, changes, reason):
    (doubt,) = read(LLAMA3 | changes).uncertain
    assert reason in doubt


def test_a_doubt_about_few_parameters_is_not_reported(read):
    indexer = {"index_n_heads": 64, "index_head_dim": 128}
    assert read(LLAMA3 | indexer).uncertain
    assert not read(PUBLISHED["DeepSeek-V3"][1] | indexer).uncertain


def test_a_given_count_keeps_the_shape(read):
    model = read(LLAMA3 | {"num_memory_layers": 4, "intermediate_size": "?"}, params=9_000_000_000)
    assert (model.params, model.layers, model.hidden, model.uncertain) == (9e9, 32, 4096, ())


def test_a_layer_of_one_block_is_reduced_once(read):
    mamba = {"hidden_size": 768, "num_hidden_layers": 24, "state_size": 16, "vocab_size": 50280}
    model = read(mamba | {"time_step_rank": "auto", "tie_word_embeddings": True})
    assert (model.blocks, model.params) == (24, pytest.approx(129e6, rel=0.005))
    assert (read(PUBLISHED["Nemotron-3-Nano"][1]).blocks, read(LLAMA3).blocks) == (52, 64)


@pytest.mark.parametrize(
    "fields",
    [
        {"first_k_dense_replace": 24},
        {"interleave_moe_layer_step": 2},
        {"moe_layer_freq": 2},
        {"moe_layer_freq": [0, 1] * 24},
        {"mlp_layer_types": ["dense", "sparse"] * 24},
        {"moe_layers": list(range(24))},
        {"expert_layer_period": 2, "expert_layer_offset": 0},
        {"moe_layer_start_index": 1, "moe_layer_end_index": 24},
    ],
)
def test_each_way_to_give_half_the_layers_experts(read, fields):
    assert read(QWEN_MOE | fields) == read(QWEN_MOE | {"decoder_sparse_step": 2})


def test_layers_without_experts(read):
    dense, sparse = 3 * 2048 * 6144, 128 * (3 * 768 + 1) * 2048
    mixed = read(QWEN_MOE | {"decoder_sparse_step": 2, "mlp_only_layers": [0, 1]})
    assert read(QWEN_MOE).params - mixed.params == 25 * (sparse - dense)


def test_a_nested_config_inherits_from_the_outer(read):
    text = LLAMA3 | {"torch_dtype": None, "tie_word_embeddings": None}
    outer = {"model_type": "llava", "dtype": "float16", "tie_word_embeddings": True}
    model = read(outer | {"text_config": text})
    assert (model.architecture, model.dtype, model.tied) == ("llama", "float16", True)
    assert not model.text_only
    assert read(outer | {"llm_config": text, "vision_config": {"depth": [2, 2]}}).text_only


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_encodings_and_line_endings(read, encoding):
    assert read(LLAMA3, encoding, "\r\n") == read(LLAMA3)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('{"hidden_size": 8, "limit": Infinity}', "does not give num_hidden_layers"),
        ({"text_config": {"model_type": "llama"}}, "num_hidden_layers or hidden_size"),
        (LLAMA3 | {"hidden_size": None}, "does not give hidden_size"),
        (LLAMA3 | {"num_hidden_layers": 1 << 20}, "the limit is 4,096"),
        (LLAMA3 | {"num_attention_heads": 0}, "num_attention_heads is 0"),
        (LLAMA3 | {"vocab_size": "many"}, "vocab_size is 'many'"),
        (LLAMA3 | {"tie_word_embeddings": "false"}, "must be true or false"),
        (LLAMA3 | {"text_config": [1]}, "must be an object"),
        ("[1]", "is not a model's config.json"),
        ("<!doctype html>", "is not a model's config.json"),
        ("", "is not a model's config.json"),
    ],
)
def test_an_invalid_config_is_refused(read, config, message):
    with pytest.raises(UsageError, match=message):
        read(config)
