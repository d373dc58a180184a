"""Telling apart the formats that are stored as safetensors."""

from mixgemm.checkpoints import (
    autoround,
    awq,
    compressed_tensors,
    foreign,
    fp8,
    gptq,
    mixgemm_format,
    modelopt,
    mxfp4,
)
from mixgemm.checkpoints.config import Settings, read_settings
from mixgemm.checkpoints.locate import Location
from mixgemm.checkpoints.shards import Shard, merge, open_shards
from mixgemm.checkpoints.stored import Contents, other_tensors

_READERS = {
    "gptq": gptq.read_layers,
    "awq": awq.read_layers,
    "compressed-tensors": compressed_tensors.read_layers,
    "auto-round": autoround.read_layers,
    "fp8": fp8.read_layers,
    "mxfp4": mxfp4.read_layers,
    "modelopt": modelopt.read_layers,
}
_OTHER_SPELLINGS = {
    "compressed_tensors": "compressed-tensors",
    "modelopt_fp4": "modelopt",
    "modelopt_mixed": "modelopt",
    "sparseml": "compressed-tensors",
    "auto_round": "auto-round",
    "intel/auto-round": "auto-round",
}


def _method(settings: Settings) -> str:
    """Older configs name no method, but each tool has keys of its own."""
    if "quant_algo" in settings.values:
        implied = "modelopt"
    elif "config_groups" in settings.values:
        implied = "compressed-tensors"
    else:
        implied = "awq" if {"zero_point", "version"} & settings.values.keys() else "gptq"
    method = _OTHER_SPELLINGS.get(settings.get("quant_method", str, implied))
    return method or str(settings.choice("quant_method", (*_READERS, "mixgemm"), implied))


def _read_native(shards: list[Shard], location: Location) -> Contents:
    mixgemm_format.check_config(location.folder)
    tensors = merge(shards)
    layers = {
        name: layer
        for shard in shards
        for name, layer in mixgemm_format.read_layers(shard, tensors).items()
    }
    return Contents("mixgemm", layers, other_tensors(tensors, layers))


def read(location: Location) -> Contents:
    shards = open_shards(location.entry)
    # Our files describe themselves, and may lie beside another model's config.
    if any(map(mixgemm_format.is_native, shards)):
        return _read_native(shards, location)
    tensors, settings = merge(shards), read_settings(location.folder)
    foreign.refuse_unsupported_schemes(tensors)
    method = _method(settings) if settings else "float"
    if method == "mixgemm" and any(name.endswith(".codes") for name in tensors):
        return _read_native(shards, location)  # Another tool has dropped the files' metadata.
    if settings is None or method == "mixgemm":
        foreign.refuse_unread_layers(
            tensors, "no quantization config is beside it in config.json or quantize_config.json"
        )
        return Contents("float", {}, tensors)

    layers = _READERS[method](tensors, settings)
    rest = other_tensors(tensors, layers)
    layout = f"the {method} layout that {settings.file.name} names"
    foreign.refuse_unread_layers(rest, f"not to one in {layout}")
    foreign.refuse_unknown_parts(rest, layers, foreign.enclosing_modules)
    for tensor in filter(foreign.is_float8, rest.values()):
        # A KV cache or attention that is quantized per head has FP8 zero points.
        if len(tensor.shape) > 1 and not tensor.name.endswith("_zero_point"):
            raise tensor.error(f"holds {tensor.dtype.name} codes, but has no scales in {layout}")
    if not layers:
        raise settings.error(f"the config names {method}, but no tensor is in that layout")
    return Contents(method, layers, rest)
