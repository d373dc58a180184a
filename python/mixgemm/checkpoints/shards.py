"""The tensors of one safetensors file or of a set of shards."""

import json
import math
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import ml_dtypes
import numpy as np
import safetensors

from mixgemm.checkpoints import limits
from mixgemm.checkpoints.json_files import read_json
from mixgemm.checkpoints.mapped_file import MappedFile
from mixgemm.checkpoints.messages import file_error
from mixgemm.checkpoints.stored import StoredTensor, check_rank, tensor_error

SINGLE_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"
# The group is transformers' variant, as in model.safetensors.index.fp16.json.
_INDEX_ENDING = re.compile(r"\.safetensors\.index(\.[\w.-]+)?\.json$", re.IGNORECASE)

DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(np.bool_),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "F8_E4M3": np.dtype(ml_dtypes.float8_e4m3fn),
    "F8_E8M0": np.dtype(ml_dtypes.float8_e8m0fnu),
    "F8_E5M2": np.dtype(ml_dtypes.float8_e5m2),
    **{f"F{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    **{f"I{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"U{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
}


@dataclass(frozen=True)
class Shard:
    path: Path
    metadata: dict[str, str]
    tensors: dict[str, StoredTensor]


def _diagnose(file: MappedFile) -> str | None:
    """Names the size or the tensor at fault in a rejected file, which the library does not."""
    with file.path.open("rb") as stream:
        start = 8 + int.from_bytes(stream.read(8), "little")
        if start > file.size:
            return f"its header claims {start:,} bytes of the file's {file.size:,}"
        if start > limits.HEADER_BYTES:
            return f"its header claims {start:,} bytes, and the limit is {limits.HEADER_BYTES:,}"
        text = stream.read(start - 8)
    try:
        entries = json.loads(text)
        entries.pop("__metadata__", None)
        for name, entry in sorted(entries.items(), key=lambda item: item[1]["data_offsets"]):
            first, last = entry["data_offsets"]
            if (rank := len(entry["shape"])) > limits.DIMENSIONS:
                return f"tensor {name!r} has {rank:,} dimensions; the limit is {limits.DIMENSIONS}"
            if start + last > file.size:
                return f"tensor {name!r} ends at byte {start + last} of {file.size}"
            if (
                math.prod(map(int, entry["shape"])) * DTYPES[entry["dtype"]].itemsize
                != last - first
            ):
                return f"tensor {name!r} has shape {entry['shape']} but {last - first} bytes"
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError):
        pass  # The header itself is malformed, and the library's message says how.
    return None


def open_shard(path: Path) -> Shard:
    file = MappedFile(path)
    try:
        with safetensors.safe_open(path, framework="numpy") as reader:  # type: ignore[no-untyped-call,unused-ignore]
            metadata = reader.metadata() or {}
            slices = {name: reader.get_slice(name) for name in reader.offset_keys()}
            entries = [(name, s.get_dtype(), tuple(s.get_shape())) for name, s in slices.items()]
    except safetensors.SafetensorError as error:
        cause = _diagnose(file) or error
        raise file_error(path, f"truncated or corrupt safetensors file: {cause}") from error

    # The library has checked that the tensors fill the end of the file without gaps. Mapping
    # them from there saves its copy, which would take as long as the upload to a GPU.
    tensors, end = {}, file.size
    for name, dtype, shape in reversed(entries):
        if dtype not in DTYPES:
            raise tensor_error(path, name, f"has type {dtype}, which is not supported")
        check_rank(path, name, shape)
        end -= math.prod(shape) * DTYPES[dtype].itemsize
        tensors[name] = file.tensor(name, DTYPES[dtype], shape, end)
    return Shard(path, metadata, tensors)


def read_index(index: Path) -> dict[str, Path]:
    """The file of each tensor in a sharded checkpoint."""
    weight_map = read_json(index).get("weight_map")
    if not isinstance(weight_map, dict) or not weight_map:
        raise ValueError(f"{index}: the index has no weight_map")
    for name, file in weight_map.items():
        if not isinstance(file, str) or PurePosixPath(file.replace("\\", "/")).name != file:
            raise tensor_error(index, name, f"is placed in {file!r}, outside the model's folder")
    return {name: index.parent / file for name, file in weight_map.items()}


def _open_indexed(index: Path) -> list[Shard]:
    shards: dict[Path, Shard] = {}
    for name, path in read_index(index).items():
        if path not in shards:
            if not path.is_file():
                raise tensor_error(index, name, f"is placed in {path.name}, which is missing")
            shards[path] = open_shard(path)
        if name not in shards[path].tensors:
            raise tensor_error(path, name, f"is missing, though {index.name} places it here")
    return list(shards.values())


def _check_complete(paths: list[Path]) -> None:
    """Without an index, only the files' names tell whether a download has finished."""
    for path in paths:
        if match := re.fullmatch(r".*-\d+(-of-(\d+)\.safetensors)", path.name):
            found = sum(other.name.endswith(match[1]) for other in paths)
            if found < int(match[2]):
                raise ValueError(f"{path}: shards are missing: found {found} of {int(match[2])}")


def open_shards(entry: Path) -> list[Shard]:
    """Opens a safetensors file, the shards of an index, or every such file of a folder."""
    if entry.is_dir():
        paths = sorted(path for path in entry.iterdir() if is_shard(path))
        _check_complete(paths)
        return [open_shard(path) for path in paths]
    return _open_indexed(entry) if is_index(entry) else [open_shard(entry)]


def is_safetensors(file: Path) -> bool:
    """Goes by the name, or else by the contents."""
    with file.open("rb") as stream:
        return file.suffix.lower() == ".safetensors" or stream.read(10)[8:] == b'{"'


def model_name(file: Path) -> str:
    """The name that all the shards or parts of a model share with each other and their index."""
    return re.sub(r"-\d+-of-\d+(?=\.)", "", _INDEX_ENDING.sub(r"\1.safetensors", file.name))


def is_shard(path: Path) -> bool:
    return path.suffix.lower() == ".safetensors" and not path.name.startswith(".")


def is_index(path: Path) -> bool:
    return bool(_INDEX_ENDING.search(path.name)) and not path.name.startswith(".")


def variant_of(index: Path) -> str | None:
    match = _INDEX_ENDING.search(index.name)
    return match[1][1:] if match and match[1] else None


def _natural_order(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(8), name)


def merge(shards: list[Shard]) -> dict[str, StoredTensor]:
    """Every shard's tensors, a shard at a time and with layer 2 ahead of layer 10."""
    tensors: dict[str, StoredTensor] = {}
    for shard in shards:
        for name in sorted(shard.tensors, key=_natural_order):
            if name in tensors:
                raise tensors[name].error(f"is also in {shard.path.name}; name the file to load")
            tensors[name] = shard.tensors[name]
    return tensors
