"""Packs and unpacks GPU weights. The layout itself is defined in csrc/core."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from mixgemm.arrays import (
    Array,
    Framework,
    HostArray,
    View,
    download,
    framework_of,
    native,
    numpy_dtype,
    view_of,
)
from mixgemm.arrays.copies import stage
from mixgemm.weights.layout import Packing, WeightLayout
from mixgemm.weights.plain import GROUP_TABLES, PlainWeight, default_zero, reject_values
from mixgemm.weights.regrouping import (
    CHUNK_DEPTH,
    Regrouping,
    recover_group_index,
    regroup,
    round_up,
)


@lru_cache(maxsize=4096)
def native_storage(layout: WeightLayout) -> Any:
    packing = layout.packing
    assert packing is not None
    planes = (layout.scales, packing.zeros, layout.offsets) if packing.group_size else (None,) * 3
    return native().WeightStorage(
        layout.n,
        packing.k,
        layout.bits,
        packing.group_size,
        *planes,
        small_bfloat16_scales=packing.small_bfloat16_scales,
        gathered=packing.gathered,
        regrouped=layout.indexed,
    )


def pack(plain: PlainWeight, device: int, framework: Framework) -> tuple[Array, WeightLayout]:
    """Synchronizes, since the products read a weight without waiting for the kernel ahead."""
    layout, regrouping = _plan(plain)
    sections = native_storage(layout)
    storage = framework.empty((layout.nbytes,), "uint8", device)
    base, stream = view_of(storage).pointer, framework.current_stream(device)
    if regrouping is not None:
        _upload(base + sections.source_groups_at, regrouping.source_groups, device, stream)
        if regrouping.columns is not None:
            _upload(base + sections.columns_at, regrouping.columns, device, stream)

    arrays = {"codes": plain.codes, **plain.tables(), "invalid": np.zeros(1, np.int32)}
    _staging, views = stage(arrays, framework, device)
    invalid = views.pop("invalid")
    sections.pack(base, layout.groups, **views, invalid=invalid.pointer, stream=stream)
    if download(invalid, stream)[0]:
        reject_values(plain)
    return storage, layout


def unpack(storage: Array, layout: WeightLayout) -> PlainWeight:
    framework, view, packing = framework_of(storage), view_of(storage), layout.packing
    assert packing is not None
    table_shape = (layout.n, layout.groups)
    arrays = {"codes": framework.empty((layout.n, layout.k), "uint8", view.device)}
    for name in GROUP_TABLES:
        if (dtype := getattr(layout, name)) and (name != "zeros" or packing.zeros):
            arrays[name] = framework.empty(table_shape, dtype, view.device)
    views = {name: view_of(array) for name, array in arrays.items()}
    stream = framework.current_stream(view.device)
    native_storage(layout).unpack(view.pointer, layout.groups, **views, stream=stream)

    host = {"scales": None} | {name: download(view, stream) for name, view in views.items()}
    if layout.zeros and not packing.zeros:
        zero = default_zero(layout.bits, layout.offsets)
        host["zeros"] = np.full(table_shape, zero, numpy_dtype(layout.zeros))
    if layout.indexed:
        regrouping = _read_regrouping(view, layout, packing, stream)
        host["group_index"] = recover_group_index(regrouping, layout.k)
    return PlainWeight(bits=layout.bits, group_size=layout.group_size, **host)


def clone(storage: Array, device: int, framework: Framework) -> Array:
    source = view_of(storage)
    copy = framework.empty(source.shape, "uint8", device)
    stream = framework.current_stream(device)
    native().copy_bytes(view_of(copy).pointer, source.pointer, *source.shape, device, stream)
    return copy


def _plan(plain: PlainWeight) -> tuple[WeightLayout, Regrouping | None]:
    layout, zeros = WeightLayout.of(plain), _zeros_in_records(plain)
    k, regrouping = round_up(layout.k, CHUNK_DEPTH), None
    if plain.group_index is not None:
        planes = filter(None, (layout.scales, zeros, layout.offsets))
        record_bytes = sum(numpy_dtype(dtype).itemsize for dtype in planes)
        regrouping = regroup(plain.group_index, layout.groups, layout.bits, record_bytes)
        k, group_size = regrouping.k, regrouping.group_size
    elif layout.group_size and layout.groups > 1 and plain.tables():
        group_size = layout.group_size
    else:
        group_size = k if zeros or layout.offsets else 0
    gathered = regrouping is not None and regrouping.columns is not None
    small = group_size > 0 and _are_small_bfloat16(plain.scales)
    layout = replace(layout, packing=Packing(k, group_size, zeros, gathered, small))
    return replace(layout, nbytes=native_storage(layout).nbytes), regrouping


def _are_small_bfloat16(scales: HostArray | None) -> bool:
    """Under 2 in magnitude, the exponent's top bit is clear."""
    if scales is None or scales.dtype.name != "bfloat16":
        return False
    return not np.bitwise_or.reduce(scales.view(np.uint16), axis=None) & 0x4000


def _zeros_in_records(plain: PlainWeight) -> str | None:
    """The narrowest type that the kernels can hold the zero points in; None for the usual one."""
    if (zeros := plain.zeros) is None:
        return None
    if zeros.dtype != np.uint8:
        with np.errstate(invalid="ignore"):
            whole = zeros.astype(np.uint8)
        if not np.array_equal(whole, zeros):
            return str(zeros.dtype.name)
        zeros = whole
    least, greatest = int(zeros.min()), int(zeros.max())
    if least == greatest == default_zero(plain.bits, plain.offsets) and plain.scales is not None:
        return None
    return "uint8" if greatest < 1 << plain.bits else "float16"


def _upload(address: int, table: HostArray, device: int, stream: int) -> None:
    native().copy_bytes(address, table.ctypes.data, table.nbytes, device, stream)


def _read_regrouping(view: View, layout: WeightLayout, packing: Packing, stream: int) -> Regrouping:
    def table(offset: int, length: int) -> HostArray:
        return download(View.dense(view.pointer + offset, (length,), "int32", view.device), stream)

    sections = native_storage(layout)
    source_groups = table(sections.source_groups_at, -(-packing.k // packing.group_size))
    columns = table(sections.columns_at, packing.k) if packing.gathered else None
    return Regrouping(packing.k, packing.group_size, source_groups, columns)
