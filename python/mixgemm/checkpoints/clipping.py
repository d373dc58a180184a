"""Measuring a quantized weight's error, and narrowing each group's range to lessen it."""

import numpy as np

from mixgemm.arrays import HostArray
from mixgemm.cpu.encoding import CpuEncoder
from mixgemm.ops.quantization import choose_scales
from mixgemm.weights.plain import PlainWeight
from mixgemm.weights.weight import QuantizedWeight, plain_on_host

_SLAB_ELEMENTS = 1 << 18  # Temporaries of this size stay in cache.

# By bits, the least fraction of a group's range to try. Finer codes gain less by clipping.
_LEAST_FRACTIONS = {2: 0.3, 3: 0.42, 4: 0.56, 5: 0.7, 6: 0.82, 8: 0.945}
_TRIALS = 12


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
    error = _squared_errors(w, plain_on_host(weight)).sum()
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
    least_errors = _squared_errors(w, plain_on_host(rounded))
    for fraction in np.linspace(1, _LEAST_FRACTIONS[bits], _TRIALS)[1:]:
        errors = _squared_errors(w, clipped(np.full_like(lows, fraction)))
        best_fractions[errors < least_errors] = fraction
        least_errors = np.minimum(errors, least_errors)
    return QuantizedWeight.from_codes(**clipped(best_fractions).arguments(), device="cpu")
