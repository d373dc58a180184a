"""Triton kernels that work row by row between a step's matrix products.

A step is some two hundred kernels of a few microseconds each, so launch and memory latency outweigh
their work. With `pdl` (Hopper's programmatic dependent launch), each kernel lets its successor
start at once, and requests whatever earlier steps left in memory before it waits for its
predecessor. Nothing is written before that wait.
"""

# Triton reads annotations as its own types, so pointers and run-time scalars carry none.
# mypy: allow-untyped-defs, allow-untyped-decorators, allow-incomplete-defs

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def start_successor(pdl: tl.constexpr):
    if pdl:
        gdc_launch_dependents()


@triton.jit
def await_predecessor(pdl: tl.constexpr):
    if pdl:
        gdc_wait()


@triton.jit
def add_norm(
    x,
    x_stride,
    residual,
    gains,
    total,
    out,
    offset,
    epsilon,
    width: tl.constexpr,
    span: tl.constexpr,
    pdl: tl.constexpr,
):
    """One row per program: RMSNorm of `x`, or of `x + residual`, which goes to `total`."""
    start_successor(pdl)
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, span)
    inside = columns < width
    gain = tl.load(gains + columns, inside).to(tl.float32) + offset
    await_predecessor(pdl)

    values = tl.load(x + row * x_stride + columns, inside, 0.0)
    if residual is not None:
        values += tl.load(residual + row * width + columns, inside, 0.0)
        tl.store(total + row * width + columns, values, inside)
    values = values.to(tl.float32)
    normed = values * tl.rsqrt(tl.sum(values * values) / width + epsilon)
    tl.store(out + row * width + columns, normed * gain, inside)


@triton.jit
def gate(
    gates,
    gate_stride,
    ups,
    up_stride,
    out,
    is_gelu: tl.constexpr,
    width: tl.constexpr,
    span: tl.constexpr,
    pdl: tl.constexpr,
):
    """`activation(gates) * ups`, for layers that have no gated epilogue of their own."""
    start_successor(pdl)
    await_predecessor(pdl)
    row = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * span + tl.arange(0, span)
    inside = columns < width
    x = tl.load(gates + row * gate_stride + columns, inside).to(tl.float32)
    up = tl.load(ups + row * up_stride + columns, inside).to(tl.float32)
    # GELU's tanh form is x * sigmoid(sqrt(8 / pi) * (x + 0.044715 x³)).
    logit = 1.5957691216057308 * (x + 0.044715 * x * x * x) if is_gelu else x
    tl.store(out + row * width + columns, x * tl.sigmoid(logit) * up, inside)
