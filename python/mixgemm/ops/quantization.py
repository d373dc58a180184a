"""Round-to-nearest weight quantization. The host chooses the scales on every backend."""

import numpy as np

from mixgemm.arrays import CPU, FLOAT_TYPES, Array, HostArray, framework_of, numpy_dtype, view_of
from mixgemm.arrays.adoption import adopt
from mixgemm.cpu.encoding import CpuEncoder
from mixgemm.gpu.encoding import GpuEncoder
from mixgemm.ops.float_scales import choose_float_scales
from mixgemm.weights.plain import PlainWeight, check_matrix
from mixgemm.weights.schemes import DEFAULT_BITS, DEFAULT_GROUP_SIZE, check_scheme
from mixgemm.weights.weight import QuantizedWeight, pack_weight, place_of

# How much float16's subnormal scales may add to the squared rounding error.
_TOLERATED_ERROR_GROWTH = 1.01


def quantize(
    w: Array,
    *,
    bits: int = DEFAULT_BITS,
    group_size: int | None = DEFAULT_GROUP_SIZE,
    symmetric: bool = True,
    format: str | None = None,
    device: object = "auto",
) -> QuantizedWeight:
    """Quantizes a float [N, K] weight in groups along K, or per channel if `group_size` is None.

    A symmetric scale is the value of largest magnitude over `-2**(bits-1)`. An asymmetric one
    spans the group's minimum to its maximum, 0 included, with an integer zero point.

    A `format` gives float codes instead, and fixes the bits and groups: "mxfp4", "nvfp4", "fp8"
    (per channel) or "fp8_block" (128 x 128).
    """
    scheme = check_scheme(bits, group_size, symmetric, format)
    bits, group_size = scheme.bits, scheme.group_size
    place = place_of(w, "w", device)
    w = adopt(w, "w")
    _, k = check_matrix(w, "w", FLOAT_TYPES)
    span = min(group_size or k, k)
    encoder = CpuEncoder(w, span) if place == CPU else GpuEncoder(w, span, place)
    lows, highs = encoder.ranges()
    _reject_non_finite(lows, highs)
    if format is None:
        scales, zeros = choose_scales(lows, highs, bits, symmetric, view_of(w).dtype)
        plain = PlainWeight(encoder.encode(scales, zeros, bits), scales, bits, group_size, zeros)
    else:
        scales, factor = choose_float_scales(np.maximum(np.abs(lows), np.abs(highs)), format)
        codes = encoder.encode_floats(scales.astype(np.float32) * factor, scheme.code_type)
        factors = np.full((len(scales), 1), factor)
        plain = PlainWeight(
            codes, scales, bits, group_size, code_type=scheme.code_type, global_scale=factors
        )
    return pack_weight(plain, place, framework_of(w))


def choose_scales(
    lows: HostArray, highs: HostArray, bits: int, symmetric: bool, weight_dtype: str
) -> tuple[HostArray, HostArray | None]:
    """The stored scales and zero points of groups whose float32 ranges, with 0, are given."""
    if symmetric:
        extremes = np.where(highs > -lows, -highs, np.abs(lows))
        return _narrow(extremes / (1 << (bits - 1)), weight_dtype), None
    largest_code = (1 << bits) - 1
    with np.errstate(over="ignore"):
        exact = np.abs(highs - lows) / largest_code
    if (overflowed := np.isinf(exact)).any():
        exact[overflowed] = highs[overflowed] / largest_code - lows[overflowed] / largest_code
    scales = _narrow(exact, weight_dtype)
    stored = scales.astype(np.float32)
    zeros = np.divide(-lows, stored, out=np.zeros_like(lows), where=stored != 0)
    return scales, np.rint(zeros).clip(0, largest_code).astype(np.uint8)


def _narrow(scales: HostArray, weight_dtype: str) -> HostArray:
    if weight_dtype == "bfloat16":
        return scales.astype(numpy_dtype("bfloat16"))
    sizes, half = np.abs(scales), np.finfo(np.float16)
    if sizes.max() > float(half.max):
        return scales
    subnormal = (sizes < float(half.smallest_normal)) & (sizes > 0)
    if not subnormal.any():
        return scales.astype(np.float16)
    # Subnormal scales are coarse, so they round away from zero, which clips no value.
    unit, widened = float(half.smallest_subnormal), scales.copy()
    widened[subnormal] = np.copysign(np.ceil(sizes[subnormal] / unit) * unit, scales[subnormal])
    # A group's squared error grows as its scale squared. Each channel must keep its accuracy,
    # unless the weights are float16, which are themselves no finer than such a scale.
    axis = None if weight_dtype == "float16" else 1
    before, after = (np.square(s, dtype=np.float64).sum(axis) for s in (scales, widened))
    harmless = np.all(after <= _TOLERATED_ERROR_GROWTH * before)
    return widened.astype(np.float16) if harmless else scales


def _reject_non_finite(lows: HostArray, highs: HostArray) -> None:
    finite = np.isfinite(lows) & np.isfinite(highs)
    if not finite.all():
        row = np.argwhere(~finite)[0, 0]
        raise ValueError(f"w holds NaN or infinity in row {row}; it must be finite in float32")
