"""The peers on the grid. Needs PyTorch, a Hopper GPU and `files.install`.

A peer is a function (weight, token counts) -> (tensors, run). `tensors` are its packed weights, and
`run(x, *tensors)` returns x @ W.T.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any

import torch

from bench.harness.weights import DEVICE, DTYPE, RandomWeight

Packed = tuple[tuple[torch.Tensor, ...], Callable[..., Any]]
Peer = Callable[[RandomWeight, Sequence[int]], Packed]


def cublas(w: RandomWeight, _: Sequence[int]) -> Packed:
    """The unquantized layer."""
    return (w.dense().to(DTYPE),), torch.nn.functional.linear


def _vllm_type(bits: int) -> int:
    """vLLM's identifier of an unsigned integer type biased by half its range."""
    return bits << 8 | (1 << bits - 1) << 17 | 1 << 50


def _quantize_rows(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    codes = torch.empty_like(x, dtype=torch.int8)
    scales = x.new_empty(len(x), 1, dtype=torch.float32)
    torch.ops._C.dynamic_scaled_int8_quant(codes, x, scales, None)
    return codes, scales


def marlin(w: RandomWeight, _: Sequence[int]) -> Packed:
    n, k, kind, integer = w.n, w.k, _vllm_type(w.bits), w.quantize_input is not None
    words = w.packed_along_k().t().contiguous()
    weight = torch.ops._C.gptq_marlin_repack(words, k, n, w.bits, integer)
    if w.group_size and not integer:
        scales = w.scales.view(-1, 8, 8).transpose(1, 2)
    else:
        scales = w.scales.view(-1, 4, 4, 2).transpose(1, 2)
    if integer:  # it takes group scales as integers up to 4096, times one factor
        factor = scales.max().float() / 4096
        scales = (scales / factor).round().to(torch.int16).view(DTYPE)
    sms = torch.cuda.get_device_properties(0).multi_processor_count
    locks = torch.zeros(4 * sms, dtype=torch.int32, device=DEVICE)

    def run(x: torch.Tensor, weight: torch.Tensor, scales: torch.Tensor) -> Any:
        row_scales = None
        if integer:
            x, row_scales = _quantize_rows(x)
            row_scales = row_scales * factor
        operands = x, None, weight, None, scales, row_scales, None, None
        return torch.ops._C.marlin_gemm(*operands, locks, kind, len(x), n, k, False, True, False)

    return (weight, scales.reshape(-1, n).contiguous()), run


def machete(w: RandomWeight, _: Sequence[int]) -> Packed:
    kind, group = _vllm_type(w.bits), w.group_size or -1
    weight = torch.ops._C.machete_prepack_B(w.packed_along_k().t(), DTYPE, kind, DTYPE)

    def run(x: torch.Tensor, weight: torch.Tensor, scales: torch.Tensor) -> Any:
        return torch.ops._C.machete_mm(x, weight, kind, None, scales, None, group, None, None, None)

    return (weight, w.scales), run


def tinygemm(w: RandomWeight, _: Sequence[int]) -> Packed:
    weight = torch._convert_weight_to_int4pack(w.codes[:, ::2] << 4 | w.codes[:, 1::2], 8)
    scales_and_zeros = torch.stack([w.scales, torch.zeros_like(w.scales)], -1)

    def run(x: torch.Tensor, weight: torch.Tensor, scales_and_zeros: torch.Tensor) -> Any:
        return torch._weight_int4pack_mm(x, weight, w.group, scales_and_zeros)

    return (weight, scales_and_zeros), run


def cutlass_int8(w: RandomWeight, _: Sequence[int]) -> Packed:
    """vLLM's W8A8: per-token quantization, then CUTLASS."""

    def run(x: torch.Tensor, weight: torch.Tensor, scales: torch.Tensor) -> Any:
        codes, row_scales = _quantize_rows(x)
        out = x.new_empty(len(x), len(weight))
        torch.ops._C.cutlass_scaled_mm(out, codes, weight.t(), row_scales, scales, None)
        return out

    return ((w.codes.to(torch.int16) - 128).to(torch.int8), w.scales.float()), run


def humming(w: RandomWeight, tokens: Sequence[int], **overrides: bool) -> Packed:
    from humming.forward import humming_forward
    from humming.layer import HummingLayer
    from humming.tune import get_heuristics_config

    layer = HummingLayer(
        shape_n=w.n,
        shape_k=w.k,
        weight_config={"dtype": f"int{w.bits}", "group_size": w.group_size or 0},
        input_config={"dtype": "int8"} if w.quantize_input else None,
        torch_dtype=DTYPE,
    ).cuda()
    layer.load_from_tensors(
        {"weight": w.packed_along_k(), "weight_scale": w.scales.t().contiguous()}
    )
    layer.transform()
    config = layer.humming_config
    # Its own choice for each number of tokens; the ranges that are not timed stay uncompiled.
    tuning = json.dumps(
        [
            (low, high, choice | overrides)
            for low, high, choice in get_heuristics_config(config)
            if any(low < m <= high for m in tokens)
        ]
    )
    extra = {name: getattr(layer, name, None) for name in ("zero_point", "weight_scale_2", "locks")}

    def run(x: torch.Tensor, weight: torch.Tensor, scales: torch.Tensor) -> Any:
        return humming_forward(config, x, weight, scales, tuning_config=tuning, **extra)

    return (layer.weight.data, layer.weight_scale.data), run


def humming_pdl(w: RandomWeight, tokens: Sequence[int]) -> Packed:
    """With programmatic dependent launch, which its Hopper heuristics leave off."""
    return humming(w, tokens, use_pdl=True)
