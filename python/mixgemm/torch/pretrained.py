"""Loading and saving transformers' models."""

import copy
import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from mixgemm.arrays import dtype_name
from mixgemm.checkpoints.checkpoint import Checkpoint, load
from mixgemm.checkpoints.optional import require
from mixgemm.checkpoints.shards import variant_of
from mixgemm.checkpoints.writer import CheckpointWriter
from mixgemm.torch.selection import is_adapted

_FOR_FLOAT_CHECKPOINTS = ("bits", "group_size", "symmetric", "format", "skip")
_LOCATION = ("revision", "cache_dir", "token", "local_files_only", "subfolder")
_DOWNLOAD = (*_LOCATION, "force_download", "proxies")


def from_pretrained(
    name_or_path: str | os.PathLike[str],
    *,
    device: object = "auto",
    fuse: bool = True,
    quantize_input: str | None = "saved",
    **options: Any,
) -> Any:
    """Loads a float model, or any safetensors or GGUF one that `mixgemm.load` reads, quantized.

    A float checkpoint is quantized a layer at a time, and takes `quantize_model`'s `bits`,
    `group_size`, `symmetric`, `format` and `skip`. Other options, such as `revision`, `dtype` and a
    config's fields, go to transformers.
    """
    require("transformers", "torch")
    from mixgemm.torch.gguf import model as gguf_model
    from mixgemm.torch.quantizer import QUANTIZE_INPUT_KEY, MixgemmConfig
    from mixgemm.torch.sources import model_class, providing

    if (device_map := options.pop("device_map", None)) is not None:
        raise TypeError(f"device_map={device_map!r}: name one device with device=")
    format = {key: options.pop(key) for key in _FOR_FLOAT_CHECKPOINTS if key in options}
    given = options.pop("quantization_config", None) or MixgemmConfig()
    if not isinstance(given, MixgemmConfig):
        raise TypeError(f"quantization_config is a {type(given).__name__}; pass a MixgemmConfig")
    wants_report = options.pop("output_loading_info", False)
    source, checkpoint = _locate(name_or_path, options)
    if checkpoint and (format or given.scheme() != MixgemmConfig().scheme()):
        raise ValueError(
            f"{name_or_path} is already quantized ({checkpoint.format}); "
            f"leave out {', '.join(format) or 'quantization_config'}"
        )
    if source is None:
        checkpoint, config, options = gguf_model.prepare(checkpoint, options)
    else:
        config, options = _config(source, checkpoint, options)
    if quantize_input == "saved":
        quantize_input = given.quantize_input or getattr(config, QUANTIZE_INPUT_KEY, None)
    place = given.device if device == "auto" and given.device else device
    method = replace(
        given, **format, device=place, fuse=fuse and given.fuse, quantize_input=quantize_input
    )
    if checkpoint:
        setattr(config, QUANTIZE_INPUT_KEY, quantize_input)
        config.quantization_config = vars(method)
    else:
        options["quantization_config"] = method

    with providing(checkpoint):
        model, report = model_class(config, options.get("trust_remote_code")).from_pretrained(
            source, config=config, output_loading_info=True, **options
        )
    if source is None:
        model.name_or_path = model.config.name_or_path = str(checkpoint.files[0])
    vars(model.config).pop("transformers_weights", None)
    _reject_incomplete(report, checkpoint, name_or_path)
    return (model, report) if wants_report else model


