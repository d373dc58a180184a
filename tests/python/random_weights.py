"""Random weights in every format, and the values that they stand for."""

import math
from dataclasses import dataclass
from functools import partial

import ml_dtypes
import numpy as np

import mixgemm as mg

BF16, E4M3, E8M0 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e8m0fnu


@dataclass(frozen=True)
class Format:
    group_size: int | None
    scales: type | None = np.float16
    zeros: type | None = None
    offsets: type | None = None
    shuffled: bool = False


FORMATS = {
    "bare": Format(None, scales=None),
    "channel": Format(None, np.float32),
    "channel_zeros": Format(None, zeros=np.uint8),
    "g128": Format(128),
    "g256_bf16": Format(256, BF16),
    "g128_zeros": Format(128, zeros=np.uint8),
    "g32_bf16": Format(32, BF16),
    "g64_zeros": Format(64, zeros=np.uint8),
    "g16_fp32": Format(16, np.float32),
    "g32_offsets": Format(32, offsets=np.float16),
    "g48_float_zeros": Format(48, BF16, zeros=np.float32),
    "g64_everything": Format(64, np.float32, zeros=np.float16, offsets=np.float32),
    "act_order": Format(128, zeros=np.uint8, shuffled=True),
    "act_order_g32": Format(32, shuffled=True),
}
ONE_OF_EACH_MODE = ["channel", "g128", "g128_zeros", "g64_zeros", "g32_offsets"]


