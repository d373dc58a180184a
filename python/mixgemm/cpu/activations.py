"""The epilogue's activation functions, in float32."""

import math
from collections.abc import Callable

import numpy as np

from mixgemm.arrays import HostArray

# NumPy has no erfc. For z >= 0 it is t * exp(P(t) - z**2), with t = 1 / (1 + z / 2), to a relative
# 1.2e-7. These are P's coefficients, the highest power first (Numerical Recipes, section 6.2).
_ERFC_POLYNOMIAL = (
    0.17087277,
    -0.82215223,
    1.48851587,
    -1.13520398,
    0.27886807,
    -0.18628806,
    0.09678418,
    0.37409196,
    1.00002368,
    -1.26551223,
)

# The constants of gpt-oss's gate.
CLAMP_LIMIT, SWISH_SLOPE = 7.0, 1.702

# gelu makes many passes, so it takes slabs that stay in the cache.
_SLAB_ELEMENTS = 1 << 15


def _sigmoid(x: HostArray) -> HostArray:
    return np.asarray(1 / (1 + np.exp(-x)))


def _normal_cdf(x: HostArray) -> HostArray:
    t = 1 / (1 + np.abs(x) * math.sqrt(1 / 8))
    exponent = np.full_like(t, _ERFC_POLYNOMIAL[0])
    for coefficient in _ERFC_POLYNOMIAL[1:]:
        exponent *= t
        exponent += coefficient
    tail = 0.5 * t * np.exp(exponent - 0.5 * x * x)
    return np.asarray(np.abs((x > 0) - tail))  # 1 - tail for positive x, and else the tail


def _gelu(x: HostArray) -> HostArray:
    values = x.flatten()
    for first in range(0, values.size, _SLAB_ELEMENTS):
        slab = values[first : first + _SLAB_ELEMENTS]
        slab *= _normal_cdf(slab)
    return values.reshape(x.shape)


def _clamped_swish(x: HostArray) -> HostArray:
    x = np.minimum(x, CLAMP_LIMIT)
    return np.asarray(x * _sigmoid(SWISH_SLOPE * x))


ACTIVATIONS: dict[str, Callable[[HostArray], HostArray]] = {
    "silu": lambda x: x * _sigmoid(x),
    "gelu": _gelu,
    "gelu_tanh": lambda x: x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x)),
    "swiglu_oai": _clamped_swish,
}
# What an activation does to the second half of a gate, if anything.
UP_ACTIVATIONS: dict[str | None, Callable[[HostArray], HostArray]] = {
    "swiglu_oai": lambda up: up.clip(-CLAMP_LIMIT, CLAMP_LIMIT) + 1,
}
