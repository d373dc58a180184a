"""The product and its epilogue, in float32."""

import math
from collections.abc import Callable

import numpy as np

from mixgemm.arrays import HostArray
from mixgemm.cpu.storage import unpack
from mixgemm.layout import WeightLayout

# Weights are dequantized a slab at a time, so that the float matrix never exists whole.
_SLAB_ELEMENTS = 1 << 20

_erfc = np.vectorize(math.erfc, otypes=[np.float32])


def _sigmoid(x: HostArray) -> HostArray:
    return np.asarray(1 / (1 + np.exp(-x)))


ACTIVATIONS: dict[str, Callable[[HostArray], HostArray]] = {
    "silu": lambda x: x * _sigmoid(x),
    "gelu": lambda x: 0.5 * x * _erfc(x * -math.sqrt(0.5)),
    "gelu_tanh": lambda x: x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
}


def multiply(
    x: HostArray, storage: HostArray, layout: WeightLayout, *, batch_invariant: bool
) -> HostArray:
    """[M, K] float32 times the weight, as [M, N] float32."""
    sums = np.empty((len(x), layout.n), np.float32)
    step = max(1, _SLAB_ELEMENTS // layout.k)
    for first in range(0, layout.n if len(x) else 0, step):
        channels = slice(first, first + step)
        weights = unpack(storage, layout, channels).dequantize()
        if batch_invariant:  # BLAS orders its sums by the shape, so give it always the same one
            sums[:, channels] = [weights @ row.copy() for row in x]
        else:
            sums[:, channels] = x @ weights.T
    return sums


def apply_epilogue(
    sums: HostArray,
    bias: HostArray | None,
    activation: str | None,
    gated: bool,
    residual: HostArray | None,
) -> HostArray:
    if bias is not None:
        sums = sums + bias.astype(np.float32)
    values, multipliers = np.split(sums, 2, axis=1) if gated else (sums, None)
    if activation is not None:
        values = ACTIVATIONS[activation](values)
    if multipliers is not None:
        values = values * multipliers
    if residual is not None:
        values = values + residual.astype(np.float32).reshape(values.shape)
    return values
