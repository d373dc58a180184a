"""The weight formats of `formats` and `experts`. A name that ends in "_a8" has FP8 activations."""

from typing import NamedTuple


class WeightFormat(NamedTuple):
    code_type: str  # "int", "e2m1" or "e4m3"
    bits: int
    group_size: int | None  # None for one scale per channel
    scale_type: str = "bfloat16"  # E4M3 scales come with one float32 factor for the matrix
    block_channels: int = 1  # that share a scale
    zero_points: bool = False
    quantize_input: str | None = None


_INT4 = WeightFormat("int", 4, 128)
_FP8 = WeightFormat("e4m3", 8, None)
_FP8_BLOCK = WeightFormat("e4m3", 8, 128, "float32", block_channels=128)
_MXFP4 = WeightFormat("e2m1", 4, 32, "float8_e8m0fnu")

WEIGHT_FORMATS = {
    "int4": _INT4,
    "int8": WeightFormat("int", 8, None),
    **{f"int{bits}": _INT4._replace(bits=bits) for bits in (2, 3, 5, 6)},
    "int4_g32_zeros": _INT4._replace(group_size=32, zero_points=True),
    "fp8": _FP8,
    "fp8_block": _FP8_BLOCK,
    "mxfp4": _MXFP4,
    "nvfp4": WeightFormat("e2m1", 4, 16, "float8_e4m3fn"),
    "fp8_a8": _FP8._replace(quantize_input="fp8_row"),
    "fp8_block_a8": _FP8_BLOCK._replace(quantize_input="fp8_block128"),
    "int4_a8": _INT4._replace(quantize_input="fp8_row"),
    "mxfp4_a8": _MXFP4._replace(quantize_input="fp8_row"),
}

# No peer runs these, so each is timed beside the plain format of its size.
GGUF_BASELINES = {
    **dict.fromkeys(("Q4_0", "Q4_1", "Q4_K"), "int4"),
    **dict.fromkeys(("Q5_K", "Q6_K", "Q8_0"), "int8"),
}
UNUSUAL_BASELINES = dict.fromkeys(
    ("int4_g16", "int4_g48", "int4_float32", "int4_float32_offsets", "int4_float_zeros"), "int4"
)
BASELINES = GGUF_BASELINES | UNUSUAL_BASELINES

DENSE_FORMATS = (*WEIGHT_FORMATS, *BASELINES)
DENSE_LAYERS = ("qwen1.5b.qkv", "qwen1.5b.down", "llama8b.o", "llama8b.gate_up")
DENSE_TOKENS = (1, 16, 64, 256, 4096)
