"""Chooses how a weight is packed for a GPU. That takes no GPU."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mixgemm.arrays import numpy_dtype
from mixgemm.catalog.formats import CHUNK, FORMATS, STRIP
from mixgemm.weights.layout import Packing, WeightLayout
from mixgemm.weights.plain import GROUP_TABLES, PlainWeight, default_zero, rows_repeat
from mixgemm.weights.regrouping import Regrouping, regroup, round_up
from mixgemm.weights.two_level import SUPER_BLOCK

_SIXTEEN_BIT_TYPES: dict[str | None, str] = {
    "float8_e4m3fn": "float16",
    "float8_e8m0fnu": "bfloat16",
}


class Findings(NamedTuple):
    """What csrc/core/table_survey.h finds in a weight's tables."""

    unusual_zero: int
    non_code_zero: int
    non_byte_zero: int
    large_scale: int
    unshared_scale: int
    global_scale: int


Planner = Callable[[PlainWeight, Findings], tuple[WeightLayout, Regrouping | None]]


def plan_packing(plain: PlainWeight, findings: Findings) -> tuple[WeightLayout, Regrouping | None]:
    """The layout still lacks its size in bytes."""
    layout, zeros = WeightLayout.of(plain), _zeros_in_records(plain, findings)
    k, regrouping = round_up(layout.k, CHUNK), None
    if plain.group_index is not None:
        planes = filter(None, (_scales_in_records(layout), zeros, layout.offsets))
        record_bytes = sum(numpy_dtype(dtype).itemsize for dtype in planes)
        regrouping = regroup(plain.group_index, layout.groups, layout.bits, record_bytes)
        k, group_size = regrouping.k, regrouping.group_size
    elif layout.two_level:
        group_size = SUPER_BLOCK
    elif layout.group_size and layout.groups > 1 and plain.tables(GROUP_TABLES):
        group_size = layout.group_size
    else:
        group_size = k if zeros or layout.offsets else 0
    gathered = regrouping is not None and regrouping.columns is not None
    small = group_size > 0 and layout.scales == "bfloat16" and not findings.large_scale
    small &= layout.code_type == "int"
    scales = _scales_in_records(layout) if group_size else layout.scales
    widened = None if scales == layout.scales else scales
    # With E4M3 records a channel needs no factor, so the global scale takes its place.
    global_scales = bool(findings.global_scale) and not (group_size and scales == "float8_e4m3fn")
    packing = Packing(k, group_size, zeros, gathered, small, widened, global_scales)
    in_chunks = regrouping is None and group_size % CHUNK == 0 and not findings.global_scale
    blocks = plain.may_have_block_scales and in_chunks and not findings.unshared_scale
    return replace(layout, packing=packing, block_scales=blocks), regrouping


def _scales_in_records(layout: WeightLayout) -> str | None:
    """The scales' own type if the kernels read it, or else one that holds them exactly."""
    if layout.code_type == "int":
        return _SIXTEEN_BIT_TYPES.get(layout.scales, layout.scales)
    has_own_format = not layout.indexed and any(
        code.name == layout.code_type
        and (scales.planes, scales.group_sizes)
        == ((layout.scales, None, None), (layout.group_size,))
        for code, scales in FORMATS.values()
    )
    return layout.scales if has_own_format else "float32"


def _zeros_in_records(plain: PlainWeight, findings: Findings) -> str | None:
    """The narrowest type that the kernels can hold the zero points in; None for the usual one."""
    if plain.zeros is None or (not findings.unusual_zero and plain.scales is not None):
        return None
    if findings.non_byte_zero:
        return str(plain.zeros.dtype.name)
    return "float16" if findings.non_code_zero else "uint8"


def layout_on_a_gpu(plain: PlainWeight) -> WeightLayout:
    """What packing a weight that is on the host would give, but for its size in bytes."""
    usual = default_zero(plain.bits, plain.offsets)
    zeros = np.array(usual if plain.zeros is None else plain.zeros, np.float32)
    scales = (
        np.ones((1, 1), np.float32) if plain.scales is None else plain.scales.astype(np.float32)
    )
    halves = np.array_split(scales, 2)
    findings = Findings(
        unusual_zero=bool((zeros != usual).any()),
        non_code_zero=bool((zeros >= 1 << plain.bits).any()),
        non_byte_zero=bool((zeros != np.rint(zeros).clip(0, 255)).any()),
        large_scale=bool((np.abs(scales) >= 2).any()),
        unshared_scale=not all(rows_repeat(half, STRIP // 2) for half in halves),
        global_scale=plain.global_scale is not None and bool((plain.global_scale != 1).any()),
    )
    return plan_packing(plain, findings)[0]
