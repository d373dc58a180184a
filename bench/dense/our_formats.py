"""Random weights in the formats that no peer runs: GGUF's types, and unusual groups and tables."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import mixgemm as mg
from bench.harness import weights
from bench.harness.layers import Shape


def _integers(shape: Shape, high: int, depth: int = 1) -> torch.Tensor:
    size = shape.n, shape.k // depth
    return torch.randint(high, size, dtype=torch.uint8, device=weights.DEVICE)


def _floats(shape: Shape, typical: float, depth: int, dtype: torch.dtype) -> torch.Tensor:
    """One for each `depth` columns. The last group may be short."""
    size = shape.n, -(-shape.k // depth)
    return (typical * (0.5 + torch.rand(size, device=weights.DEVICE))).to(dtype)


def one_level(
    shape: Shape,
    bits: int,
    group_size: int,
    dtype: torch.dtype,
    offsets: bool = False,
    float_zeros: bool = False,
) -> mg.QuantizedWeight:
    step, middle = 0.1 / (1 << bits), 1 << bits - 1
    tables: dict[str, Any] = {"scales": _floats(shape, step, group_size, dtype)}
    if offsets:
        tables["offsets"] = _floats(shape, -middle * step, group_size, dtype)
    if float_zeros:
        tables["zeros"] = _floats(shape, middle, group_size, dtype)
    codes = _integers(shape, 1 << bits)
    return mg.QuantizedWeight.from_codes(codes, bits=bits, group_size=group_size, **tables)


def two_levels(
    shape: Shape, bits: int, group_size: int, levels: int, offsets: bool = False
) -> mg.QuantizedWeight:
    """A K-quant of GGUF, whose scales and offsets are integers below `levels`."""
    step, middle = 0.1 / (1 << bits), 1 << bits - 1
    tables: dict[str, Any] = {
        "scales": _integers(shape, levels, group_size),
        "super_scales": _floats(shape, step / levels, 256, torch.float16),
    }
    if offsets:
        tables["offsets"] = _integers(shape, levels, group_size)
        tables["super_offsets"] = _floats(shape, -middle * step / levels, 256, torch.float16)
    codes = _integers(shape, 1 << bits)
    return mg.QuantizedWeight.from_codes(codes, bits=bits, group_size=group_size, **tables)


_int4 = partial(one_level, bits=4, group_size=128, dtype=torch.float16)

MAKERS: dict[str, Callable[[Shape], mg.QuantizedWeight]] = {
    "Q4_0": partial(_int4, group_size=32),
    "Q4_1": partial(_int4, group_size=32, offsets=True),
    "Q4_K": partial(two_levels, bits=4, group_size=32, levels=64, offsets=True),
    "Q5_K": partial(two_levels, bits=5, group_size=32, levels=64, offsets=True),
    "Q6_K": partial(two_levels, bits=6, group_size=16, levels=128),
    "Q8_0": partial(one_level, bits=8, group_size=32, dtype=torch.float16),
    "int4_g16": partial(_int4, group_size=16),
    "int4_g48": partial(_int4, group_size=48),
    "int4_float32": partial(_int4, dtype=torch.float32),
    "int4_float32_offsets": partial(_int4, dtype=torch.float32, offsets=True),
    "int4_float_zeros": partial(_int4, float_zeros=True),
}
