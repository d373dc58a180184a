"""mixgemm's own format: safetensors in plain order, described by each file's metadata."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mixgemm.checkpoints.config import Settings
from mixgemm.checkpoints.json_files import parse_json, read_model_config
from mixgemm.checkpoints.known_settings import check_mixgemm
from mixgemm.checkpoints.messages import file_error
from mixgemm.checkpoints.mixgemm_layers import fits_version_1, read_layer
from mixgemm.checkpoints.shards import Shard
from mixgemm.checkpoints.stored import Layer, StoredTensor

_VERSIONS = ("1", "2")
_VERSION_KEY = "mixgemm_version"
_LAYERS_KEY = "mixgemm_layers"


def version_of(descriptions: Mapping[str, Any]) -> int:
    """The oldest that holds these layers, so that as many releases as possible can read them."""
    return 1 if all(map(fits_version_1, descriptions.values())) else 2


def quantization_config(version: int) -> dict[str, Any]:
    return {"quant_method": "mixgemm", "version": version}


def metadata(descriptions: Mapping[str, Any]) -> dict[str, str]:
    # transformers turns away safetensors files whose "format" it does not know.
    return {
        "format": "pt",
        _VERSION_KEY: str(version_of(descriptions)),
        _LAYERS_KEY: json.dumps(descriptions),
    }


def is_native(shard: Shard) -> bool:
    return _VERSION_KEY in shard.metadata


def _check_version(version: object, source: object) -> None:
    if str(version) not in _VERSIONS:
        raise file_error(
            source,
            f"mixgemm format version {version} is unknown to this release, which reads "
            f"versions {' and '.join(_VERSIONS)}; upgrade mixgemm to read newer files",
        )


def check_config(folder: Path) -> None:
    stated = read_model_config(folder).get("quantization_config")
    if isinstance(stated, dict) and stated.get("quant_method") == "mixgemm":
        _check_version(stated.get("version", 1), folder / "config.json")
        check_mixgemm(Settings.parse(folder / "config.json", stated, "quantization_config"))


def read_layers(shard: Shard, tensors: Mapping[str, StoredTensor]) -> dict[str, Layer]:
    """The layers that `shard` describes, whose parts may be in any shard."""
    if not is_native(shard):
        raise ValueError(f"{shard.path}: the metadata of a mixgemm file lacks {_VERSION_KEY}")
    _check_version(shard.metadata[_VERSION_KEY], shard.path)
    descriptions = parse_json(shard.metadata.get(_LAYERS_KEY, ""), shard.path)
    return {
        name: read_layer(name, tensors, Settings.parse(shard.path, description, f"layer {name!r}"))
        for name, description in descriptions.items()
    }
