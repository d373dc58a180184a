"""Quantizing activations and the integer operations in NumPy, with the kernels' bits."""

from collections.abc import Sequence

import numpy as np

from mixgemm.arrays import HostArray, numpy_dtype

_LARGEST_CODE = np.float32(127)
_LARGEST_E4M3 = np.float32(448)
_E4M3 = numpy_dtype("float8_e4m3fn")


def quantize(x: HostArray, code_type: str, block_size: int | None) -> tuple[HostArray, HostArray]:
    """float32 [M, K] to codes [M, K] and float32 scales [M, blocks].

    A block of zeros, or one that is not finite, has zero codes; its scale tells which it is.
    """
    k, fp8 = x.shape[1], code_type == "e4m3"
    with np.errstate(all="ignore"):
        largest = np.maximum.reduceat(np.abs(x), np.arange(0, k, block_size or k), axis=1)
        scales = largest / (_LARGEST_E4M3 if fp8 else _LARGEST_CODE)
        divisors = _spread(scales if fp8 else largest, block_size, k)
        quotients = np.where(np.isfinite(divisors) & (divisors > 0), x / divisors, np.float32(0))
    if fp8:  # A subnormal scale is so coarse that a quotient can pass the largest code.
        return quotients.clip(-_LARGEST_E4M3, _LARGEST_E4M3).astype(_E4M3).view(np.uint8), scales
    return np.floor(_LARGEST_CODE * quotients + np.float32(0.5)).astype(np.int8), scales


def dequantize(codes: HostArray, scales: HostArray, block_size: int | None) -> HostArray:
    values = codes if codes.dtype == np.int8 else codes.view(_E4M3).astype(np.float32)
    with np.errstate(all="ignore"):
        return np.asarray(values * _spread(scales, block_size, codes.shape[1]))


def multiply(a: HostArray, b: HostArray) -> HostArray:
    """float64 holds every partial sum exactly, and unlike int32 it has a BLAS."""
    return np.asarray(a.astype(np.float64) @ b.astype(np.float64).T).astype(np.int32)


def normalize(
    sums: HostArray, widths: Sequence[int], shift: int, addends: Sequence[HostArray]
) -> tuple[HostArray, HostArray]:
    """int32 [M, N] to int8 codes [M, N] and float32 scales [M, segments]."""
    exact = sum(addends, sums.astype(np.int64) >> shift)
    values = np.clip(exact, -(2**31), 2**31 - 1).astype(np.float32)
    largest = np.maximum.reduceat(np.abs(values), np.cumsum([0, *widths[:-1]]), axis=1)
    factors = _LARGEST_CODE / (largest + np.float32(1e-9))
    scaled = values * np.repeat(factors, widths, axis=1)
    codes = np.trunc(scaled + np.copysign(0.5, scaled, dtype=np.float64))  # an exact sum
    return codes.astype(np.int8), largest / _LARGEST_CODE


def _spread(per_block: HostArray, block_size: int | None, k: int) -> HostArray:
    return per_block if block_size is None else np.repeat(per_block, block_size, axis=1)[:, :k]
