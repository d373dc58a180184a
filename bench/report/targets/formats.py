"""The targets of dense layers in the other formats."""

from collections.abc import Iterator
from functools import partial

from bench.harness.formats import BASELINES, DENSE_TOKENS, GGUF_BASELINES, WEIGHT_FORMATS
from bench.peers import FORMAT_PEERS
from bench.report.figures import Results
from bench.report.targets.target import Goal, Target, in_both_modes

# For each of DENSE_TOKENS.
_WITH_16_BITS: tuple[Goal, ...] = (1.65, 1.35), (1.5, 1.28), (1.22, 1.12), (1.03, 0.97), 0.97
_WITH_FP8: tuple[Goal, ...] = (1.55, 1.3), (1.35, 1.25), (1.15, 1.05), (1.03, 1.0), 1.0

_GGUF_COSTS, _ANY_COST = {"int4": 1.25, "int8": 1.15}, 1.4


def speedups(results: Results) -> Iterator[Target]:
    for format in FORMAT_PEERS:
        goals = _WITH_FP8 if WEIGHT_FORMATS[format].quantize_input else _WITH_16_BITS
        for m, goal in zip(DENSE_TOKENS, goals, strict=True):
            ratios = partial(results.format_speedups, format, [m])
            yield in_both_modes(f"{format} M={m}", ratios, goal)


def costs(results: Results) -> Iterator[Target]:
    for format, baseline in BASELINES.items():
        goal = _GGUF_COSTS[baseline] if format in GGUF_BASELINES else _ANY_COST
        for m in DENSE_TOKENS:
            ratios = partial(results.format_costs, format, [m])
            yield in_both_modes(
                f"{format} M={m} time against {baseline}", ratios, goal, at_most=True
            )
