"""Loading and saving transformers' causal language models."""

import os
from typing import Any

from mixgemm.arrays import dtype_name
from mixgemm.checkpoints.checkpoint import load
from mixgemm.checkpoints.optional import require
from mixgemm.checkpoints.writer import CheckpointWriter
from mixgemm.torch.linear import check_quantize_input, torch_device
from mixgemm.torch.model import quantize_model
from mixgemm.torch.state import saved_contents

_FOR_FLOAT_CHECKPOINTS = ("bits", "group_size", "symmetric", "skip")


def from_pretrained(
    name_or_path: str | os.PathLike[str],
    *,
    device: object = "auto",
    fuse: bool = True,
    quantize_input: str | None = "saved",
    **options: Any,
) -> Any:
    """Loads a float, GPTQ, AWQ, compressed-tensors or mixgemm model onto `device`, quantized.

    A float checkpoint is quantized a layer at a time, and takes `quantize_model`'s `bits`,
    `group_size`, `symmetric` and `skip`. Other options, such as `dtype`, go to transformers.
    """
    transformers = require("transformers", "torch")
    from mixgemm.torch import quantizer

    place = torch_device(device)
    quantization = {key: options.pop(key) for key in _FOR_FLOAT_CHECKPOINTS if key in options}
    if "device_map" in options:
        raise TypeError(f"device_map={options['device_map']!r}: name one device with device=")
    checkpoint = load(name_or_path, device="cpu")
    if checkpoint.format in ("gguf", "onnx") or not checkpoint.config:
        raise ValueError(f"{name_or_path}: a model needs safetensors files beside a config.json")
    if checkpoint and quantization:
        raise ValueError(
            f"{name_or_path} is already quantized ({checkpoint.format}); "
            f"leave out {', '.join(quantization)}"
        )
    config = transformers.AutoConfig.from_pretrained(
        checkpoint.folder, trust_remote_code=options.get("trust_remote_code", False)
    )
    if quantize_input == "saved":
        quantize_input = getattr(config, quantizer.QUANTIZE_INPUT_KEY, None)
    check_quantize_input(quantize_input)
    if checkpoint:
        setattr(config, quantizer.QUANTIZE_INPUT_KEY, quantize_input)
        method = {"quant_method": quantizer.METHOD, "device": str(place), "fuse": fuse}
        config.quantization_config = method

    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        checkpoint.folder, config=config, output_loading_info=True, **options
    )
    _reject_incomplete(report, name_or_path)
    if checkpoint:
        return model
    return quantize_model(
        model, fuse=fuse, quantize_input=quantize_input, device=place, **quantization
    )


def save_pretrained(model: Any, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Writes the folder `path` atomically, with every layer under its original name."""
    if not hasattr(model, "config") or not hasattr(model, "can_generate"):
        raise TypeError(f"model is a {type(model).__name__}; pass a model from transformers")
    described = {"architectures": [type(model).__name__], "dtype": dtype_name(model.dtype)}
    config = model.config.to_diff_dict() | described
    with CheckpointWriter(path, config=config, overwrite=overwrite) as writer:
        weights, tensors = saved_contents(model.state_dict())
        for name, weight in weights.items():
            writer.add_weight(name, weight)
        for name, tensor in tensors.items():
            source = tensors.get(model.all_tied_weights_keys.get(name))
            if source is None or source.data_ptr() != tensor.data_ptr():
                writer.add_tensor(name, tensor)
        if model.can_generate():
            model.generation_config.to_json_file(writer.staging / "generation_config.json")


def _reject_incomplete(report: dict[str, Any], source: object) -> None:
    """transformers only warns, and would run on with random or unscaled values."""
    if missing := sorted(report["missing_keys"]):
        raise ValueError(f"{source} lacks {len(missing)} of the model's tensors: {missing[0]}, ...")
    if scaled := sorted(key for key in report["unexpected_keys"] if key.endswith(".scales")):
        raise ValueError(f"{source}: AWQ's scaled activations ({scaled[0]}) are not supported")
