"""The values in published models' configs that determine their parameter counts."""

KEYS = (
    "num_hidden_layers",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "vocab_size",
)


def config(model_type, *shape, **more):
    """Returns a config, which is like Llama's unless `more` says otherwise."""
    usual = {"hidden_act": "silu", "tie_word_embeddings": False}
    return {"model_type": model_type, **dict(zip(KEYS, shape, strict=True)), **usual, **more}


def _qwen_experts(count, width):
    return {"num_experts": count, "moe_intermediate_size": width, "mlp_only_layers": []}


_TIED = {"tie_word_embeddings": True}
_LATENT = {"kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
_DEEPSEEK = {"n_routed_experts": 256, "n_shared_experts": 1, "moe_intermediate_size": 2048}
_DEEPSEEK |= {"first_k_dense_replace": 3, "q_lora_rank": 1536, **_LATENT}
_MOONLIGHT = {"n_routed_experts": 64, "n_shared_experts": 2, "moe_intermediate_size": 1408}
_MOONLIGHT |= {"first_k_dense_replace": 1, "q_lora_rank": None, **_LATENT}
_A14B = {"shared_expert_intermediate_size": 20480, **_qwen_experts(64, 2560)}
_A3B = {"head_dim": 128, **_qwen_experts(128, 768)}
_OSS = {"head_dim": 64, "num_local_experts": 128}
_GEMMA = {"hidden_act": "gelu_pytorch_tanh", "rms_norm_eps": 1e-6, "head_dim": 256}
_GEMMA |= {"tie_word_embeddings": None, "transformers_version": "4.42.0"}
_KIMI = _DEEPSEEK | {"n_routed_experts": 384, "first_k_dense_replace": 1, "moe_layer_freq": 1}
_FLASH = _MOONLIGHT | {"n_shared_experts": 1, "moe_intermediate_size": 1536, "q_lora_rank": 768}
_FLASH |= {"head_dim": 64, "qk_nope_head_dim": 192, "v_head_dim": 256}
_SCOUT = {"head_dim": 128, "num_local_experts": 16, "intermediate_size_mlp": 16384}
_SCOUT |= {"interleave_moe_layer_step": 1, "tie_word_embeddings": None}
_OSS_20B = _OSS | {"num_local_experts": 32, "quantization_config": {"quant_method": "mxfp4"}}
_NANO = {"hybrid_override_pattern": "MEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEMEM*EMEMEMEME"}
_NANO |= {"mamba_num_heads": 64, "mamba_head_dim": 64, "ssm_state_size": 128, "n_groups": 8}
_NANO |= {"n_routed_experts": 128, "n_shared_experts": 1, "moe_intermediate_size": 1856}
_NANO |= {"moe_shared_expert_intermediate_size": 3712, "head_dim": 128, "expand": 2}
_NANO |= {"hidden_act": None, "mlp_hidden_act": "relu2", "conv_kernel": 4}
_V4 = {"n_routed_experts": 256, "n_shared_experts": 1, "moe_intermediate_size": 2048}
_V4 |= {"head_dim": 512, "q_lora_rank": 1024, "o_lora_rank": 1024, "num_hash_layers": 3}
_COMMAND = {"tie_word_embeddings": None, "use_embedding_sharing": True, "layer_switch": 4}
_COMMAND |= {"use_gated_activation": True, "use_parallel_block": True}
_GPT2 = {"model_type": "gpt2", "n_embd": 768, "n_head": 12, "n_layer": 12, "n_positions": 1024}
_GPT2 |= {"vocab_size": 50257, "activation_function": "gelu_new"}
_BERT = {"hidden_act": "gelu", "tie_word_embeddings": None, "type_vocab_size": 2}
_BERT |= {"max_position_embeddings": 512}
_T5 = {"model_type": "t5", "d_model": 512, "d_ff": 2048, "d_kv": 64, "num_heads": 8}
_T5 |= {"num_layers": 6, "vocab_size": 32128, "is_encoder_decoder": True}


def _delta_net(value_heads, **more):
    keys = {"linear_num_key_heads": 16, "linear_key_head_dim": 128}
    values = {"linear_num_value_heads": value_heads, "linear_value_head_dim": 128}
    return {"full_attention_interval": 4, "head_dim": 256, **keys, **values, **more}


def _multimodal(text, depth=27, hidden=1152, width=4304):
    tower = {"depth": depth, "hidden_size": hidden, "intermediate_size": width}
    return {"model_type": "multimodal", "text_config": text, "vision_config": tower}


_NEXT = _delta_net(32, shared_expert_intermediate_size=512, **_qwen_experts(512, 512))
_A10B = _delta_net(64, shared_expert_intermediate_size=1024, **_qwen_experts(256, 1024))
_27B = _delta_net(48, attn_output_gate=True)
_GEMMA3 = {"num_hidden_layers": 34, "hidden_size": 2560, "intermediate_size": 10240}

LLAMA3 = config("llama", 32, 4096, 14336, 32, 8, 128256, torch_dtype="bfloat16")
# For each model: its published parameter count in billions, and its config.
PUBLISHED = {
    "Llama-2-7b": (6.74, config("llama", 32, 4096, 11008, 32, None, 32000)),
    "Llama-2-70b": (69.0, config("llama", 80, 8192, 28672, 64, 8, 32000)),
    "Llama-3.1-8B": (8.03, LLAMA3),
    "Llama-3.1-405B": (406, config("llama", 126, 16384, 53248, 128, 8, 128256)),
    "Llama-3.2-1B": (1.236, config("llama", 16, 2048, 8192, 32, 8, 128256, **_TIED)),
    "Mistral-7B": (7.24, config("mistral", 32, 4096, 14336, 32, 8, 32000, head_dim=None)),
    "Mistral-Nemo": (12.2, config("mistral", 40, 5120, 14336, 32, 8, 131072, head_dim=128)),
    "Phi-3-mini": (3.82, config("phi3", 32, 3072, 8192, 32, 32, 32064)),
    "Qwen2.5-0.5B": (0.494, config("qwen2", 24, 896, 4864, 14, 2, 151936, **_TIED)),
    "Qwen2.5-72B": (72.7, config("qwen2", 80, 8192, 29568, 64, 8, 152064)),
    "Qwen3-32B": (32.8, config("qwen3", 64, 5120, 25600, 64, 8, 151936, head_dim=128)),
    "Mixtral-8x7B": (46.7, config("mixtral", 32, 4096, 14336, 32, 8, 32000, num_local_experts=8)),
    "Qwen2-57B-A14B": (57.4, config("qwen2_moe", 28, 3584, 18944, 28, 4, 151936, **_A14B)),
    "Qwen3-30B-A3B": (30.5, config("qwen3_moe", 48, 2048, 6144, 32, 4, 151936, **_A3B)),
    "DeepSeek-V3": (671, config("deepseek_v3", 61, 7168, 18432, 128, 128, 129280, **_DEEPSEEK)),
    "Moonlight-16B": (16.0, config("deepseek_v3", 27, 2048, 11264, 16, 16, 163840, **_MOONLIGHT)),
    "gpt-oss-120b": (116.8, config("gpt_oss", 36, 2880, 2880, 64, 8, 201088, **_OSS)),
    "Gemma-7b": (8.54, config("gemma", 28, 3072, 24576, 16, 16, 256000, **_GEMMA)),
    "Gemma-2-9b": (9.24, config("gemma2", 42, 3584, 14336, 16, 8, 256000, **_GEMMA)),
    "Kimi-K2": (1026, config("kimi_k2", 61, 7168, 18432, 64, 64, 163840, **_KIMI)),
    "GLM-4.7-Flash": (30, config("glm4_moe_lite", 47, 2048, 10240, 20, 20, 154880, **_FLASH)),
    "gpt-oss-20b": (20.9, config("gpt_oss", 24, 2880, 2880, 64, 8, 201088, **_OSS_20B)),
    "Qwen3-Next-80B": (80, config("qwen3_next", 48, 2048, 5120, 16, 2, 151936, **_NEXT)),
    "Nemotron-3-Nano": (31.6, config("nemotron_h", 52, 2688, 1856, 32, 2, 131072, **_NANO)),
    "Command-R7B": (8.03, config("cohere2", 32, 4096, 14336, 32, 8, 256000, **_COMMAND)),
    "EXAONE-4.0-32B": (32.0, config("exaone4", 64, 5120, 27392, 40, 8, 102400, head_dim=128)),
    "Devstral-2": (125, config("ministral3", 88, 12288, 28672, 96, 8, 131072, head_dim=128)),
    "phi-1": (1.42, config("phi", 24, 2048, 8192, 32, 32, 50295, hidden_act="gelu_new")),
    "SmolLM2-135M": (0.135, config("llama", 30, 576, 1536, 9, 3, 49152, **_TIED)),
    "GPT-2": (0.124, _GPT2),
}
# Published counts that include parts which are not counted, or only roughly: a tower's projector,
# a pooler, or layers that predict further tokens.
PUBLISHED_WITH_EXTRAS = {
    "Llama-4-Scout": (109, config("llama4_text", 48, 5120, 8192, 40, 8, 202048, **_SCOUT)),
    "Qwen3.5-27B": (27.8, _multimodal(config("qwen3_5", 64, 5120, 17408, 24, 4, 248320, **_27B))),
    "Qwen3.5-122B": (122, _multimodal(config("qwen3_5", 48, 3072, None, 32, 2, 248320, **_A10B))),
    "MiMo-7B": (7.83, config("mimo", 36, 4096, 11008, 32, 8, 151680, num_nextn_predict_layers=1)),
    "BERT-base": (0.110, config("bert", 12, 768, 3072, 12, None, 30522, **_BERT)),
}
_VL = config("qwen3_vl_text", 28, 2048, 6144, 16, 8, 151936, head_dim=128, **_TIED)
# Models whose configs leave the count open.
UNCERTAIN = {
    "Qwen3-VL-2B": (2.13, _multimodal(_VL, 24, 1024, 4096)),
    "Gemma-3-4b": (4.30, _multimodal(_GEMMA3) | {"image_token_index": 262144}),
    "DeepSeek-V4-Flash": (284, config("deepseek_v4", 43, 4096, None, 64, 1, 129280, **_V4)),
    "T5-small": (0.0605, _T5),
}
