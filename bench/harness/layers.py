"""The grid: the layers, numbers of tokens and formats on which speed is reported."""

from collections.abc import Collection
from typing import NamedTuple


class Shape(NamedTuple):
    n: int
    k: int

    @classmethod
    def parse(cls, name: str) -> "Shape":
        return cls(*map(int, name.split("x")))


class Format(NamedTuple):
    bits: int
    group_size: int | None
    quantize_input: str | None = None


LAYERS = {
    "qwen1.5b.qkv": Shape(2048, 1536),
    "qwen1.5b.o": Shape(1536, 1536),
    "qwen1.5b.gate_up": Shape(17920, 1536),
    "qwen1.5b.down": Shape(1536, 8960),
    "llama8b.qkv": Shape(6144, 4096),
    "llama8b.o": Shape(4096, 4096),
    "llama8b.gate_up": Shape(28672, 4096),
    "llama8b.down": Shape(4096, 14336),
    "llama70b.down": Shape(8192, 28672),
}
QWEN_LAYERS = tuple(name for name in LAYERS if name.startswith("qwen"))
TOKENS = (1, 8, 16, 32, 64, 128, 256, 1024, 4096)
FORMATS = {
    "w4a16": Format(4, 128),
    "w8a16": Format(8, None),
    "w8a8": Format(8, None, "int8_row"),
    "w4a8": Format(4, 128, "int8_row"),
}
FLOAT_FORMATS = ("w4a16", "w8a16")
INTEGER_FORMATS = ("w8a8", "w4a8")

# mixgemm's contenders on the grid, each with its formats and its most tokens.
VARIANTS: dict[str, tuple[Collection[str], int]] = {
    "mixgemm": (FORMATS, 4096),
    "mixgemm_fp16": (FLOAT_FORMATS, 16),
    "mixgemm_zeros": (FLOAT_FORMATS, 16),
    "mixgemm_fp16_scales": (["w4a16"], 4096),
    "mixgemm_fp16_scales_zeros": (["w4a16"], 4096),
    "mixgemm_act_order": (["w4a16"], 4096),
    "mixgemm_float32": (["w4a16"], 4096),
    "mixgemm_invariant": (["w4a16"], 4096),
    "mixgemm_unsplit": (["w8a16"], 16),
    "mixgemm_sm80": (FLOAT_FORMATS, 4096),
    "mixgemm_block128": (INTEGER_FORMATS, 4096),
    "mixgemm_float": (INTEGER_FORMATS, 1),
    "mixgemm_dp4a": (INTEGER_FORMATS, 16),
    "mixgemm_decode": (INTEGER_FORMATS, 64),
    "mixgemm_mma": (INTEGER_FORMATS, 256),
    "mixgemm_wgmma": (INTEGER_FORMATS, 256),
}

# The smaller measurements take a wide, a narrow and a square layer, or two from each model.
SMOOTHNESS_LAYERS = ("qwen1.5b.gate_up", "qwen1.5b.down", "llama8b.o")
SCALES_LAYERS = ("qwen1.5b.qkv", "qwen1.5b.gate_up", "llama8b.o", "llama8b.down")


def takes_part(variant: str, format: str, m: int) -> bool:
    formats, most_tokens = VARIANTS[variant]
    return format in formats and m <= most_tokens
