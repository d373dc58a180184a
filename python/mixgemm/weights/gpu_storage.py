"""Packs and unpacks GPU weights. The layout itself is defined in csrc/core."""

from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from mixgemm.arrays import (
    Array,
    Framework,
    HostArray,
    View,
    download,
    native,
    numpy_dtype,
    view_of,
)
from mixgemm.arrays.copies import allocate, constant, stage
from mixgemm.weights.layout import Packing, WeightLayout
from mixgemm.weights.plain import GROUP_TABLES, PlainWeight, default_zero, reject_values
from mixgemm.weights.regrouping import (
    CHUNK_DEPTH,
    Regrouping,
    recover_group_index,
    regroup,
    round_up,
)


class _Findings(NamedTuple):
    """What csrc/core/table_survey.h finds in a weight's tables."""

    unusual_zero: int
    non_code_zero: int
    non_byte_zero: int
    large_scale: int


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
    stream = framework.current_stream(device)
    arrays = {"codes": plain.codes, **plain.tables(), "invalid": np.zeros(1, np.int32)}
    _staging, views = stage(arrays, framework, device)
    invalid = views.pop("invalid")
    layout, regrouping = _plan(plain, _survey(plain, views, framework, device))
    sections = native_storage(layout)
    storage = framework.empty((layout.nbytes,), "uint8", device)
    base = view_of(storage).pointer
    if regrouping is not None:
        _upload(base + sections.source_groups_at, regrouping.source_groups, device, stream)
        if regrouping.columns is not None:
            _upload(base + sections.columns_at, regrouping.columns, device, stream)

    sections.pack(base, layout.groups, **views, invalid=invalid.pointer, stream=stream)
    if download(invalid, stream)[0]:
        reject_values(plain)
    return storage, layout


def unpack(storage: Array, layout: WeightLayout, framework: Framework) -> PlainWeight:
    """Leaves all but the group index on the GPU, in `framework`'s memory and on its stream."""
    view, packing = view_of(storage), layout.packing
    assert packing is not None
    table_shape, place = (layout.n, layout.groups), (framework, view.device)
    arrays = {"codes": allocate((layout.n, layout.k), "uint8", *place)}
    for name in GROUP_TABLES:
        if (dtype := getattr(layout, name)) and (name != "zeros" or packing.zeros):
            arrays[name] = allocate(table_shape, dtype, *place)
    views = {name: array.view for name, array in arrays.items()}
    stream = framework.current_stream(view.device)
    native_storage(layout).unpack(view.pointer, layout.groups, **views, stream=stream)

    fields: dict[str, Any] = {"scales": None, **arrays}
    if layout.zeros and not packing.zeros:
        zero = default_zero(layout.bits, layout.offsets)
        fields["zeros"] = constant(zero, table_shape, layout.zeros, *place)
    if layout.indexed:
        regrouping = _read_regrouping(view, layout, packing, stream)
        fields["group_index"] = recover_group_index(regrouping, layout.k)
    return PlainWeight(bits=layout.bits, group_size=layout.group_size, **fields)


def to_host(plain: PlainWeight, framework: Framework) -> PlainWeight:
    """Downloads what `unpack` gave."""
    stream = framework.current_stream(plain.codes.view.device)
    arrays: dict[str, Any] = {
        name: np.ascontiguousarray(download(array.view, stream))
        for name, array in {"codes": plain.codes, **plain.tables()}.items()
    }
    return replace(plain, **arrays)


def clone(storage: Array, device: int, framework: Framework) -> Array:
    source = view_of(storage)
    copy = framework.empty(source.shape, "uint8", device)
    stream = framework.current_stream(device)
    native().copy_bytes(view_of(copy).pointer, source.pointer, *source.shape, device, stream)
    return copy


def _survey(
    plain: PlainWeight, views: dict[str, View], framework: Framework, device: int
) -> _Findings:
    flags = allocate((len(_Findings._fields),), "int32", framework, device)
    stream = framework.current_stream(device)
    native().survey_tables(
        views.get("scales"),
        views.get("zeros"),
        plain.codes.shape[0],
        plain.groups,
        plain.bits,
        default_zero(plain.bits, plain.offsets),
        flags.view.pointer,
        device,
        stream,
    )
    return _Findings(*download(flags.view, stream).tolist())


def _plan(plain: PlainWeight, findings: _Findings) -> tuple[WeightLayout, Regrouping | None]:
    layout, zeros = WeightLayout.of(plain), _zeros_in_records(plain, findings)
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
    small = group_size > 0 and layout.scales == "bfloat16" and not findings.large_scale
    layout = replace(layout, packing=Packing(k, group_size, zeros, gathered, small))
    return replace(layout, nbytes=native_storage(layout).nbytes), regrouping


def _zeros_in_records(plain: PlainWeight, findings: _Findings) -> str | None:
    """The narrowest type that the kernels can hold the zero points in; None for the usual one."""
    if plain.zeros is None or (not findings.unusual_zero and plain.scales is not None):
        return None
    if findings.non_byte_zero:
        return str(plain.zeros.dtype.name)
    return "float16" if findings.non_code_zero else "uint8"


def _upload(address: int, table: HostArray, device: int, stream: int) -> None:
    native().copy_bytes(address, table.ctypes.data, table.nbytes, device, stream)


def _read_regrouping(view: View, layout: WeightLayout, packing: Packing, stream: int) -> Regrouping:
    def table(offset: int, length: int) -> HostArray:
        return download(View.dense(view.pointer + offset, (length,), "int32", view.device), stream)

    sections = native_storage(layout)
    source_groups = table(sections.source_groups_at, -(-packing.k // packing.group_size))
    columns = table(sections.columns_at, packing.k) if packing.gathered else None
    return Regrouping(packing.k, packing.group_size, source_groups, columns)
