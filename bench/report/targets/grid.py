"""The targets of int4 and int8 layers, and of the small kernels and host time around them."""

from collections.abc import Iterator
from functools import partial

from bench import tables
from bench.harness.layers import (
    FLOAT_FORMATS,
    FORMATS,
    INTEGER_FORMATS,
    LAYERS,
    QWEN_LAYERS,
    TOKENS,
)
from bench.report.figures import BEST_QUANTIZED_PEER, OUR_FASTEST, Results
from bench.report.ratios import Ratios
from bench.report.targets.target import Goal, Target, in_both_modes
from bench.tables import TIMES
from mixgemm import plan

DECODE, BATCHES, PREFILL = TOKENS[:3], TOKENS[3:7], TOKENS[7:]


def _by_band(*goals: Goal) -> dict[int, Goal]:
    bands = zip((DECODE, BATCHES, PREFILL), goals, strict=True)
    return {m: goal for band, goal in bands for m in band}


SPEEDUP_GOALS: dict[str, dict[int, Goal]] = {
    "w4a16": {
        1: (1.7, 1.38),
        8: (1.5, 1.25),
        16: (1.75, 1.45),
        32: (1.6, 1.4),
        64: (1.5, 1.35),
        128: (1.3, 1.22),
        256: (1.15, 1.08),
        1024: 1.03,
        4096: 1.03,
    },
    "w8a16": {
        1: (1.6, 1.33),
        8: (1.5, 1.25),
        16: (1.35, 1.15),
        32: (1.3, 1.1),
        64: (1.2, 1.05),
        128: (1.1, 1.03),
        256: (1.0, 0.97),
        1024: 0.97,
        4096: 0.97,
    },
    "w8a8": _by_band((1.5, 1.25), (1.15, 1.05), 0.97),
    "w4a8": _by_band((1.7, 1.4), (1.2, 1.1), 1.05),
}
# TensorRT-LLM's unsplit <16,128,64> tile with int8 weights at M = 1, in microseconds on an H100.
TRTLLM_UNSPLIT = {"qwen1.5b.qkv": 9.2, "qwen1.5b.down": 39.4}


def _unsplit(results: Results, mode: str) -> Ratios:
    rows = {layer: results.cell("w8a16", layer, 1).get("mixgemm_unsplit") for layer in LAYERS}
    values = {
        layer: row[mode] / time
        for layer, time in TRTLLM_UNSPLIT.items()
        if (row := rows[layer]) and "H100" in row["gpu"]
    }
    return Ratios(values, len(values) == len(TRTLLM_UNSPLIT))


def _planned_sm_shares() -> Ratios:
    shares = {
        f"{layer} int{bits}": plan(m=1, n=n, k=k, bits=bits, group_size=group, gpu="H100")
        for layer, (n, k) in LAYERS.items()
        if layer in QWEN_LAYERS
        for bits, group in ((4, 128), (8, None))
    }
    return Ratios({case: choice.sm_utilization for case, choice in shares.items()}, True)


def speedups(results: Results) -> Iterator[Target]:
    for format in FORMATS:
        ratios = partial(results.speedups, [format])
        for m, goal in SPEEDUP_GOALS[format].items():
            yield in_both_modes(f"{format} M={m}", partial(ratios, [m]), goal)
        name = f"{format} any layer, up to M=1024"
        yield in_both_modes(name, partial(ratios, TOKENS[:-1]), 0.97, every_case=True)
    floats = partial(results.speedups, FLOAT_FORMATS)
    name = "w4a16 and w8a16, any layer, up to M=16"
    yield in_both_modes(name, partial(floats, DECODE), 1, every_case=True)
    for tokens in (DECODE, BATCHES):
        name = f"Any layer over TensorRT-LLM, M={tokens[0]} to {tokens[-1]}"
        yield in_both_modes(name, partial(floats, tokens, over="trtllm"), 1, every_case=True)
    quantized = partial(results.speedups, over=BEST_QUANTIZED_PEER)
    for format in FLOAT_FORMATS:
        for m in PREFILL:
            name = f"{format} M={m} over the best quantized peer"
            yield in_both_modes(name, partial(quantized, [format], [m]), 1.03)
    name = "Any layer over the best quantized peer, from M=32"
    ratios = partial(quantized, FLOAT_FORMATS, BATCHES + PREFILL)
    yield in_both_modes(name, ratios, 0.95, every_case=True)


