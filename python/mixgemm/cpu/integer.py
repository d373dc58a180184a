"""The integer operations in NumPy: the CPU backend, which gives the kernels' bits."""

from collections.abc import Sequence

import numpy as np

from mixgemm.arrays import HostArray

_LARGEST_CODE = np.float32(127)


def quantize(x: HostArray, block_size: int | None) -> tuple[HostArray, HostArray]:
    """float32 [M, K] to int8 codes [M, K] and float32 scales [M, blocks].

    A block of zeros, or one that is not finite, has zero codes; its scale tells which it is.
    """
    k = x.shape[1]
    with np.errstate(all="ignore"):
        largest = np.maximum.reduceat(np.abs(x), np.arange(0, k, block_size or k), axis=1)
        divisors = _spread(largest, block_size, k)
        codes = np.floor(_LARGEST_CODE * (x / divisors) + np.float32(0.5))
        usable = np.isfinite(divisors) & (divisors > 0)
        return np.where(usable, codes, 0).astype(np.int8), largest / _LARGEST_CODE


def dequantize(codes: HostArray, scales: HostArray, block_size: int | None) -> HostArray:
    with np.errstate(all="ignore"):
        return np.asarray(codes * _spread(scales, block_size, codes.shape[1]))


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
