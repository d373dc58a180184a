"""A CPU weight's bytes: its arrays in plain order, end to end, with narrow fields packed."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mixgemm.arrays import HostArray, numpy_dtype, to_numpy
from mixgemm.weights.bit_streams import pack_rows, unpack_rows
from mixgemm.weights.layout import WeightLayout
from mixgemm.weights.plain import PlainWeight, rows_repeat
from mixgemm.weights.two_level import TWO_LEVEL
from mixgemm.weights.validation import reject_values

# A block's scale is kept once per this many channels. Shards and joined layers seldom leave
# blocks of 128 whole, but they do leave runs of 8, and the cost is only 0.4%.
_BLOCK_ROWS = 8


class _Section(NamedTuple):
    name: str
    dtype: str
    rows: int
    columns: int
    field_bits: int | None = None  # if each row is a bit stream
    repeats: int = 1  # the channels that each row serves

    @property
    def shape(self) -> tuple[int, int]:
        width = -(-self.columns * self.field_bits // 8) if self.field_bits else self.columns
        return -(-self.rows // self.repeats), width

    @property
    def nbytes(self) -> int:
        """Padded so that the next section is aligned."""
        return -(-math.prod(self.shape) * numpy_dtype(self.dtype).itemsize // 4) * 4


def has_block_scales(plain: PlainWeight) -> bool:
    return plain.may_have_block_scales and rows_repeat(to_numpy(plain.scales), _BLOCK_ROWS)


def pack(plain: PlainWeight, block_scales: bool = True) -> tuple[HostArray, WeightLayout]:
    """With `block_scales`, a scale that a block of channels shares is stored once."""
    plain = replace(plain, codes=to_numpy(plain.codes))
    reject_values(plain)
    layout = replace(WeightLayout.of(plain), block_scales=block_scales and has_block_scales(plain))
    layout = replace(layout, nbytes=sum(section.nbytes for section in _sections(layout)))
    storage = np.zeros(layout.nbytes, np.uint8)
    for section, stored in _split(storage, layout):
        values = getattr(plain, section.name)[:: section.repeats]
        stored[...] = pack_rows(values, section.field_bits) if section.field_bits else values
    return storage, layout


def unpack(storage: HostArray, layout: WeightLayout, rows: slice = slice(None)) -> PlainWeight:
    """The given rows, in arrays of their own."""
    arrays: dict[str, Any] = {"scales": None}
    for section, stored in _split(storage, layout):
        if section.name == "group_index":
            values = stored[0].copy()
        elif section.field_bits:
            values = unpack_rows(stored[rows], section.field_bits, section.columns, section.dtype)
        else:
            values = stored[np.arange(*rows.indices(layout.n)) // section.repeats]
        arrays[section.name] = np.ascontiguousarray(values)
    return PlainWeight(
        bits=layout.bits, group_size=layout.group_size, code_type=layout.code_type, **arrays
    )


def _sections(layout: WeightLayout) -> Iterator[_Section]:
    yield _Section("codes", "uint8", layout.n, layout.k, layout.bits)
    for name, (dtype, columns) in layout.tables().items():
        section = _Section(name, dtype, layout.n, columns)
        if layout.two_level and name in ("scales", "offsets"):
            section = section._replace(field_bits=TWO_LEVEL[layout.bits].scale_bits)
        elif layout.block_scales and name == "scales":
            section = section._replace(repeats=_BLOCK_ROWS)
        yield section
    if layout.indexed:
        yield _Section("group_index", "int32", 1, layout.k)


def _split(storage: HostArray, layout: WeightLayout) -> Iterator[tuple[_Section, HostArray]]:
    offset = 0
    for section in _sections(layout):
        dtype = numpy_dtype("uint8" if section.field_bits else section.dtype)
        yield section, np.ndarray(section.shape, dtype, storage.data, offset)
        offset += section.nbytes
