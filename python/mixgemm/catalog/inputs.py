"""The activation types that a kernel can be compiled for, from csrc/format/input.cuh."""

from typing import NamedTuple

MAX_EXACT_DEPTH = 1 << 17  # int8 products of this many columns fit int32


class Input(NamedTuple):
    name: str
    cxx: str
    quantized: bool = False
    drains: bool = False  # the accumulators are scaled after every chunk, whatever the weight
    fused: bool = False  # the kernel quantizes its own input
    fp8: bool = False


def _int8(name: str, scaling: str, long_rows: bool, fused: bool) -> Input:
    return Input(
        name=name + "_fused" * fused,
        cxx=f"Int8Input<Quantization::{scaling}, {str(long_rows).lower()}, {str(fused).lower()}>",
        quantized=True,
        drains=long_rows or scaling == "kBlock",
        fused=fused,
    )


def _fp8(name: str, scaling: str, fused: bool) -> Input:
    cxx = f"E4m3Input<Quantization::{scaling}, {str(fused).lower()}>"
    return Input(name + "_fused" * fused, cxx, quantized=True, drains=True, fused=fused, fp8=True)


INPUTS = {
    input.name: input
    for input in (
        Input("fp16", "FloatInput<Half>"),
        Input("bf16", "FloatInput<Bfloat16>"),
        *(_int8("int8_row", "kRow", False, fused) for fused in (False, True)),
        *(_int8("int8_block128", "kBlock", False, fused) for fused in (False, True)),
        _int8("int8_long_row", "kRow", True, False),
        *(_fp8("fp8_row", "kRow", fused) for fused in (False, True)),
        *(_fp8("fp8_block128", "kBlock", fused) for fused in (False, True)),
    )
}