def save_pretrained(model: Any, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Writes the folder `path` atomically, with the tensor names that transformers would save."""
    if isinstance(model, nn.Module) and any(map(is_adapted, model.modules())):
        raise ValueError(
            "model has a PEFT adapter; merge it, or save it with model.save_pretrained"
        )
    # A wrapper, such as torch.compile's, answers for its model but has other tensor names.
    if not hasattr(type(model), "can_generate"):
        raise TypeError(f"model is a {type(model).__name__}; pass a model from transformers")
    from transformers.dynamic_module_utils import custom_object_save

    from mixgemm.torch.saving import contents_to_save

    described = {"architectures": [type(model).__name__], "dtype": dtype_name(model.dtype)}
    config = model.config.to_diff_dict() | described
    with CheckpointWriter(path, config=config, overwrite=overwrite) as writer:
        weights, tensors = contents_to_save(model)
        for name, weight in weights.items():
            writer.add_weight(name, weight)
        for name, tensor in tensors.items():
            writer.add_tensor(name, tensor)
        if model.can_generate():
            model.generation_config.to_json_file(writer.staging / "generation_config.json")
        if model.is_remote_code():
            custom_object_save(model, writer.staging)
            custom_object_save(model.config, writer.staging)


def _locate(
    name_or_path: str | os.PathLike[str], options: dict[str, Any]
) -> tuple[str | None, Checkpoint]:
    """What to call the model to transformers, which takes a hub name or a folder but no file.

    That is None for a GGUF file, whose tensors transformers would expand.
    """
    location = {key: options[key] for key in _LOCATION if options.get(key) is not None}
    filename = options.pop("filename", None) or options.pop("gguf_file", None)
    open_file = partial(load, name_or_path, device="cpu", **location)
    if variant := options.pop("variant", None):
        try:
            checkpoint = open_file(filename=f"model.{variant}.safetensors")
        except FileNotFoundError:
            checkpoint = open_file(filename=f"model.safetensors.index.{variant}.json")
    else:
        checkpoint = open_file(filename=filename)
    if checkpoint.format == "gguf":
        options.pop("subfolder", None)
        return None, checkpoint
    _check_is_a_model(checkpoint, name_or_path, bool(checkpoint.config or options.get("config")))
    if not Path(name_or_path).expanduser().exists():
        return str(name_or_path), checkpoint
    options.pop("subfolder", None)
    return str(checkpoint.folder), checkpoint


def _check_is_a_model(checkpoint: Checkpoint, source: object, has_config: bool) -> None:
    if "token_embd" in checkpoint or "token_embd.weight" in checkpoint.tensors:
        raise ValueError(
            f"{source} was rewritten from GGUF and has its tensor names, which only mixgemm.load "
            "reads; name the GGUF file itself"
        )
    if checkpoint.files and checkpoint.files[0].name.startswith("adapter_model"):
        raise ValueError(f"{source} is a PEFT adapter; load its base model, then call load_adapter")
    if checkpoint.format == "onnx" or not has_config:
        raise ValueError(f"{source}: a model needs GGUF, or safetensors beside a config.json")


def _config(source: str, checkpoint: Checkpoint, options: dict[str, Any]) -> tuple[Any, Any]:
    """The model's config with the user's overrides, and the options that are left for the model."""
    from transformers import AutoConfig, PreTrainedConfig

    from mixgemm.torch.sources import entry_of

    config = options.pop("config", None)
    if isinstance(config, PreTrainedConfig):
        config = copy.deepcopy(config)
    else:
        # The config would consume these, but the model needs them too.
        shared = (*_DOWNLOAD, "trust_remote_code")
        kept = {key: options[key] for key in shared if key in options}
        kept |= {key: options.pop(key) for key in ("dtype", "torch_dtype") if key in options}
        config, unused = AutoConfig.from_pretrained(
            config or source, return_unused_kwargs=True, **options
        )
        options = unused | kept
    for holder in (config, config.get_text_config(decoder=True)):
        for key in ("quantization_config", "compression_config"):
            vars(holder).pop(key, None)
    entry = entry_of(checkpoint.files)
    if entry == checkpoint.files[0] and len(checkpoint.files) > 1:
        raise ValueError(f"{checkpoint.folder}: the shards lack their index; run mixgemm convert")
    if variant := variant_of(entry):  # transformers finds such an index only by its variant.
        options["variant"] = variant
    else:
        config.transformers_weights = entry.name
    config.dtype = config.dtype or checkpoint.float_type  # transformers would take the scales'.
    return config, options


def _reject_incomplete(report: dict[str, Any], checkpoint: Checkpoint, source: object) -> None:
    """transformers only warns, and would run on with random or unscaled values."""
    if missing := sorted(report["missing_keys"]):
        lacks = f"{source} lacks {len(missing)} of the model's tensors: {missing[0]}, ..."
        if not checkpoint:
            lacks += "; an AutoModel class with a MixgemmConfig would initialize them"
        layer = missing[0].removesuffix(".bias")
        raise ValueError(f"{source}: {layer!r} lacks its bias" if layer in checkpoint else lacks)
    scaled = sorted(key for key in checkpoint.tensors if key.endswith(".scales"))
    if scaled and checkpoint.format == "awq":
        raise ValueError(f"{source}: AWQ's scaled activations ({scaled[0]}) are not supported")
