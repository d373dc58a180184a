"""mixgemm's own format: safetensors in plain order, described by each file's metadata."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mixgemm.arrays import HostArray
from mixgemm.checkpoints.bit_streams import PackedCodes, pack_rows
from mixgemm.checkpoints.config import Settings, parse_json, read_model_config
from mixgemm.checkpoints.known_settings import check_description, check_mixgemm
from mixgemm.checkpoints.messages import file_error
from mixgemm.checkpoints.shards import Shard
from mixgemm.checkpoints.stored import (
    FLOAT_TYPES,
    Layer,
    StoredTensor,
    ceil_div,
    grouping,
    tensor_error,
)

VERSION = 1
QUANTIZATION_CONFIG = {"quant_method": "mixgemm", "version": VERSION}

_VERSION_KEY = "mixgemm_version"
_LAYERS_KEY = "mixgemm_layers"
_OPTIONAL_PARTS = {
    "scales": FLOAT_TYPES,
    "zeros": (np.uint8, *FLOAT_TYPES),
    "offsets": FLOAT_TYPES,
    "group_index": (np.int32,),
}
# A layer that was converted from compressed-tensors keeps the scales of its activations.
_COMPANIONS = ("bias", "input_scale", "input_zero_point", "output_scale", "output_zero_point")


def encode(name: str, arguments: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, HostArray]]:
    """A layer's description and tensors, from what `to_codes` gives."""
    codes, bits = arguments["codes"], arguments["bits"]
    parts = [part for part in _OPTIONAL_PARTS if arguments.get(part) is not None]
    description = {
        "shape": list(codes.shape),
        "bits": bits,
        "group_size": arguments["group_size"],
        "parts": parts,
    }
    tensors = {f"{name}.{part}": arguments[part] for part in parts}
    return description, {f"{name}.codes": pack_rows(codes, bits), **tensors}


def metadata(descriptions: Mapping[str, Any]) -> dict[str, str]:
    # transformers turns away safetensors files whose "format" it does not know.
    return {"format": "pt", _VERSION_KEY: str(VERSION), _LAYERS_KEY: json.dumps(descriptions)}


def is_native(shard: Shard) -> bool:
    return _VERSION_KEY in shard.metadata


def _check_version(version: object, source: object) -> None:
    if str(version) != str(VERSION):
        raise file_error(
            source,
            f"mixgemm format version {version} is unknown to this release, which reads "
            f"version {VERSION}; upgrade mixgemm to read newer files",
        )


def check_config(folder: Path) -> None:
    stated = read_model_config(folder).get("quantization_config")
    if isinstance(stated, dict) and stated.get("quant_method") == "mixgemm":
        _check_version(stated.get("version", VERSION), folder / "config.json")
        check_mixgemm(Settings.parse(folder / "config.json", stated, "quantization_config"))


def read_layers(shard: Shard, tensors: Mapping[str, StoredTensor]) -> dict[str, Layer]:
    """The layers that `shard` describes, whose parts may be in any shard."""
    if not is_native(shard):
        raise ValueError(f"{shard.path}: the metadata of a mixgemm file lacks {_VERSION_KEY}")
    _check_version(shard.metadata[_VERSION_KEY], shard.path)
    descriptions = parse_json(shard.metadata.get(_LAYERS_KEY, ""), shard.path)
    return {
        name: _layer(name, tensors, Settings.parse(shard.path, description, f"layer {name!r}"))
        for name, description in descriptions.items()
    }


def _layer(name: str, tensors: Mapping[str, StoredTensor], description: Settings) -> Layer:
    def stored(part: str) -> StoredTensor:
        if f"{name}.{part}" not in tensors:
            raise tensor_error(description.file, f"{name}.{part}", "is missing")
        return tensors[f"{name}.{part}"]

    check_description(description)
    codes, bits = stored("codes"), description.choice("bits", (4, 8))
    shape, listed = description.get("shape", list), description.get("parts", list)
    if len(shape) != 2 or not all(type(size) is int and size > 0 for size in shape):
        raise codes.error(f"is described with shape {shape!r:.40}, which is not [N, K]")
    if not all(isinstance(part, str) and part in _OPTIONAL_PARTS for part in listed):
        raise codes.error(f"is described with unknown parts: {listed!r:.80}")
    n, k = shape
    group_size = description.get("group_size", int, 0) or None
    groups = grouping(codes, k, group_size)[1]
    given = f"a layer of shape {shape} with bits={bits} and group_size={group_size}"
    codes.expect((np.uint8,), (n, ceil_div(k * bits, 8)), given=given)
    parts = {part: stored(part) for part in listed}
    if "group_index" in parts and len(parts) > 1:  # An index may name any number of groups.
        groups = next(t for part, t in parts.items() if part != "group_index").matrix_shape()[1]
    for part, tensor in parts.items():
        wanted = (k,) if part == "group_index" else (n, groups)
        tensor.expect(_OPTIONAL_PARTS[part], wanted, given=given)

    def decode() -> dict[str, Any]:
        return {
            "codes": PackedCodes(codes.view(), "rows", bits, (n, k)),
            "bits": bits,
            "scales": None,
            **{part: tensor.view() for part, tensor in parts.items()},
        }

    return Layer("mixgemm", (n, k), bits, group_size, (codes, *parts.values()), decode, _COMPANIONS)