def options(results: Results) -> Iterator[Target]:
    for format in FLOAT_FORMATS:
        for name, variant, goal in (("float16", "fp16", 1.03), ("zero points", "zeros", 1.05)):
            costs = partial(results.costs, [format], DECODE, name=variant)
            yield in_both_modes(f"{format} time with {name}", costs, goal, at_most=True)
    for name, variant, goal in (
        ("float16 scales", "fp16_scales", 1.05),
        ("float16 scales and zeros", "fp16_scales_zeros", 1.05),
        ("act-order", "act_order", 1.12),
    ):
        for m in TOKENS:
            costs = partial(results.costs, ["w4a16"], [m], name=variant)
            yield in_both_modes(f"w4a16 M={m} time with {name}", costs, goal, at_most=True)
    for m in TOKENS:
        name = f"M={m} time with groups of 128 against no scales"
        costs, goal = partial(results.scale_costs, "g128", m), 1.05 if m in DECODE else 1.08
        yield in_both_modes(name, costs, goal, at_most=True)


def sm80(results: Results) -> Iterator[Target]:
    for format in FLOAT_FORMATS:
        for m in TOKENS:
            held = partial(results.speedups, [format], [m], over="marlin", contender="mixgemm_sm80")
            yield in_both_modes(f"{format} M={m} over Marlin", held, 0.95)


def tiles(results: Results) -> Iterator[Target]:
    name = "Unsplit <16,128,64> time against TensorRT-LLM's"
    yield in_both_modes(name, partial(_unsplit, results), 1.1, at_most=True, every_case=True)
    name = "Planned share of SMs with a block, Qwen at M=1"
    yield Target(name, [_planned_sm_shares()], [2 / 3], every_case=True)
    name = "Time of one more token"
    yield in_both_modes(name, results.steps, 1.25, at_most=True, every_case=True)
    name = "Automatic tile's time against the best listed"
    yield Target(f"{name}, mean", [results.regrets()], [1.05], at_most=True)
    yield Target(f"{name}, worst", [results.regrets()], [1.15], at_most=True, every_case=True)
    name = "w8a16 Qwen M=1 isolated time against the floor"
    yield Target(name, [results.over_floor()], [1.25], at_most=True)
    for format in INTEGER_FORMATS:
        ratios = [results.speedups([format], [1], t, OUR_FASTEST, "mixgemm_dp4a") for t in TIMES]
        name = f"{format} M=1 DP4A time against our fastest kernel"
        yield Target(name, [r.inverse() for r in ratios], (1.15, 1.15), at_most=True)


def overheads(results: Results) -> Iterator[Target]:
    for name, figure, goal in (
        ("Host time against PyTorch's linear", "host_time", 1),
        ("Host time at a new M, against 50 us", "new_batch", 1),
        ("Compiling against 2 s, and a cached kernel against 20 ms", "compiling", 1),
        ("Packed size against codes, scales and zeros", "packed_size", 1.02),
        ("Seconds to quantize 8192x28672", "quantizing", 1),
    ):
        ratios = results.against_baseline(tables.OVERHEADS, figure)
        yield Target(name, [ratios], [goal], at_most=True, every_case=True)
    for figure in ("quantizer_row", "quantizer_block128", "normalizer"):
        rates = results.against_baseline(tables.ROWWISE, figure)
        name = f"{figure.replace('_', ', ').capitalize()}: rate against a copy's, by row width"
        yield Target(name, [rates], [0.9], every_case=True)
    fused = results.against_baseline(tables.ROWWISE, "fused_product").inverse()
    yield Target("Fused int8 product over the two calls, by M", [fused], [1.3], every_case=True)
