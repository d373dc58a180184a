"""GGUF files. Tensors keep the file's own names and row order."""

import re
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from mixgemm.checkpoints.bit_streams import widened
from mixgemm.checkpoints.gguf_blocks import BLOCK_TYPES
from mixgemm.checkpoints.optional import require
from mixgemm.checkpoints.stored import Contents, Layer, MappedFile, StoredTensor, tensor_error

_PLAIN_TYPES = {
    "BF16": ml_dtypes.bfloat16,
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    **{f"I{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)},
}
_LONGEST_ARRAY = 1 << 22  # Several times the largest vocabulary or list of merges.


def _read_header(file: MappedFile) -> Any:
    gguf = require("gguf", "gguf")

    class HeaderReader(gguf.GGUFReader):  # type: ignore[name-defined,misc]
        """The library's reader trusts counts, and would loop for as long as a corrupt one says."""

        def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Any:
            if offset + np.dtype(dtype).itemsize * int(count) > file.size:
                raise ValueError(f"the header runs past the file's {file.size} bytes")
            self.data = np.asarray(self.data)  # type: ignore[has-type]  # Slicing a memmap is slow.
            return super()._get(offset, dtype, count, override_order)

        def _get_field_parts(self, offset: int, raw_type: int) -> Any:
            if int(raw_type) == gguf.GGUFValueType.ARRAY:
                self._check_count("array items", self._get(offset + 4, np.uint64)[0])
            return super()._get_field_parts(offset, raw_type)

        def _build_fields(self, offset: int, count: int) -> Any:
            return super()._build_fields(offset, self._check_count("metadata entries", count))

        def _build_tensor_info(self, offset: int, count: int) -> Any:
            return super()._build_tensor_info(offset, self._check_count("tensors", count))

        def _build_tensors(self, start: int, fields: list[Any]) -> None:
            self.descriptors = fields  # Checked by `_tensor`, whose errors name the tensor.

        def _check_count(self, what: str, count: int) -> int:
            if count > min(file.size, _LONGEST_ARRAY):
                raise ValueError(f"the header claims {count} {what}")
            return int(count)

    try:
        with np.errstate(over="ignore"):
            reader = HeaderReader(file.path)
    except (ValueError, LookupError, OverflowError, RecursionError) as error:
        raise ValueError(f"{file.path}: truncated or corrupt GGUF file: {error}") from error
    if reader.endianess != gguf.GGUFEndian.LITTLE:
        raise ValueError(f"{file.path}: big-endian GGUF files are not supported")
    return reader


def _tensor(file: MappedFile, start: int, descriptor: Any) -> StoredTensor | Layer:
    gguf = require("gguf", "gguf")
    name, (*_, dimensions, type_id, offset) = descriptor.name, descriptor.parts
    shape, start = tuple(dimensions.tolist()[::-1]), start + int(offset[0])
    kind = {int(kind): kind.name for kind in gguf.GGMLQuantizationType}.get(int(type_id[0]))
    if len(shape) > 4 or 0 in shape:
        raise tensor_error(file.path, name, f"has an impossible shape, {list(shape)!r:.80}")
    if kind in _PLAIN_TYPES:
        return file.tensor(name, _PLAIN_TYPES[kind], shape, start)
    if kind not in BLOCK_TYPES:
        cause = f"has type {kind or type_id[0]}, which is not supported"
        raise tensor_error(file.path, name, f"{cause}; mixgemm reads {', '.join(BLOCK_TYPES)}")

    block = BLOCK_TYPES[kind]
    width = gguf.GGML_QUANT_SIZES[int(type_id[0])][0]
    if len(shape) != 2 or shape[1] % width:
        cause = f"has shape {list(shape)}, but {kind} needs a matrix with rows of whole blocks"
        raise tensor_error(file.path, name, f"{cause} of {width}")
    n, k = shape
    rows = file.tensor(name, np.uint8, (n, k // width * block.block_bytes), start)

    def decode() -> dict[str, Any]:
        return {"bits": widened(block.bits), **block.decode(rows.view())}

    return Layer(kind, (n, k), block.bits, block.group_size, (rows,), decode)


def _split_files(path: Path) -> list[Path]:
    """All the parts of a model that was split, given any one of them."""
    match = re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.gguf", path.name)
    if not match:
        return [path]
    numbers = range(1, int(match[2]) + 1)
    return [path.with_name(f"{match[1]}-{i:05}-of-{match[2]}.gguf") for i in numbers]


def _metadata(path: Path) -> dict[str, Any]:
    fields = _read_header(MappedFile(path)).fields
    try:
        return {key: field.contents() for key, field in fields.items() if key[:5] != "GGUF."}
    except ValueError as error:
        raise ValueError(f"{path}: corrupt GGUF metadata: {error}") from error


def read(path: Path) -> Contents:
    layers: dict[str, Layer] = {}
    tensors: dict[str, StoredTensor] = {}
    files = _split_files(path)
    for file in map(MappedFile, files):
        header = _read_header(file)
        for descriptor in header.descriptors:
            stored = _tensor(file, int(header.data_offset), descriptor)
            layer_name = descriptor.name.removesuffix(".weight")
            if descriptor.name in tensors or layer_name in layers:
                raise tensor_error(file.path, descriptor.name, "appears twice")
            if isinstance(stored, Layer):
                layers[layer_name] = stored
            else:
                tensors[descriptor.name] = stored
    return Contents("gguf", layers, tensors, lambda: _metadata(files[0]))
