"""The models' configs: large ones that are timed on seeded weights, and small ones to check."""

from typing import Any, NamedTuple

Config = dict[str, Any]
HEAD = 128
LORA_RANK = 8


def _model(kind: str, layers: int, hidden: int, heads: int, kv_heads: int, **more: Any) -> Config:
    architecture = {"llama": "Llama", "qwen3_moe": "Qwen3Moe", "gpt_oss": "GptOss"}[kind]
    return more | {
        "architectures": [f"{architecture}ForCausalLM"],
        "model_type": kind,
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": HEAD,
        "max_position_embeddings": 8192,
        "rope_theta": 1e6,
        "dtype": "bfloat16",
    }


def _qwen_experts(count: int, top_k: int, inner: int) -> Config:
    sizes = {"num_experts": count, "num_experts_per_tok": top_k, "moe_intermediate_size": inner}
    return sizes | {"norm_topk_prob": True}


def _gpt_oss_experts(count: int, inner: int) -> Config:
    sizes = {"num_local_experts": count, "num_experts_per_tok": 4, "intermediate_size": inner}
    return sizes | {"quantization_config": {"quant_method": "mxfp4"}}


def compressed_tensors(format: str, weights: Config, inputs: Config | None = None) -> Config:
    group = {"targets": ["Linear"], "weights": weights, "input_activations": inputs}
    settings = {"quant_method": "compressed-tensors", "format": format}
    return settings | {"ignore": ["lm_head", "re:.*mlp.gate$"], "config_groups": {"all": group}}


def w8a8(kind: str) -> Config:
    """A scale per channel, and a dynamic one per token. `kind` is "int" or "float"."""
    numbers = {"num_bits": 8, "type": kind}
    inputs = numbers | {"strategy": "token", "dynamic": True}
    return compressed_tensors(f"{kind}-quantized", numbers | {"strategy": "channel"}, inputs)


_W4A16 = compressed_tensors(
    "pack-quantized", {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 128}
)
_NVFP4 = compressed_tensors(
    "nvfp4-pack-quantized",
    {"num_bits": 4, "type": "float", "strategy": "tensor_group", "group_size": 16},
)
_LLAMA3_8B = _model("llama", 32, 4096, 32, 8, intermediate_size=14336, vocab_size=128256)
_QWEN3_MOE = _model("qwen3_moe", 8, 2048, 32, 4, vocab_size=151936, **_qwen_experts(128, 8, 768))


class Timed(NamedTuple):
    config: Config
    kernels: tuple[str, ...] = ("mixgemm", "default")


TIMED = {
    "llama3-8b": Timed(
        _LLAMA3_8B | {"quantization_config": _W4A16}, ("mixgemm", "default", "marlin", "humming")
    ),
    "llama3-8b-fp8": Timed(
        _LLAMA3_8B | {"quantization_config": w8a8("float")}, ("mixgemm", "default", "marlin")
    ),
    "llama3-8b-nvfp4": Timed(_LLAMA3_8B | {"quantization_config": _NVFP4}),
    # 8 of Qwen3-30B-A3B's 48 blocks.
    "qwen3-moe-8": Timed(_QWEN3_MOE | {"quantization_config": _W4A16}),
    # 8 of gpt-oss-20b's 24 blocks, with half as many heads of twice the width.
    "gpt-oss-8": Timed(
        _model("gpt_oss", 8, 2880, 32, 4, vocab_size=201088, **_gpt_oss_experts(32, 2880))
    ),
}

SMALL = _model("llama", 2, 1024, 8, 2, intermediate_size=2048, vocab_size=2048)
SMALL_MOE = _model("qwen3_moe", 2, 1024, 8, 2, vocab_size=2048, **_qwen_experts(8, 4, 256))
# Like the real ones, these sizes need padding, and two ranks get unequal shares.
SMALL_GPT_OSS = _model("gpt_oss", 2, 960, 8, 2, vocab_size=2048, **_gpt_oss_experts(8, 480))


def cache_bytes_per_token(config: Config) -> int:
    return int(2 * 2 * HEAD * config["num_hidden_layers"] * config["num_key_value_heads"])
