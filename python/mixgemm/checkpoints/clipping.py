"""Measuring a quantized weight's error, and narrowing each group's range to lessen it."""

import numpy as np

from mixgemm.arrays import HostArray
from mixgemm.cpu.encoding import CpuEncoder
from mixgemm.ops.quantization import choose_scales
from mixgemm.weights.plain import PlainWeight
from mixgemm.weights.weight import QuantizedWeight

_SLAB_ELEMENTS = 1 << 18  # Temporaries of this size stay in cache.

# Fractions of a group's full range. Finer codes gain less by clipping, so they stay nearer to 1.
_FRACTIONS = {4: np.linspace(1, 0.56, 12), 8: np.linspace(1, 0.945, 12)}


def _squared_errors(w: HostArray, plain: PlainWeight) -> HostArray:
    """Each group's sum of squared errors, [N, groups]."""
    n, k = w.shape
    starts, step = np.arange(0, k, plain.group_size or k), max(1, _SLAB_ELEMENTS // k)
    errors = np.empty((n, len(starts)))
    for first in range(0, n, step):
        rows = slice(first, first + step)
        difference = plain.slice_rows(rows).dequantize() - w[rows].astype(np.float32)
        errors[rows] = np.add.reduceat(np.square(difference, dtype=np.float64), starts, axis=1)
    return errors


def relative_error(w: HostArray, weight: QuantizedWeight) -> float:
    """The norm of the error over the norm of `w`."""
    error = _squared_errors(w, PlainWeight(**weight.to_codes())).sum()
    size = sum(np.square(row.astype(np.float64)).sum() for row in w)
    return float(np.sqrt(error / size)) if size else 0.0


def search_clipping(w: HostArray, rounded: QuantizedWeight, symmetric: bool) -> QuantizedWeight:
    """`w` in the format of `rounded`, with the range of least squared error in each group."""
    bits, group_size, k = rounded.bits, rounded.group_size, w.shape[1]
    encoder = CpuEncoder(w, min(group_size or k, k))
    lows, highs = encoder.ranges()

    def clipped(fractions: HostArray) -> PlainWeight:
        ranges = lows * fractions, highs * fractions
        scales, zeros = choose_scales(*ranges, bits, symmetric, w.dtype.name)
        return PlainWeight(encoder.encode(scales, zeros, bits), scales, bits, group_size, zeros)

    best_fractions = np.ones_like(lows)
    least_errors = _squared_errors(w, PlainWeight(**rounded.to_codes()))
    for fraction in _FRACTIONS[bits][1:]:
        errors = _squared_errors(w, clipped(np.full_like(lows, fraction)))
        best_fractions[errors < least_errors] = fraction
        least_errors = np.minimum(errors, least_errors)
    return QuantizedWeight.from_codes(**clipped(best_fractions).arguments(), device="cpu")
