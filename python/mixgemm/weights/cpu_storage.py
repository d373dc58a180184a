"""A CPU weight's bytes: its arrays in plain order, end to end, with 4-bit codes two per byte."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mixgemm.arrays import HostArray, numpy_dtype, to_numpy
from mixgemm.weights.layout import WeightLayout
from mixgemm.weights.plain import GROUP_TABLES, PlainWeight, reject_values


def pack(plain: PlainWeight) -> tuple[HostArray, WeightLayout]:
    plain = replace(plain, codes=to_numpy(plain.codes))
    reject_values(plain)
    layout = WeightLayout.of(plain)
    layout = replace(layout, nbytes=sum(size for *_, size in _sections(layout)))
    storage = np.zeros(layout.nbytes, np.uint8)
    for name, section in _split(storage, layout).items():
        if name == "codes" and layout.bits == 4:
            section[:, : layout.k // 2] = plain.codes[:, 1::2] << 4
            section |= plain.codes[:, ::2]
        else:
            section[...] = getattr(plain, name)
    return storage, layout


def unpack(storage: HostArray, layout: WeightLayout, rows: slice = slice(None)) -> PlainWeight:
    """The given rows, in arrays of their own."""
    arrays = {
        name: (section if name == "group_index" else section[rows]).copy()
        for name, section in _split(storage, layout).items()
    }
    codes = arrays.pop("codes")
    if layout.bits == 4:
        pairs = codes.astype("<u2")
        codes = ((pairs | pairs << 4) & 0x0F0F).view(np.uint8)[:, : layout.k]
    scales = arrays.pop("scales", None)
    return PlainWeight(
        np.ascontiguousarray(codes), scales, layout.bits, layout.group_size, **arrays
    )


def _sections(layout: WeightLayout) -> Iterator[tuple[str, tuple[int, ...], str, int]]:
    """Each array's name, shape, type and bytes, padded so that the next is aligned."""
    arrays: list[tuple[str, tuple[int, ...], str | None]] = [
        ("codes", (layout.n, -(-layout.k * layout.bits // 8)), "uint8"),
        *((name, (layout.n, layout.groups), getattr(layout, name)) for name in GROUP_TABLES),
        ("group_index", (layout.k,), "int32" if layout.indexed else None),
    ]
    for name, shape, dtype in arrays:
        if dtype is not None:
            yield name, shape, dtype, -(-math.prod(shape) * numpy_dtype(dtype).itemsize // 4) * 4


def _split(storage: HostArray, layout: WeightLayout) -> dict[str, HostArray]:
    arrays, offset = {}, 0
    for name, shape, dtype, size in _sections(layout):
        arrays[name] = np.ndarray(shape, numpy_dtype(dtype), storage.data, offset)
        offset += size
    return arrays
