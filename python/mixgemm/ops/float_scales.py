"""The scales of the float formats, from the largest magnitude in each group."""

import numpy as np

from mixgemm.arrays import HostArray, numpy_dtype
from mixgemm.weights.code_types import FLOAT_CODES, round_to_codes
from mixgemm.weights.schemes import FLOAT_FORMATS

_FLOAT32 = np.finfo(np.float32)


def choose_float_scales(largest: HostArray, format: str) -> tuple[HostArray, np.float32]:
    """The stored scales [N, groups], and the global scale."""
    code_type, _, scale_type, channels = FLOAT_FORMATS[format]
    top = FLOAT_CODES[code_type].largest
    if scale_type == "float8_e8m0fnu":
        return _powers_of_two(largest), np.float32(1)
    if scale_type == "float8_e4m3fn":
        factor = _step(largest.max(), top * FLOAT_CODES["e4m3"].largest)
        scales = round_to_codes(largest / np.float32(top) / factor, "e4m3")
        return scales.view(numpy_dtype(scale_type)), np.float32(factor)
    blocks = np.maximum.reduceat(largest, np.arange(0, len(largest), channels))
    return _step(blocks, top).repeat(channels, axis=0)[: len(largest)], np.float32(1)


def _step(largest: HostArray, top: float) -> HostArray:
    """What maps `largest` to `top`. It is never 0, and `top` times it never overflows."""
    steps = largest / np.float32(top)
    ceiling = np.nextafter(_FLOAT32.max / np.float32(top), np.float32(0))
    bounded: HostArray = np.clip(steps, _FLOAT32.smallest_subnormal, ceiling)
    return bounded


def _powers_of_two(largest: HostArray) -> HostArray:
    """E8M0 scales that put each group's largest magnitude from 3.5 to under 7.

    The OCP's rule puts it from 4 to under 8. But E2M1 ends at 6, so from 7 on, the next power of
    two clips nothing and loses less.
    """
    fractions, exponents = np.frexp(largest)  # largest = fraction * 2^exponent, fraction >= 0.5
    powers = np.where(largest == 0, -127, exponents - 3 + (fractions >= 7 / 8))
    biased = powers.clip(-127, 125) + 127  # 4 * 2^126 would overflow float32.
    scales: HostArray = biased.astype(np.uint8).view(numpy_dtype("float8_e8m0fnu"))
    return scales
