"""Every speed target, beside what was measured."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from bench import tables
from bench.harness.layers import FLOAT_FORMATS, INTEGER_FORMATS, LAYERS, QWEN_LAYERS, TOKENS
from bench.report.figures import BEST_QUANTIZED_PEER, OUR_FASTEST, Ratios, Results
from bench.tables import TIMES
from mixgemm import plan

DECODE, BATCHES, PREFILL = TOKENS[:3], TOKENS[3:7], TOKENS[7:]
_FLOAT_GOALS = {
    1: (1.6, 1.33),
    8: (1.5, 1.25),
    16: (1.35, 1.15),
    32: (1.3, 1.1),
    64: (1.2, 1.05),
    128: (1.1, 1.03),
    256: (1.0, 0.97),
    1024: (0.97, 0.97),
    4096: (0.97, 0.97),
}
_INTEGER_GOALS = {  # for DECODE, BATCHES and PREFILL
    "w8a8": ((1.5, 1.25), (1.15, 1.05), (0.97, 0.97)),
    "w4a8": ((1.7, 1.4), (1.2, 1.1), (1.05, 1.05)),
}
SPEEDUP_GOALS = dict.fromkeys(FLOAT_FORMATS, _FLOAT_GOALS) | {
    format: {m: g for band, g in zip((DECODE, BATCHES, PREFILL), goals, strict=True) for m in band}
    for format, goals in _INTEGER_GOALS.items()
}
# TensorRT-LLM's unsplit <16,128,64> tile with int8 weights at M = 1, in microseconds on an H100.
TRTLLM_UNSPLIT = {"qwen1.5b.qkv": 9.2, "qwen1.5b.down": 39.4}


class Target(NamedTuple):
    """One goal for each of `ratios`: chained and isolated, or a single figure."""

    name: str
    ratios: Sequence[Ratios]
    goals: Sequence[float]
    at_most: bool = False
    every_case: bool = False  # else the goal is for the geometric mean

    @property
    def is_measured(self) -> bool:
        return all(ratios.values for ratios in self.ratios)

    @property
    def worst(self) -> list[tuple[str, float]]:
        pick = max if self.at_most else min
        return [pick(ratios.values.items(), key=lambda item: item[1]) for ratios in self.ratios]

    @property
    def figures(self) -> list[float]:
        return [v for _, v in self.worst] if self.every_case else [r.mean for r in self.ratios]

    @property
    def verdict(self) -> str:
        if not self.is_measured:
            return "no data"
        pairs = zip(self.figures, self.goals, strict=True)
        if any(figure > goal if self.at_most else figure < goal for figure, goal in pairs):
            return "missed"
        return "met" if all(ratios.complete for ratios in self.ratios) else "partial"

    def columns(self) -> list[str]:
        """Name, goal, measured figure, verdict and worst case."""
        goals = " / ".join(f"{goal:.3g}" for goal in dict.fromkeys(self.goals))
        start = [self.name, f"{'≤' if self.at_most else '≥'} {goals}"]
        if not self.is_measured:
            return [*start, "", self.verdict, ""]
        worst = " / ".join(f"{case} {value:.2f}" for case, value in self.worst)
        return [*start, " / ".join(f"{figure:.3f}" for figure in self.figures), self.verdict, worst]


def _modes(
    name: str, ratios: Callable[[str], Ratios], goal: float | Sequence[float], **kind: bool
) -> Target:
    goals = goal if isinstance(goal, Sequence) else (goal, goal)
    return Target(name, [ratios(mode) for mode in TIMES], goals, **kind)


def _speedups(results: Results, formats: Sequence[str], tokens: Sequence[int]) -> Iterator[Target]:
    for format in formats:
        for m in tokens:
            ratios = partial(results.speedups, [format], [m])
            yield _modes(f"{format} M={m} over the best peer", ratios, SPEEDUP_GOALS[format][m])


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


def decode(results: Results) -> Iterator[Target]:
    floats = partial(results.speedups, FLOAT_FORMATS)
    yield from _speedups(results, FLOAT_FORMATS, DECODE)
    yield _modes("Any layer over the best peer", partial(floats, DECODE), 1, every_case=True)
    for tokens in (DECODE, BATCHES):
        name = f"Any layer over TensorRT-LLM, M={tokens[0]} to {tokens[-1]}"
        yield _modes(name, partial(floats, tokens, over="trtllm"), 1, every_case=True)
    for format in FLOAT_FORMATS:
        for name, variant, goal in (("float16", "fp16", 1.03), ("zero points", "zeros", 1.05)):
            costs = partial(results.costs, [format], DECODE, name=variant)
            yield _modes(f"{format} time with {name}", costs, goal, at_most=True)
    for format in FLOAT_FORMATS:
        for m in TOKENS:
            held = partial(results.speedups, [format], [m], over="marlin", contender="mixgemm_sm80")
            yield _modes(f"{format} M={m} held to sm_80, over Marlin", held, 0.95)
    name = "Unsplit <16,128,64> time against TensorRT-LLM's"
    yield _modes(name, partial(_unsplit, results), 1.1, at_most=True, every_case=True)
    name = "Planned share of SMs with a block, Qwen at M=1"
    yield Target(name, [_planned_sm_shares()], [2 / 3], every_case=True)
    for name, figure, goal in (
        ("Host time against PyTorch's linear", "host_time", 1),
        ("Host time at a new M, against 50 us", "new_batch", 1),
        ("Compiling against 2 s, and a cached kernel against 20 ms", "compiling", 1),
        ("Packed size against codes, scales and zeros", "packed_size", 1.02),
        ("Seconds to quantize 8192x28672", "quantizing", 1),
    ):
        ratios = results.against_baseline(tables.OVERHEADS, figure)
        yield Target(name, [ratios], [goal], at_most=True, every_case=True)


def batches(results: Results) -> Iterator[Target]:
    quantized = partial(results.speedups, over=BEST_QUANTIZED_PEER)
    yield from _speedups(results, FLOAT_FORMATS, BATCHES + PREFILL)
    for format in FLOAT_FORMATS:
        for m in PREFILL:
            name = f"{format} M={m} over the best quantized peer"
            yield _modes(name, partial(quantized, [format], [m]), 1.03)
    ratios = partial(quantized, FLOAT_FORMATS, BATCHES + PREFILL)
    yield _modes("Any layer over the best quantized peer", ratios, 0.95, every_case=True)
    yield _modes("Time of one more token", results.steps, 1.25, at_most=True, every_case=True)
    name = "Automatic tile's time against the best listed"
    yield Target(f"{name}, mean", [results.regrets()], [1.05], at_most=True)
    yield Target(f"{name}, worst", [results.regrets()], [1.15], at_most=True, every_case=True)
    name = "w8a16 Qwen M=1 isolated time against the floor"
    yield Target(name, [results.over_floor()], [1.25], at_most=True)
    for m in TOKENS:
        costs, goal = partial(results.scale_costs, "g128", m), 1.05 if m in DECODE else 1.08
        yield _modes(f"M={m} time with groups of 128 against no scales", costs, goal, at_most=True)


def integer(results: Results) -> Iterator[Target]:
    yield from _speedups(results, INTEGER_FORMATS, TOKENS)
    for format in INTEGER_FORMATS:
        ratios = [results.speedups([format], [1], t, OUR_FASTEST, "mixgemm_dp4a") for t in TIMES]
        name = f"{format} M=1 DP4A time against our fastest kernel"
        yield Target(name, [r.inverse() for r in ratios], (1.15, 1.15), at_most=True)
    for figure in ("quantizer_row", "quantizer_block128", "normalizer"):
        rates = results.against_baseline(tables.ROWWISE, figure)
        name = f"{figure.replace('_', ', ').capitalize()}: rate against a copy's, by row width"
        yield Target(name, [rates], [0.9], every_case=True)
    fused = results.against_baseline(tables.ROWWISE, "fused_product").inverse()
    yield Target("Fused int8 product over the two calls, by M", [fused], [1.3], every_case=True)


def checkpoints(results: Results) -> Iterator[Target]:
    costs = partial(results.costs, ["w4a16"], DECODE, name="act_order")
    yield _modes("w4a16 time with act-order", costs, 1.1, at_most=True)
    name = "Time to load a checkpoint against reading it"
    yield Target(name, [results.loading()], [2], at_most=True, every_case=True)


SECTIONS = {
    "Few tokens": decode,
    "Batches and prefill": batches,
    "The integer path": integer,
    "Checkpoints": checkpoints,
}
