"""Telling apart the formats that are stored as safetensors."""

from collections.abc import Mapping

import numpy as np

from mixgemm.checkpoints import awq, compressed_tensors, gptq, mixgemm_format
from mixgemm.checkpoints.config import Settings, read_settings
from mixgemm.checkpoints.locate import Location
from mixgemm.checkpoints.shards import merge, open_shards
from mixgemm.checkpoints.stored import Contents, StoredTensor, other_tensors

_READERS = {
    "gptq": gptq.read_layers,
    "awq": awq.read_layers,
    "compressed-tensors": compressed_tensors.read_layers,
}


def _method(settings: Settings) -> str:
    """Older configs name no method, but each tool has keys of its own."""
    if "config_groups" in settings.values:
        implied = "compressed-tensors"
    else:
        implied = "awq" if {"zero_point", "version"} & settings.values.keys() else "gptq"
    if settings.values.get("quant_method") in ("compressed_tensors", "sparseml"):
        return "compressed-tensors"
    return str(settings.choice("quant_method", (*_READERS, "mixgemm"), implied))


def _refuse_leftovers(tensors: Mapping[str, StoredTensor], cause: str) -> None:
    """Quantized weights must not pass for plain tensors."""
    for name, tensor in tensors.items():
        is_codes = name.endswith(".weight") and np.issubdtype(tensor.dtype, np.integer)
        if is_codes or name.endswith((".qweight", ".qzeros", ".weight_packed", ".weight_scale")):
            raise tensor.error(f"belongs to a quantized layer, but {cause}")


def read(location: Location) -> Contents:
    shards = open_shards(location.entry)
    tensors = merge(shards)
    # Our files describe themselves, and may lie beside another model's config.
    is_native = any(map(mixgemm_format.is_native, shards))
    settings = None if is_native else read_settings(location.folder)
    if is_native or (settings and _method(settings) == "mixgemm"):
        mixgemm_format.check_config(location.folder)
        layers = {
            k: v for shard in shards for k, v in mixgemm_format.read_layers(shard, tensors).items()
        }
        return Contents("mixgemm", layers, other_tensors(tensors, layers))
    if settings is None:
        _refuse_leftovers(
            tensors, "no quantization config is beside it in config.json or quantize_config.json"
        )
        return Contents("float", {}, tensors)

    method = _method(settings)
    layers = _READERS[method](tensors, settings)
    rest = other_tensors(tensors, layers)
    _refuse_leftovers(rest, f"not to one in the {method} layout that {settings.file.name} names")
    if not layers:
        raise settings.error(f"the config names {method}, but no tensor is in that layout")
    return Contents(method, layers, rest)
