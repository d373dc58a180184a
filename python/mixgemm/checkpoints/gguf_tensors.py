"""One tensor of a GGUF file, as quantized layers if its type allows and else as plain values."""

from functools import cache, partial
from typing import Any

import ml_dtypes
import numpy as np

from mixgemm.arrays import HostArray
from mixgemm.checkpoints.gguf_blocks import BLOCK_TYPES
from mixgemm.checkpoints.gguf_header import Descriptor
from mixgemm.checkpoints.mapped_file import MappedFile
from mixgemm.checkpoints.optional import require
from mixgemm.checkpoints.stacks import unstack
from mixgemm.checkpoints.stored import Layer, Shape, StoredTensor, tensor_error

PLAIN_TYPES = {
    "BF16": ml_dtypes.bfloat16,
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    **{f"I{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)},
}


def type_name(type_id: int) -> str:
    try:
        return str(require("gguf", "gguf").GGMLQuantizationType(type_id).name)
    except ValueError:
        return str(type_id)


def read_tensor(
    file: MappedFile, data_offset: int, descriptor: Descriptor
) -> StoredTensor | dict[str, Layer]:
    name, shape, type_id, offset = descriptor
    kind, start = type_name(type_id), data_offset + offset
    if len(shape) > 4 or 0 in shape:
        raise tensor_error(file.path, name, f"has an impossible shape, {list(shape)!r:.80}")
    if kind in PLAIN_TYPES:
        return file.tensor(name, PLAIN_TYPES[kind], shape, start)
    if kind not in BLOCK_TYPES and not _is_decodable(type_id):
        raise tensor_error(file.path, name, f"has type {kind}, which the gguf package cannot read")
    width, block_bytes = require("gguf", "gguf").GGML_QUANT_SIZES[type_id]
    if not shape or shape[-1] % width:
        cause = f"has shape {list(shape)}, but {kind} needs rows of whole blocks of {width}"
        raise tensor_error(file.path, name, cause)
    blocks = file.tensor(name, np.uint8, (*shape[:-1], shape[-1] // width * block_bytes), start)

    layer_name, read_layer = name.removesuffix(".weight"), partial(_layer, kind, shape[-1])
    if kind in BLOCK_TYPES and len(shape) == 2:
        return {layer_name: read_layer(blocks)}
    if kind in BLOCK_TYPES and len(shape) == 3 and layer_name.endswith("exps"):
        return unstack(layer_name, (blocks,), read_layer)
    return _as_floats(blocks, type_id, shape)


def _layer(kind: str, k: int, rows: StoredTensor) -> Layer:
    block = BLOCK_TYPES[kind]

    def decode() -> dict[str, Any]:
        return block.decode(rows.view())

    return Layer(kind, (rows.shape[0], k), block.bits, block.group_size, (rows,), decode)


def _as_floats(blocks: StoredTensor, type_id: int, shape: Shape) -> StoredTensor:
    def view() -> HostArray:
        return _decode(blocks.view(), type_id)

    def expert(index: int) -> StoredTensor:
        return _as_floats(blocks.slice(index), type_id, shape[1:])

    return StoredTensor(blocks.file, blocks.name, np.dtype(np.float32), shape, view, expert)


def _decode(blocks: HostArray, type_id: int) -> HostArray:
    gguf = require("gguf", "gguf")
    values: HostArray = gguf.dequantize(blocks, gguf.GGMLQuantizationType(type_id))
    return values


@cache
def _is_decodable(type_id: int) -> bool:
    """The package publishes no list of the types that it decodes, so one block is tried."""
    try:
        _decode(np.zeros(require("gguf", "gguf").GGML_QUANT_SIZES[type_id][1], np.uint8), type_id)
    except (KeyError, NotImplementedError):
        return False
    return True
