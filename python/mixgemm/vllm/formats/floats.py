"""FP8 and FP4 weights. Each function takes vLLM's method or scheme for its format."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mixgemm.checkpoints.bit_streams import PackedCodes
from mixgemm.vllm.formats.format import (
    Format,
    Shape,
    Tensors,
    Unsupported,
    check_input,
    per_channel,
)
from mixgemm.weights.weight import QuantizedWeight

_BLOCK = 128


def fp8(method: Any) -> Format:
    settings = method.quant_config
    check_input(is_static=settings.activation_scheme == "static")
    if getattr(method, "weight_scale_refine", None):
        raise Unsupported("shards that cut FP8 blocks are not supported")
    block = settings.weight_block_size
    return _fp8("weight_scale_inv" if block else "weight_scale", block, quantizes_input=True)


def w8a8_fp8(scheme: Any) -> Format:
    check_input(is_static=scheme.is_static_input_scheme)
    return _fp8("weight_scale", scheme.weight_block_size, quantizes_input=True)


def w8a8_fp8_experts(method: Any) -> Format:
    check_input(is_static=method.static_input_scales)
    return _fp8("weight_scale", method.weight_block_size, quantizes_input=True)


def w8a16_fp8(scheme: Any) -> Format:
    return _fp8("weight_scale", scheme.weight_block_size, quantizes_input=False)


def _fp8(scale_name: str, block: Sequence[int] | None, *, quantizes_input: bool) -> Format:
    if block and tuple(block) != (_BLOCK, _BLOCK):
        raise Unsupported(f"FP8 blocks of {block} are not supported")

    def read(tensors: Tensors, shape: Shape) -> QuantizedWeight:
        codes, scales = tensors["weight"].view(torch.uint8), tensors[scale_name]
        if block:
            scales = scales.float().repeat_interleave(_BLOCK, 0)[: len(codes)]
        return QuantizedWeight.from_codes(
            codes,
            per_channel(scales, shape),
            bits=8,
            group_size=_BLOCK if block else None,
            code_type="e4m3",
        )

    quantize_input = "fp8_block128" if block else "fp8_row"
    return Format("weight", (scale_name,), read, quantize_input if quantizes_input else None)


# The FP4 formats keep 16-bit activations, as they do in vLLM on any GPU before Blackwell.


def mxfp4(scheme: Any) -> Format:
    def read(tensors: Tensors, shape: Shape) -> QuantizedWeight:
        scales = tensors["weight_scale"].view(torch.float8_e8m0fnu)
        return _fp4(tensors["weight_packed"], scales, 32, shape)

    return Format("weight_packed", ("weight_scale",), read)


def nvfp4(scheme: Any) -> Format:
    """compressed-tensors divides by its global scale, which each merged projection keeps."""

    def read(tensors: Tensors, shape: Shape) -> QuantizedWeight:
        factors = per_channel(1 / tensors["weight_global_scale"], shape)[:, 0]
        return _fp4(tensors["weight_packed"], tensors["weight_scale"], 16, shape, factors)

    others = "weight_scale", "weight_global_scale", "input_global_scale"
    return Format("weight_packed", others, read)


def _fp4(
    pairs: Tensor, scales: Tensor, group_size: int, shape: Shape, factors: Tensor | float = 1.0
) -> QuantizedWeight:
    codes = PackedCodes(pairs, "rows", 4, shape.matrix).unpack()
    return QuantizedWeight.from_codes(
        codes, scales, bits=4, group_size=group_size, code_type="e2m1", global_scale=factors
    )
