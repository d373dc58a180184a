"""The peers' mixture-of-experts layers. Needs `files.load_extras`.

A peer is a function (layer, token counts) -> run. `run(x, ids, weights)` takes bfloat16 x, and
int32 ids and float32 weights [M, top k]. It does the whole layer: sorting, both products, the gate
and the weighted sum. Each is put together from the peer's kernels as vLLM 0.30 does it, except that
Humming runs its own gate.
"""

import functools
import importlib
import json
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from bench.harness.coded_weights import FP8, CodedWeight, pack_bits
from bench.harness.mixture import Mixture
from bench.harness.weights import DTYPE
from bench.peers import files
from bench.peers.humming_weight import HummingWeight
from bench.peers.marlin_weight import MarlinWeight
from bench.peers.vllm_functions import quantize_fp8, round_up, vllm

Run = Callable[[Tensor, Tensor, Tensor], Any]


def _gate(gate_up: Tensor) -> Tensor:
    middle = gate_up.new_empty(len(gate_up), gate_up.shape[1] // 2)
    torch.ops._C.silu_and_mul(middle, gate_up)
    return middle


def _sum_choices(products: Tensor, x: Tensor) -> Tensor:
    y = torch.empty_like(x)
    torch.ops._moe_C.moe_sum(products.view(len(x), -1, x.shape[1]), y)
    return y


def _sorted_by_expert(
    layer: Mixture, tokens: Sequence[int], products: Callable[[Tensor, Tensor], Any]
) -> Run:
    """A layer around `products(rows, offsets)`, whose rows are x's, copied in expert order."""
    count, top_k, device = layer.experts, layer.top_k, layer.down.codes.device
    numbers = torch.arange(max(tokens) * top_k, dtype=torch.int32, device=device).view(-1, top_k)

    def run(x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        rows, y = x.new_empty(ids.numel(), layer.hidden), torch.empty_like(x)
        places, offsets = torch.empty_like(ids), ids.new_empty(count + 1, dtype=torch.int64)
        outputs = rows, offsets, places, ids.new_empty(ids.numel())
        torch.ops._moe_C.moe_permute(x, ids, numbers[: len(x)], None, count, count, top_k, *outputs)
        torch.ops._moe_C.moe_unpermute(products(rows, offsets), weights, places, offsets, top_k, y)
        return y

    return run


def grouped_mm(layer: Mixture, tokens: Sequence[int]) -> Run:
    """The unquantized layer."""
    gate_up, down = (
        torch.stack([w.dense(expert).to(DTYPE) for expert in range(layer.experts)]).mT
        for w in (layer.gate_up, layer.down)
    )

    def products(rows: Tensor, offsets: Tensor) -> Tensor:
        ends = offsets[1:].int()
        return torch._grouped_mm(_gate(torch._grouped_mm(rows, gate_up, ends)), down, ends)

    return _sorted_by_expert(layer, tokens, products)


def marlin(layer: Mixture, _: Sequence[int]) -> Run:
    """Padded as in vLLM. Padding x and cutting y are not timed."""
    hidden = round_up(layer.hidden, 256 if layer.format.code_type == "e2m1" else 128)
    intermediate = round_up(layer.intermediate, 128)
    gate_up = MarlinWeight(layer.gate_up.padded(2 * intermediate, hidden, parts=2))
    down = MarlinWeight(layer.down.padded(hidden, intermediate))

    @functools.cache
    def pad(x: Tensor) -> Tensor:
        return torch.nn.functional.pad(x, (0, hidden - layer.hidden))

    def run(x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        per_expert = ids.numel() / layer.experts
        height = next((size for size in (8, 16, 32, 48) if per_expert / size < 0.9), 64)
        order, x = vllm().moe_align_block_size(ids, height, layer.experts), pad(x)

        def product(x: Tensor, w: MarlinWeight, n: int, top_k: int) -> Any:
            out = x.new_empty(ids.numel(), n)
            operands = x, out, w.weight, None, w.scales, None, None, None, w.locks
            routing = *order, weights, height, top_k, w is down
            options = False, True, False, -1, -1, -1  # float32 sums without atomics; its own tile
            return torch.ops._moe_C.moe_wna16_marlin_gemm(
                *operands, *routing, w.type_id, len(x), n, x.shape[1], *options
            )

        middle = _gate(product(x, gate_up, 2 * intermediate, layer.top_k))
        return _sum_choices(product(middle, down, hidden, 1), x)[:, : layer.hidden]

    return run


def _humming_weights(
    layer: Mixture, tokens: Sequence[int], pdl: bool, gemm_type: str
) -> list[HummingWeight]:
    rows = [m * layer.top_k for m in tokens]
    return [HummingWeight(w, rows, pdl, gemm_type) for w in (layer.gate_up, layer.down)]


def humming(layer: Mixture, tokens: Sequence[int], pdl: bool = False) -> Run:
    """The products gather and scatter their rows, and share one sort if their tiles are as tall."""
    gate_up, down = _humming_weights(layer, tokens, pdl, "indexed")
    names = "sorted_ids", "expert_ids", "num_tokens_padded"

    def run(x: Tensor, ids: Tensor, weights: Tensor) -> Any:
        heights = [w.tiles[ids.numel()]["block_shape"][0] for w in (gate_up, down)]
        orders = {h: vllm().moe_align_block_size(ids, h, layer.experts) for h in set(heights)}
        common: dict[str, Any] = {"valid_shape_m": ids.numel()}
        first, second = (dict(zip(names, orders[h], strict=False)) | common for h in heights)
        products = down(gate_up(x, top_k=layer.top_k, **first), gated=True, **second)
        return vllm().moe_fused_mul_sum(products.view(*ids.shape, -1), weights, topk_ids=ids)

    return run


def humming_pdl(layer: Mixture, tokens: Sequence[int]) -> Run:
    return humming(layer, tokens, pdl=True)


def humming_grouped(layer: Mixture, tokens: Sequence[int]) -> Run:
    """With PDL, and with rows copied into expert order, so that TMA can load them."""
    gate_up, down = _humming_weights(layer, tokens, True, "grouped_contiguous")

    def products(rows: Tensor, offsets: Tensor) -> Any:
        return down(gate_up(rows, expert_layout=offsets), gated=True, expert_layout=offsets)

    return _sorted_by_expert(layer, tokens, products)


def triton(layer: Mixture, _: Sequence[int], tiles: dict[int, Any] | None = None) -> Run:
    """vLLM's fused_moe, its first choice for FP8 blocks on one Hopper GPU.

    vLLM has no tiles tuned on an H100 for these layers. `tiles` are others, by number of tokens.
    """
    gate_up, down, block_shape = layer.gate_up, layer.down, [128, 128]

    def tile_for(m: int) -> Any:
        sizes = layer.experts, layer.intermediate, layer.hidden, layer.top_k
        default = vllm().get_default_config(m, *sizes, "fp8_w8a8", block_shape)
        return tiles[min(tiles, key=lambda tuned: abs(tuned - m))] if tiles else default

    def run(x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        m, tile = len(x), tile_for(len(x))
        order = vllm()._prepare_expert_assignment(ids, tile, m, layer.top_k, layer.experts, None)

        def product(codes: Tensor, scales: Tensor, w: CodedWeight, top_k: int) -> Tensor:
            out = x.new_empty(m, layer.top_k, w.n)
            operands = codes, w.codes.view(FP8), out, scales, w.scales
            routing = weights, *order, w is down, top_k
            fp8_only = True, False, False, False, False  # of the kinds of quantization
            vllm().invoke_fused_moe_triton_kernel(
                *operands, *routing, tile, vllm().tl.bfloat16, *fp8_only, block_shape
            )
            return out.flatten(0, 1)

        both = product(*quantize_fp8(x, 128, column_major=False), gate_up, layer.top_k)
        codes = x.new_empty(len(both), down.k, dtype=FP8)
        scales = x.new_empty(len(both), down.k // 128, dtype=torch.float32)
        torch.ops._C.silu_and_mul_per_block_quant(codes, both, scales, 128, None, False)
        return _sum_choices(product(codes, scales, down, 1), x)

    return run


def triton_h200_tiles(layer: Mixture, tokens: Sequence[int]) -> Run:
    """The same with the tiles that vLLM tuned on an H200."""
    name = (
        f"E={layer.experts},N={layer.intermediate},device_name=NVIDIA_H200,"
        "dtype=fp8_w8a8,block_shape=[128,128].json"
    )
    tiles = json.loads((files.EXTRAS / "layers/fused_moe/configs" / name).read_text())
    return triton(layer, tokens, {int(m): tile for m, tile in tiles.items() if m.isdigit()})


def deep_gemm(layer: Mixture, _: Sequence[int]) -> Run:
    """Each expert's rows are padded to a multiple of 128, so vLLM skips it on fewer tokens."""
    library = importlib.import_module("deep_gemm")
    library.set_pdl(True)

    def run(x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        codes, scales = quantize_fp8(x, 128, column_major=False)
        *rows, owners, places, _ = vllm().deepgemm_moe_permute(
            codes, scales, ids, layer.experts, None, None
        )

        def product(rows: Sequence[Tensor], w: CodedWeight) -> Tensor:
            out, weight = x.new_empty(len(owners), w.n), (w.codes.view(FP8), w.scales)
            library.m_grouped_fp8_gemm_nt_contiguous(tuple(rows), weight, out, owners)
            return out

        middle = vllm().silu_mul_per_token_group_quant_fp8_colmajor(product(rows, layer.gate_up))
        y, products = torch.empty_like(x), product(middle, layer.down)
        vllm().deepgemm_unpermute_and_reduce(products, ids, weights, places, None, y)
        return y

    return run


def triton_kernels(layer: Mixture, _: Sequence[int]) -> Run:
    """OpenAI's, for gpt-oss.

    Its gate is fused into the first product, takes gate and up channels in turn, and computes
    silu(gate) * (up + 1). So up gets a bias of -1.
    """
    ogs = importlib.import_module("triton_kernels.matmul_ogs")
    swiglu = importlib.import_module("triton_kernels.swiglu").swiglu_fn

    def prepare(w: CodedWeight, channels: Any) -> tuple[Any, Any]:
        codes = pack_bits(w.codes[:, channels], 4).view(torch.uint8)
        exponents = w.scales[:, channels].to(w.scale_type).view(torch.uint8)
        weight, _, scales = vllm()._swizzle_mxfp4(codes, exponents)
        return weight, ogs.PrecisionConfig(weight_scale=scales)

    device = layer.down.codes.device
    interleaved = torch.arange(layer.gate_up.n, device=device).view(2, -1).t().flatten()
    (gate_up, first), (down, second) = (
        prepare(layer.gate_up, interleaved),
        prepare(layer.down, slice(None)),
    )
    bias = torch.tensor([0.0, -1.0], device=device).repeat(layer.experts, layer.intermediate)
    gate = ogs.FusedActivation(ogs.FnSpecs("swiglu", swiglu, ("alpha", "limit")), (1.0, 1e4), 2)

    def run(x: Tensor, ids: Tensor, weights: Tensor) -> Any:
        routing, gather, scatter = vllm().make_routing_data(ids, weights, layer.experts)
        middle = ogs.matmul_ogs(
            x, gate_up, bias, routing, gather, precision_config=first, fused_activation=gate
        )
        return ogs.matmul_ogs(
            middle, down, None, routing, None, scatter, second, gammas=routing.gate_scal
        )

    return run
