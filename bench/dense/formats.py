"""Time every published weight format on four layers, beside int4, int8 and unquantized cuBLAS."""

import argparse
import functools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

import mixgemm as mg
from bench import tables
from bench.harness import session
from bench.harness.contest import PEER_BOUND, Entry, Ours, contest
from bench.harness.layers import LAYERS
from bench.harness.weights import DEVICE, DTYPE
from mixgemm.gpu.preparation import load_kernels
from mixgemm.tuning.timer import count_copies
from mixgemm.tuning.workload import cold_copies

FORMAT_LAYERS = ("qwen1.5b.qkv", "qwen1.5b.down", "llama8b.o", "llama8b.gate_up")
TOKENS = (1, 16, 64, 256, 4096)


def gguf(w: torch.Tensor, bits: int, group_size: int, offsets: bool, levels: int = 0) -> Any:
    """Random codes of a GGUF type, in `w`'s shape. A K-quant's scales take that many `levels`."""
    n, k = w.shape

    def integers(high: int, depth: int) -> torch.Tensor:
        return torch.randint(high, (n, k // depth), dtype=torch.uint8, device=DEVICE)

    def halves(size: float, depth: int) -> torch.Tensor:
        return (size * (0.5 + torch.rand(n, k // depth, device=DEVICE))).half()

    step, middle = 0.1 / (1 << bits), 1 << bits - 1
    if levels:
        tables = {
            "scales": integers(levels, group_size),
            "super_scales": halves(step / levels, 256),
        }
        if offsets:
            tables["offsets"] = integers(levels, group_size)
            tables["super_offsets"] = halves(-middle * step / levels, 256)
    else:
        tables = {"scales": halves(step, group_size)}
        if offsets:
            tables["offsets"] = halves(-middle * step, group_size)
    codes = integers(1 << bits, 1)
    return mg.QuantizedWeight.from_codes(codes, bits=bits, group_size=group_size, **tables)


MAKERS: dict[str, Callable[[torch.Tensor], mg.QuantizedWeight]] = {
    "int4": mg.quantize,
    "int8": partial(mg.quantize, bits=8, group_size=None),
    **{f"int{bits}": partial(mg.quantize, bits=bits) for bits in (2, 3)},
    **{name: partial(mg.quantize, format=name) for name in ("fp8", "fp8_block", "mxfp4", "nvfp4")},
    "Q4_0": partial(gguf, bits=4, group_size=32, offsets=False),
    "Q4_1": partial(gguf, bits=4, group_size=32, offsets=True),
    "Q4_K": partial(gguf, bits=4, group_size=32, offsets=True, levels=64),
    "Q5_K": partial(gguf, bits=5, group_size=32, offsets=True, levels=64),
    "Q6_K": partial(gguf, bits=6, group_size=16, offsets=False, levels=128),
    "Q8_0": partial(gguf, bits=8, group_size=32, offsets=False),
}


FP8_INPUTS = {"fp8": "fp8_row", "fp8_block": "fp8_block128", "int4": "fp8_row", "mxfp4": "fp8_row"}


@functools.lru_cache(maxsize=1)
def make_weights(layer: str) -> tuple[list[torch.Tensor], dict[str, Ours]]:
    w = 0.02 * torch.randn(LAYERS[layer], dtype=DTYPE, device=DEVICE)
    weights = {name: make(w) for name, make in MAKERS.items()}
    load_kernels(weights.values(), DTYPE)
    for input in set(FP8_INPUTS.values()):
        load_kernels(
            [weights[name] for name in FP8_INPUTS if FP8_INPUTS[name] == input], DTYPE, input
        )
    return [w.clone() for _ in range(count_copies(w.nbytes))], {
        name: Ours(cold_copies(qw), qw.dequantize(out=torch.empty_like(w, dtype=torch.float32)))
        for name, qw in weights.items()
    }


def measure(layer: str, m: int) -> Iterator[tables.Row]:
    floats, weights = make_weights(layer)
    x = torch.randn(m, LAYERS[layer].k, dtype=DTYPE, device=DEVICE)
    calls = [partial(torch.nn.functional.linear, x, w) for w in floats]
    contenders = {name: partial(ours.entry, x) for name, ours in weights.items()}
    for name, input in FP8_INPUTS.items():
        contenders[f"{name} with {input}"] = partial(weights[name].entry, x, quantize_input=input)
    return contest(
        x, {**contenders, "cublas": partial(Entry, calls, floats[0].float(), PEER_BOUND)}
    )


def plan(_: argparse.Namespace) -> session.Plan:
    cells = [(layer, m) for layer in FORMAT_LAYERS for m in TOKENS]
    return session.Plan(tables.FORMATS, cells, measure)