def random_codes(rng, n, k, bits=4, name="g128"):
    """from_codes' arguments for weights of about 1 / sqrt(K), or bare integers."""
    form, levels = FORMATS.get(name, name), 1 << bits
    group_size = form.group_size or k
    shape, step = (n, -(-k // group_size)), 3 / (levels * math.sqrt(k))
    arguments = {
        "codes": rng.integers(0, levels, (n, k), np.uint8),
        "scales": None,
        "bits": bits,
        "group_size": form.group_size,
    }
    if form.scales:
        signs = rng.choice([-step, step], shape)
        arguments["scales"] = (rng.uniform(0.5, 1.5, shape) * signs).astype(form.scales)
    if form.zeros:
        arguments["zeros"] = rng.uniform(0, levels, shape).astype(form.zeros)
    if form.offsets:
        centre = 0 if form.zeros else -levels / 2 * arguments["scales"].astype(np.float32)
        arguments["offsets"] = (centre + rng.normal(0, step, shape)).astype(form.offsets)
    if form.shuffled:
        arguments["group_index"] = rng.permutation(np.arange(k, dtype=np.int32) // group_size)
    return arguments


def random_float_codes(rng, n, k, code_type, group_size, scale_type, channels=1):
    """The same for float codes. That many neighbouring `channels` share their scales."""
    bits, typical = {"e2m1": (4, 3), "e4m3": (8, 100)}[code_type]
    codes = rng.integers(0, 1 << bits, (n, k), np.uint8)
    codes[codes & 127 == 127] = 0  # E4M3's NaN
    shape, step = (-(-n // channels), -(-k // (group_size or k))), 1 / (typical * math.sqrt(k))
    usual = 1 if channels > 1 else rng.choice([1, 0.7])
    global_scale = np.float32(step / 100 if scale_type is E4M3 else usual)
    scales = 2 ** rng.uniform(-1.5, 1.5, shape) * step / global_scale
    return {
        "codes": codes,
        "scales": scale_type and scales.astype(scale_type).repeat(channels, axis=0)[:n],
        "bits": bits,
        "group_size": group_size,
        "code_type": code_type,
        "global_scale": float(global_scale),
    }


def random_two_level_codes(rng, n, k, bits):
    """The same for the GGUF type of that many bits, Q2_K to Q6_K."""
    group_size, least, most = {2: (16, 0, 15), 3: (16, -32, 31), 6: (16, -128, 127)}.get(
        bits, (32, 0, 63)
    )
    shape, step = (n, -(-k // group_size)), 3 / (most * math.sqrt(k) * (1 << bits))
    supers = rng.uniform(0.5, 1.5, (2, n, -(-k // 256))) * step
    arguments = random_codes(rng, n, k, bits, Format(group_size, None)) | {
        "scales": rng.integers(least, most + 1, shape, np.int8 if least else np.uint8),
        "super_scales": supers[0].astype(np.float16),
    }
    if not least:
        arguments["offsets"] = rng.integers(0, most + 1, shape, np.uint8)
        arguments["super_offsets"] = (-supers[1] * (1 << bits - 1)).astype(np.float16)
    return arguments


# Makers of from_codes' arguments, called with (rng, n, k), beyond plain 4-bit and 8-bit integers.
OTHER_FORMATS = {
    "int2_g64_zeros": partial(random_codes, bits=2, name="g64_zeros"),
    "int3_g128": partial(random_codes, bits=3, name="g128"),
    "int3_act_order": partial(random_codes, bits=3, name="act_order"),
    "int5_g32_offsets": partial(random_codes, bits=5, name="g32_offsets"),
    "int6_channel": partial(random_codes, bits=6, name="channel"),
    **{f"q{bits}_k": partial(random_two_level_codes, bits=bits) for bits in range(2, 7)},
    **{
        name: partial(random_float_codes, code_type=c, group_size=g, scale_type=t, channels=rows)
        for name, (c, g, t, rows) in {
            "mxfp4": ("e2m1", 32, E8M0, 1),
            "nvfp4": ("e2m1", 16, E4M3, 1),
            "fp4_g48": ("e2m1", 48, np.float32, 1),
            "fp4_bare": ("e2m1", None, None, 1),
            "fp8": ("e4m3", None, BF16, 1),
            "fp8_block": ("e4m3", 128, np.float32, 128),
            "mxfp8": ("e4m3", 32, E8M0, 1),
        }.items()
    },
}


def random_codes_of(rng, n, k, format):
    """The same for a format of the catalog."""
    code, scales = format
    if code.name[0] == "e":
        return _random_float_codes_of(rng, n, k, format)
    if scales.name == "two_level":
        return random_two_level_codes(rng, n, k, code.bits)
    if scales.planes is None:
        name = (
            "channel"
            if scales.kind == "channel"
            else rng.choice(["g48_float_zeros", "g64_everything"])
        )
        return random_codes(rng, n, k, code.bits, name)
    group_size = int(rng.choice(scales.group_sizes or [scales.depth, 3 * scales.depth]))
    types = (dtype and np.dtype(dtype).type for dtype in scales.planes)
    arguments = random_codes(rng, n, k, code.bits, Format(group_size, *types))
    if scales.planes[0] == "bfloat16" and not scales.under_two:
        arguments["scales"][-1, -1] = 2
    return arguments


def _random_float_codes_of(rng, n, k, format):
    code, scales = format
    if scales.planes is None:
        return random_float_codes(rng, n, k, code.name, None, rng.choice([BF16, np.float32]))
    group_size = int(rng.choice(scales.group_sizes or [scales.depth, 3 * scales.depth]))
    dtype = np.float32 if scales.name == "block" else np.dtype(scales.planes[0]).type
    arguments = random_float_codes(rng, n, k, code.name, group_size, dtype)
    if scales.depth == 128:  # These take no global scale.
        arguments["global_scale"] = 1.0
    if scales.name == "block":  # Eight channels share a scale, counted from the start of each half.
        channels = np.arange(n)
        arguments["scales"] = arguments["scales"][channels - channels % (n - n // 2) % 8]
    return arguments


def float_code_values(codes, code_type):
    """From the bit fields, as the formats' specifications define them."""
    exponent_bits, mantissa_bits = int(code_type[1]), int(code_type[3])
    codes, bias = codes.astype(int), 2 ** (exponent_bits - 1) - 1
    exponent, mantissa = np.divmod(codes % 2 ** (exponent_bits + mantissa_bits), 2**mantissa_bits)
    size = ((exponent > 0) + mantissa / 2**mantissa_bits) * 2.0 ** (exponent.clip(1) - bias)
    return np.where(codes >> exponent_bits + mantissa_bits, -size, size).astype(np.float32)


def values_of(codes, scales, bits, group_size, zeros=None, offsets=None, group_index=None, **more):
    """The documented meaning of from_codes' arguments."""
    k = codes.shape[1]
    groups = np.arange(k) // (group_size or k) if group_index is None else group_index

    def spread(table, absent, columns=groups):
        return np.float32(absent) if table is None else table.astype(np.float32)[:, columns]

    if more.get("code_type", "int") != "int":
        factors = np.float32(more.get("global_scale", 1)).reshape(-1, 1)
        return float_code_values(codes, more["code_type"]) * spread(scales, 1) * factors
    zeros = spread(zeros, 2 ** (bits - 1) if offsets is None else 0)
    scales = spread(scales, 1) * spread(more.get("super_scales"), 1, np.arange(k) // 256)
    offsets = spread(offsets, 0) * spread(more.get("super_offsets"), 1, np.arange(k) // 256)
    return (codes.astype(np.float32) - zeros) * scales + offsets


def random_weight(rng, n, k, bits=4, name="g128", device="cpu"):
    arguments = random_codes(rng, n, k, bits, name)
    return mg.QuantizedWeight.from_codes(**arguments, device=device), values_of(**arguments)
