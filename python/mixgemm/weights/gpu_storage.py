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
    native,
    view_of,
)
from mixgemm.arrays.copies import allocate, constant, stage
from mixgemm.weights.layout import Packing, WeightLayout
from mixgemm.weights.packing import Findings, Planner, plan_packing
from mixgemm.weights.plain import PlainWeight, default_zero
from mixgemm.weights.regrouping import (
    Regrouping,
    recover_group_index,
)
from mixgemm.weights.two_level import TWO_LEVEL
from mixgemm.weights.validation import reject_values


@lru_cache(maxsize=4096)
def native_storage(layout: WeightLayout) -> Any:
    packing = layout.packing
    assert packing is not None
    two_level = None
    if layout.two_level:
        size, scale_bits, has_offsets = TWO_LEVEL[layout.bits]
        two_level = size, scale_bits, scale_bits * has_offsets
    return native().WeightStorage(
        layout.n,
        packing.k,
        layout.bits,
        layout.code_type,
        packing.group_size,
        layout.planes,
        two_level,
        global_scales=packing.global_scales,
        small_bfloat16_scales=packing.small_bfloat16_scales,
        gathered=packing.gathered,
        regrouped=layout.indexed,
    )


def pack(
    plain: PlainWeight, device: int, framework: Framework, plan: Planner = plan_packing
) -> tuple[Array, WeightLayout]:
    """Synchronizes, since the products read a weight before their PDL wait."""
    stream = framework.current_stream(device)
    arrays = {"codes": plain.codes, **plain.tables(), "invalid": np.zeros(1, np.int32)}
    _staging, views = stage(arrays, framework, device)
    invalid = views.pop("invalid")
    layout, regrouping = plan(plain, _survey(plain, views, framework, device))
    sections = native_storage(layout)
    layout = replace(layout, nbytes=sections.nbytes)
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
    for name, (dtype, columns) in layout.tables().items():
        if name != "zeros" or packing.zeros:
            arrays[name] = allocate((layout.n, columns), dtype, *place)
    views = {name: array.view for name, array in arrays.items()}
    stream = framework.current_stream(view.device)
    native_storage(layout).unpack(view.pointer, layout.groups, **views, stream=stream)

    fields: dict[str, Any] = {"scales": None, "code_type": layout.code_type, **arrays}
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
) -> Findings:
    flags = allocate((len(Findings._fields),), "int32", framework, device)
    stream = framework.current_stream(device)
    native().survey_tables(
        views.get("scales"),
        views.get("zeros"),
        views.get("global_scale"),
        plain.codes.shape[0],
        plain.groups,
        plain.bits,
        default_zero(plain.bits, plain.offsets),
        flags.view.pointer,
        device,
        stream,
    )
    return Findings(*download(flags.view, stream).tolist())


def _upload(address: int, table: HostArray, device: int, stream: int) -> None:
    native().copy_bytes(address, table.ctypes.data, table.nbytes, device, stream)


def _read_regrouping(view: View, layout: WeightLayout, packing: Packing, stream: int) -> Regrouping:
    def table(offset: int, length: int) -> HostArray:
        return download(View.dense(view.pointer + offset, (length,), "int32", view.device), stream)

    sections = native_storage(layout)
    source_groups = table(sections.source_groups_at, -(-packing.k // packing.group_size))
    columns = table(sections.columns_at, packing.k) if packing.gathered else None
    return Regrouping(packing.k, packing.group_size, source_groups, columns)
