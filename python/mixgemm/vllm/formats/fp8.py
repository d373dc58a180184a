"""FP8 weights. Each public function but `fp8` takes vLLM's method or scheme for its format."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from mixgemm.vllm import internals
from mixgemm.vllm.formats.format import Codes, Format, Shape, Tensors, Unsupported, per_channel

BLOCK = 128


def native(method: Any) -> Format:
    if getattr(method, "weight_scale_refine", None):
        raise Unsupported("shards that cut FP8 blocks are not supported")
    block = method.quant_config.weight_block_size
    inputs = method.quant_config.activation_scheme
    return fp8(inputs, block, "weight_scale_inv" if block else "weight_scale")


def w8a8(scheme: Any) -> Format:
    return fp8("static" if scheme.is_static_input_scheme else "dynamic", scheme.weight_block_size)


def w8a8_experts(method: Any) -> Format:
    return fp8("static" if method.static_input_scales else "dynamic", method.weight_block_size)


def w8a16(scheme: Any) -> Format:
    return fp8(None, scheme.weight_block_size)


def fp8(
    inputs: Literal["static", "dynamic"] | None,
    block: Sequence[int] | None = None,
    scale_name: str = "weight_scale",
) -> Format:
    """`inputs` is the kind of the activations' FP8 scales, or None if they stay 16-bit."""
    if block and tuple(block) != (BLOCK, BLOCK):
        raise Unsupported(f"FP8 blocks of {block} are not supported")
    is_static = inputs == "static" and internals.rounds_inputs_to_fp8()

    def read(tensors: Tensors, shape: Shape) -> Codes:
        scales = (_per_block if block else per_channel)(tensors[scale_name], shape)
        return {
            "codes": tensors["weight"].view(torch.uint8),
            "scales": scales * _input_scale(tensors) if is_static else scales,
            "bits": 8,
            "group_size": BLOCK if block else None,
            "code_type": "e4m3",
        }

    if inputs == "dynamic":
        return Format("weight", (scale_name,), read, "fp8_block128" if block else "fp8_row")
    others = scale_name, "input_scale"
    return Format("weight", others, read, input_scale=_input_scale if is_static else None)


def _input_scale(tensors: Tensors) -> Tensor:
    """Merged projections share their input, so vLLM takes the largest of their scales."""
    return tensors["input_scale"].data.max()


def _per_block(scales: Tensor, shape: Shape) -> Tensor:
    """ModelOpt's scales have two more axes, of one element each."""
    if any(width % BLOCK for width in shape.widths[:-1]):
        raise Unsupported("merged projections that cut FP8 blocks are not supported")
    return scales.float().flatten(1).repeat_interleave(BLOCK, 0)[: sum(shape.widths)]
