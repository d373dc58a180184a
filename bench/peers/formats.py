"""The peers' dense layers in FP8, FP4 and the rarer integer formats. Needs `files.load_extras`.

As in grid.py, a peer is a function (weight, token counts) -> (tensors, run), and `run(x, *tensors)`
returns x @ W.T. Quantizing x is part of `run`.
"""

import importlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from bench.harness.coded_weights import FP8, FP8_MAX, CodedWeight, pack_bits
from bench.harness.weights import DTYPE
from bench.peers.grid import Packed
from bench.peers.humming_weight import HummingWeight
from bench.peers.marlin_weight import MarlinWeight
from bench.peers.vllm_functions import input_block, quantize_fp8


def marlin(w: CodedWeight, _: Sequence[int]) -> Packed:
    packed = MarlinWeight(w)

    def run(x: Tensor, weight: Tensor, scales: Tensor, zeros: Tensor | None = None) -> Any:
        operands = x, None, weight, None, scales, None, packed.factor, zeros, packed.locks
        sizes = len(x), w.n, w.k
        return torch.ops._C.marlin_gemm(*operands, packed.type_id, *sizes, False, True, False)

    zeros = [] if packed.zeros is None else [packed.zeros]
    return (packed.weight, packed.scales, *zeros), run


def humming(w: CodedWeight, tokens: Sequence[int], pdl: bool = False) -> Packed:
    product = HummingWeight(w, tokens, pdl)
    return product.tensors, product


def humming_pdl(w: CodedWeight, tokens: Sequence[int]) -> Packed:
    """With programmatic dependent launch, which its Hopper heuristics leave off."""
    return humming(w, tokens, pdl=True)


def tinygemm(w: CodedWeight, _: Sequence[int]) -> Packed:
    """PyTorch's int4 kernel, which computes (code - 8) * scale + offset."""
    assert w.zeros is not None
    weight = torch._convert_weight_to_int4pack(w.codes[:, ::2] << 4 | w.codes[:, 1::2], 8)
    offsets = w.scales * (8.0 - w.zeros)
    scales_and_offsets = torch.stack([w.scales.t(), offsets.t()], -1).to(DTYPE).contiguous()

    def run(x: Tensor, weight: Tensor, scales_and_offsets: Tensor) -> Any:
        return torch._weight_int4pack_mm(x, weight, w.group, scales_and_offsets)

    return (weight, scales_and_offsets), run


def cutlass(w: CodedWeight, _: Sequence[int]) -> Packed:
    """vLLM's FP8 W8A8."""
    block = input_block(w.format.quantize_input)

    def run(x: Tensor, weight: Tensor, scales: Tensor) -> Any:
        codes, x_scales = quantize_fp8(x, block)
        out = x.new_empty(len(x), w.n)
        torch.ops._C.cutlass_scaled_mm(out, codes, weight.t(), x_scales, scales.t(), None)
        return out

    return (w.codes.view(FP8), w.scales), run


def cutlass_w4a8(w: CodedWeight, _: Sequence[int]) -> Packed:
    """vLLM's. It rounds the group scales to FP8, under a scale per channel, and each scaled weight
    again."""
    weight = torch.ops._C.cutlass_encode_and_reorder_int4b(pack_bits(w.codes ^ 8, 4).t())
    channel_scales = w.scales.amax(1, keepdim=True) / (FP8_MAX / 8)
    relative = (w.scales / channel_scales).t().contiguous().to(FP8)
    group_scales = torch.ops._C.cutlass_pack_scale_fp8(relative)

    def run(x: Tensor, weight: Tensor, group_scales: Tensor, channel_scales: Tensor) -> Any:
        codes, x_scales = quantize_fp8(x, 0)
        return torch.ops._C.cutlass_w4a8_mm(
            codes, weight, group_scales, w.group, channel_scales, x_scales, None, None
        )

    return (weight, group_scales, channel_scales), run


def scaled_mm(w: CodedWeight, _: Sequence[int]) -> Packed:
    """PyTorch's. With blocks it is cuBLASLt, which wants x's rows and K's scales in fours."""
    functional: Any = torch.nn.functional
    block, kinds = input_block(w.format.quantize_input), functional.ScalingType
    x_kind, w_kind = (
        (kinds.BlockWise1x128, kinds.BlockWise128x128) if block else (kinds.RowWise, kinds.RowWise)
    )
    multiple = 4 if block else 1

    def run(x: Tensor, weight: Tensor, scales: Tensor) -> Any:
        codes, x_scales = quantize_fp8(x, block, multiple)
        operands = codes, weight.t(), x_scales, x_kind, scales.t(), w_kind
        out = functional.scaled_mm(*operands, output_dtype=DTYPE, use_fast_accum=not block)
        return out[: len(x)]

    scales = functional.pad(w.scales, (0, -w.scales.shape[1] % multiple))
    return (w.codes.view(FP8), scales), run


def deep_gemm(w: CodedWeight, _: Sequence[int]) -> Packed:
    library = importlib.import_module("deep_gemm")
    library.set_pdl(True)  # as vLLM does

    def run(x: Tensor, weight: Tensor, scales: Tensor) -> Any:
        codes, x_scales = quantize_fp8(x, 128, 4)
        out = x.new_empty(len(x), w.n)
        library.fp8_gemm_nt((codes[: len(x)], x_scales[: len(x)]), (weight, scales), out)
        return out

    return (w.codes.view(FP8), w.scales), run
