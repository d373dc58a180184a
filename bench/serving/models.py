"""The models: Llama-3-8B's shapes with seeded weights, and small random checkpoints on disk."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

import mixgemm as mg
from mixgemm.checkpoints.compressed_tensors_writer import CompressedTensorsWriter
from mixgemm.weights.bit_streams import pack_rows

Tensors = dict[str, np.ndarray]


def _llama(layers: int, hidden: int, inner: int, kv_heads: int, vocabulary: int) -> dict[str, Any]:
    return {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_attention_heads": hidden // 128,
        "num_key_value_heads": kv_heads,
        "vocab_size": vocabulary,
        "max_position_embeddings": 8192,
        "rope_theta": 1e6,
        "dtype": "bfloat16",
    }


def _compressed_tensors(format: str, weights: dict[str, Any], **scheme: Any) -> dict[str, Any]:
    group = {"targets": ["Linear"], "weights": {"type": "int", "symmetric": True} | weights}
    settings = {"quant_method": "compressed-tensors", "format": format, "ignore": ["lm_head"]}
    return settings | {"config_groups": {"all": group | scheme}}


LLAMA3_8B = _llama(32, 4096, 14336, 8, 128256) | {
    "quantization_config": _compressed_tensors(
        "pack-quantized", {"num_bits": 4, "strategy": "group", "group_size": 128}
    )
}
SMALL = _llama(2, 1024, 2048, 2, 2048)
LORA_RANK = 8

_SHAPES = {
    "self_attn.q_proj": (1024, 1024),
    "self_attn.k_proj": (256, 1024),
    "self_attn.v_proj": (256, 1024),
    "self_attn.o_proj": (1024, 1024),
    "mlp.gate_proj": (2048, 1024),
    "mlp.up_proj": (2048, 1024),
    "mlp.down_proj": (1024, 2048),
}
_LAYERS = {f"model.layers.{i}.{name}": shape for i in range(2) for name, shape in _SHAPES.items()}


def cache_bytes_per_token(config: dict[str, Any]) -> int:
    return int(2 * 2 * 128 * config["num_hidden_layers"] * config["num_key_value_heads"])


def _words(codes: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(pack_rows(codes, 4)).view(np.int32)


def _gptq(w: np.ndarray) -> Tensors:
    plain = mg.quantize(w, device="cpu").to_codes()
    zeros = np.full(plain["scales"].T.shape, 7, np.uint8)  # The format stores the zero less one.
    return {
        "qweight": _words(plain["codes"]).T,
        "scales": plain["scales"].T,
        "qzeros": _words(zeros),
    }


def _awq(w: np.ndarray) -> Tensors:
    def interleaved(codes: np.ndarray) -> np.ndarray:
        eights = codes.T.reshape(codes.shape[1], -1, 8)[..., [0, 2, 4, 6, 1, 3, 5, 7]]
        return _words(eights.reshape(codes.T.shape))

    plain = mg.quantize(w, symmetric=False, device="cpu").to_codes()
    qweight, qzeros = interleaved(plain["codes"]), interleaved(plain["zeros"])
    return {"qweight": qweight, "scales": plain["scales"].T, "qzeros": qzeros}


def _w8a8(w: np.ndarray) -> Tensors:
    plain = mg.quantize(w, bits=8, group_size=None, device="cpu").to_codes()
    return {"weight": (plain["codes"] ^ 128).view(np.int8), "weight_scale": plain["scales"]}


_INT4 = {"bits": 4, "group_size": 128}
_PER_TOKEN = {"num_bits": 8, "type": "int", "strategy": "token", "dynamic": True}
_FOREIGN: dict[str, tuple[Callable[[np.ndarray], Tensors], Any, dict[str, Any]]] = {
    "gptq": (_gptq, np.float16, {"quant_method": "gptq", "sym": True, "desc_act": False} | _INT4),
    "awq": (_awq, np.float16, {"quant_method": "awq", "zero_point": True} | _INT4),
    "w8a8": (
        _w8a8,
        ml_dtypes.bfloat16,
        _compressed_tensors(
            "int-quantized", {"num_bits": 8, "strategy": "channel"}, input_activations=_PER_TOKEN
        ),
    ),
}
# These go through our own writer, as with `mixgemm quantize --to compressed-tensors`.
_WRITTEN: dict[str, dict[str, Any]] = {"w4a16": {}, "w8a16": {"bits": 8, "group_size": None}}


def _float_model(dtype: Any) -> tuple[Tensors, Tensors]:
    """The linear layers' weights, and the other tensors."""
    rng, hidden = np.random.default_rng(0), SMALL["hidden_size"]

    def normal(shape: tuple[int, int]) -> np.ndarray:
        return (0.04 * rng.standard_normal(shape, np.float32)).astype(dtype)

    norms = ["model.norm"] + [
        f"model.layers.{i}.{place}_layernorm"
        for i in range(2)
        for place in ("input", "post_attention")
    ]
    others = {f"{name}.weight": np.ones(hidden, dtype) for name in norms}
    for name in ("model.embed_tokens", "lm_head"):
        others[f"{name}.weight"] = normal((SMALL["vocab_size"], hidden))
    return {name: normal(shape) for name, shape in _LAYERS.items()}, others


def write_checkpoints(folder: Path) -> None:
    """A folder for each format, and `lora`, an adapter for any of them."""
    weights, others = _float_model(ml_dtypes.bfloat16)
    for format, options in _WRITTEN.items():
        with CompressedTensorsWriter(folder / format, config=SMALL) as writer:
            for name, w in weights.items():
                writer.add_weight(name, mg.quantize(w, **options, device="cpu"))
            for name, tensor in others.items():
                writer.add_tensor(name, tensor)
    for format, (encode, dtype, settings) in _FOREIGN.items():
        weights, tensors = _float_model(dtype)
        for name, w in weights.items():
            tensors |= {f"{name}.{part}": tensor for part, tensor in encode(w).items()}
        config = SMALL | {"dtype": np.dtype(dtype).name, "quantization_config": settings}
        _save(folder / format, "model", tensors, "config", config)
    _write_adapter(folder / "lora")


def _write_adapter(folder: Path) -> None:
    rng, tensors = np.random.default_rng(1), {}
    for name, (n, k) in _LAYERS.items():
        for part, shape in {"A": (LORA_RANK, k), "B": (n, LORA_RANK)}.items():
            values = 0.07 * rng.standard_normal(shape, np.float32)
            tensors[f"base_model.model.{name}.lora_{part}.weight"] = values
    targets = [name.rpartition(".")[2] for name in _SHAPES]
    config = {"r": LORA_RANK, "lora_alpha": LORA_RANK, "target_modules": targets}
    _save(folder, "adapter_model", tensors, "adapter_config", config)


def _save(folder: Path, name: str, tensors: Tensors, config_name: str, config: Any) -> None:
    folder.mkdir(parents=True)
    contiguous = {key: np.ascontiguousarray(tensor) for key, tensor in tensors.items()}
    save_file(contiguous, folder / f"{name}.safetensors", {"format": "pt"})
    (folder / f"{config_name}.json").write_text(json.dumps(config))
