"""Layers of FP8 or FP4 codes, which all tools store alike but for the tensors' names."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from mixgemm.arrays import HostArray
from mixgemm.checkpoints.bit_streams import PackedCodes
from mixgemm.checkpoints.config import Settings
from mixgemm.checkpoints.stored import FLOAT_TYPES, Layer, Shape, StoredTensor, ceil_div, grouping

E4M3, E8M0 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e8m0fnu
POWERS_OF_TWO: tuple[DTypeLike, ...] = (E8M0, np.uint8)  # Most tools store E8M0 as plain bytes.


class FloatFormat(NamedTuple):
    """One scale covers a block of `rows` by `columns` codes. None spans the whole matrix."""

    name: str
    bits: int
    rows: int | None
    columns: int | None
    scale_types: Sequence[DTypeLike] = FLOAT_TYPES


FP8_TENSOR = FloatFormat("fp8_tensor", 8, None, None)
FP8_CHANNEL = FloatFormat("fp8", 8, 1, None)
MXFP8 = FloatFormat("mxfp8", 8, 1, 32, POWERS_OF_TWO)
MXFP4 = FloatFormat("mxfp4", 4, 1, 32, POWERS_OF_TWO)
NVFP4 = FloatFormat("nvfp4", 4, 1, 16, (E4M3,))


def fp8_blocks(settings: Settings, key: str) -> FloatFormat:
    """FP8 in blocks of the size that the setting `key` gives."""
    size = settings.get(key, list)
    if len(size) != 2 or not all(type(side) is int and side > 0 for side in size):
        raise settings.error(f"{key} must be two positive integers, got {size!r:.40}")
    return FloatFormat("fp8_block", 8, *size)


def float_layer(
    format: FloatFormat,
    codes: StoredTensor,
    scales: StoredTensor,
    global_scale: StoredTensor | None = None,
    *,
    global_scale_divides: bool = False,
) -> Layer:
    n, row_bytes = codes.matrix_shape()
    k = row_bytes * 8 // format.bits
    given = f"{format.name} with N={n} and K={k}"
    codes.expect((E4M3,) if format.bits == 8 else (np.uint8, np.int8), codes.shape, given=given)
    group_size, groups = grouping(codes, k, format.columns)
    block_rows = min(format.rows or n, n)
    grid = ceil_div(n, block_rows), groups
    scales.expect(format.scale_types, *_grid_shapes(*grid), given=given)
    if global_scale:
        global_scale.expect(FLOAT_TYPES, *_grid_shapes(1, 1), given=given)

    def decode() -> dict[str, Any]:
        table = scales.view().reshape(grid)
        table = table.view(E8M0) if table.dtype == np.uint8 else table
        return {
            "codes": PackedCodes(codes.view().view(np.uint8), "rows", format.bits, (n, k)),
            "bits": format.bits,
            "code_type": "e4m3" if format.bits == 8 else "e2m1",
            "scales": table if block_rows == 1 else table[np.arange(n) // block_rows],
            "global_scale": _factor(global_scale, global_scale_divides) if global_scale else 1.0,
        }

    parts = [part for part in (codes, scales, global_scale) if part]
    return Layer(format.name, (n, k), format.bits, group_size, parts, decode)


def _grid_shapes(rows: int, columns: int) -> list[Shape]:
    """The shapes in which tools save a grid of scales. ModelOpt keeps the blocks' own axes."""
    shapes: list[Shape] = [(rows, columns), (rows, 1, columns, 1)]
    if columns == 1:
        shapes += [(rows,), ()] if rows == 1 else [(rows,)]
    return shapes


def _factor(stored: StoredTensor, divides: bool) -> float:
    value: HostArray = stored.view().astype(np.float32)
    if not np.isfinite(value).all() or (divides and not value.all()):
        raise stored.error(f"holds {value.item()}, which cannot scale a layer")
    return float(1 / value.item() if divides else value.item())
