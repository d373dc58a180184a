"""Writes the small checkpoints that engines are compared on. All but SmolLM2 are random."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from ml_dtypes import bfloat16
from safetensors.numpy import save_file

from bench.serving.formats import ENCODINGS, Tensors, gpt_oss_mxfp4
from bench.serving.models import HEAD, LORA_RANK, SMALL, SMALL_GPT_OSS, SMALL_MOE, Config
from mixgemm import cli

TEXT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

Shapes = dict[str, tuple[int, ...]]

# The options of `mixgemm quantize` for the formats that it writes.
_WRITTEN = {
    "w4a16": [],
    "w8a16": ["--bits", "8", "--group-size", "channel"],
    "mxfp4": ["--format", "mxfp4"],
    "nvfp4": ["--format", "nvfp4"],
}


def write_checkpoint(folder: Path, text_model: str = TEXT_MODEL) -> None:
    """The folder's name is "smollm", "gpt-oss", a format, or a format after "moe-"."""
    format = folder.name.removeprefix("moe-")
    config = SMALL if format == folder.name else SMALL_MOE
    if format == "smollm":
        _quantize(text_model, folder, ["--group-size", "64"])
    elif format == "gpt-oss":
        _write_gpt_oss(folder)
    elif format in _WRITTEN:
        with tempfile.TemporaryDirectory() as source:
            weights = {f"{name}.weight": shape for name, shape in _quantized(config).items()}
            _save(Path(source), _random(weights | _others(config), bfloat16), config)
            _quantize(source, folder, _WRITTEN[format])
    else:
        encode, settings, dtype = ENCODINGS[format]
        tensors = _random(_others(config), dtype)
        for name, w in _random(_quantized(config), dtype, seed=1).items():
            tensors |= {f"{name}.{part}": tensor for part, tensor in encode(w).items()}
        changes = {"dtype": np.dtype(dtype).name, "quantization_config": settings}
        _save(folder, tensors, config | changes)


def write_adapter(folder: Path) -> None:
    """It fits any of the small models without experts."""
    shapes: Shapes = {}
    for name, (n, k) in _quantized(SMALL).items():
        for part, shape in {"A": (LORA_RANK, k), "B": (n, LORA_RANK)}.items():
            shapes[f"base_model.model.{name}.lora_{part}.weight"] = shape
    targets = sorted({name.rpartition(".")[2] for name in _quantized(SMALL)})
    config = {"r": LORA_RANK, "lora_alpha": 3 * LORA_RANK, "target_modules": targets}
    _save(folder, _random(shapes, np.float32, seed=2), config, prefix="adapter_")


def _write_gpt_oss(folder: Path) -> None:
    config = SMALL_GPT_OSS
    count, hidden = config["num_local_experts"], config["hidden_size"]
    inner = config["intermediate_size"]
    block: Shapes = {"mlp.router.weight": (count, hidden), "mlp.router.bias": (count,)}
    block["self_attn.sinks"] = (config["num_attention_heads"],)
    for name, shape in _attention(config).items():
        block |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    stacks: Shapes = {
        "mlp.experts.gate_up_proj": (count, 2 * inner, hidden),
        "mlp.experts.down_proj": (count, hidden, inner),
    }
    block |= {f"{name}_bias": shape[:2] for name, shape in stacks.items()}
    tensors = _random(_others(config) | _in_each_block(block, config), bfloat16)
    for name, w in _random(_in_each_block(stacks, config), bfloat16, seed=1).items():
        tensors |= {f"{name}_{part}": tensor for part, tensor in gpt_oss_mxfp4(w).items()}
        tensors[f"{name}_bias"] *= 16  # so that a mistake in the biases would show
    _save(folder, tensors, config)


def _attention(config: Config) -> Shapes:
    hidden = config["hidden_size"]
    q, kv = (HEAD * config[f"num_{kind}_heads"] for kind in ("attention", "key_value"))
    shapes = {"q": (q, hidden), "k": (kv, hidden), "v": (kv, hidden), "o": (hidden, q)}
    return {f"self_attn.{name}_proj": shape for name, shape in shapes.items()}


def _quantized(config: Config) -> Shapes:
    hidden, block = config["hidden_size"], _attention(config)
    inner = config.get("moe_intermediate_size") or config["intermediate_size"]
    for mlp in [f"mlp.experts.{e}" for e in range(config.get("num_experts", 0))] or ["mlp"]:
        block |= {f"{mlp}.{name}_proj": (inner, hidden) for name in ("gate", "up")}
        block[f"{mlp}.down_proj"] = hidden, inner
    return _in_each_block(block, config)


def _others(config: Config) -> Shapes:
    hidden = config["hidden_size"]
    block: Shapes = {f"{name}_layernorm": (hidden,) for name in ("input", "post_attention")}
    if "num_experts" in config:
        block |= {f"self_attn.{name}_norm": (HEAD,) for name in "qk"}
        block["mlp.gate"] = config["num_experts"], hidden
    shapes = _in_each_block(block, config) | {"model.norm": (hidden,)}
    shapes |= dict.fromkeys(("model.embed_tokens", "lm_head"), (config["vocab_size"], hidden))
    return {f"{name}.weight": shape for name, shape in shapes.items()}


def _in_each_block(shapes: Shapes, config: Config) -> Shapes:
    blocks = range(config["num_hidden_layers"])
    return {f"model.layers.{i}.{name}": shape for i in blocks for name, shape in shapes.items()}


def _random(shapes: Shapes, dtype: Any, seed: int = 0) -> Tensors:
    rng = np.random.default_rng(seed)
    return {
        name: np.ones(shape, dtype)
        if name.endswith("norm.weight")
        else (0.04 * rng.standard_normal(shape, np.float32)).astype(dtype)
        for name, shape in shapes.items()
    }


def _quantize(source: str, folder: Path, options: list[str]) -> None:
    cli.main(["quantize", source, str(folder), "--to", "compressed-tensors", *options])


def _save(folder: Path, tensors: Tensors, config: Config, prefix: str = "") -> None:
    folder.mkdir(parents=True, exist_ok=True)
    contiguous = {key: np.require(tensor, requirements="C") for key, tensor in tensors.items()}
    save_file(contiguous, folder / f"{prefix}model.safetensors", {"format": "pt"})
    (folder / f"{prefix}config.json").write_text(json.dumps(config))
