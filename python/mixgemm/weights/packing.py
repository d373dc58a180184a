"""Chooses how a weight is packed for a GPU. That takes no GPU."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mixgemm.arrays import numpy_dtype
from mixgemm.catalog.formats import CHUNK
from mixgemm.weights.layout import Packing, WeightLayout
from mixgemm.weights.plain import PlainWeight, default_zero
from mixgemm.weights.regrouping import Regrouping, regroup, round_up


class Findings(NamedTuple):
    """What csrc/core/table_survey.h finds in a weight's tables."""

    unusual_zero: int
    non_code_zero: int
    non_byte_zero: int
    large_scale: int


Planner = Callable[[PlainWeight, Findings], tuple[WeightLayout, Regrouping | None]]


def plan_packing(plain: PlainWeight, findings: Findings) -> tuple[WeightLayout, Regrouping | None]:
    """The layout still lacks its size in bytes."""
    layout, zeros = WeightLayout.of(plain), _zeros_in_records(plain, findings)
    k, regrouping = round_up(layout.k, CHUNK), None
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
    return replace(layout, packing=Packing(k, group_size, zeros, gathered, small)), regrouping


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
    findings = Findings(
        unusual_zero=bool((zeros != usual).any()),
        non_code_zero=bool((zeros >= 1 << plain.bits).any()),
        non_byte_zero=bool((zeros != np.rint(zeros).clip(0, 255)).any()),
        large_scale=plain.scales is not None and bool((np.abs(plain.scales) >= 2).any()),
    )
    return plan_packing(plain, findings)[0]
