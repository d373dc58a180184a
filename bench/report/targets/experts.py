"""The targets of mixture-of-experts layers."""

from collections.abc import Iterator
from functools import partial

from bench.experts.shapes import TOKENS
from bench.report.figures import Results
from bench.report.ratios import Ratios
from bench.report.targets.target import Goal, Target, in_both_modes

# For each of TOKENS.
_FOUR_BITS: tuple[Goal, ...] = (1.7, 1.55), (1.2, 1.18), (1.2, 1.18), 1.25, 1.25, 1.2
_FP8: tuple[Goal, ...] = (1.35, 1.3), 1.05, 1.05, 1.05, 1.1, 1.1
_GOALS = {"int4": _FOUR_BITS, "mxfp4": _FOUR_BITS, "fp8_block": _FP8, "fp8_block_a8": _FP8}


def _lead_kept(results: Results, format: str, m: int, mode: str) -> Ratios:
    speedups = partial(results.expert_speedups, format, [m], mode)
    return speedups(routing="skewed").over(speedups())


def targets(results: Results) -> Iterator[Target]:
    for format, goals in _GOALS.items():
        speedups = partial(results.expert_speedups, format)
        for m, goal in zip(TOKENS, goals, strict=True):
            yield in_both_modes(f"{format} M={m} over the best peer", partial(speedups, [m]), goal)
        name = f"{format} any layer over the best peer"
        yield in_both_modes(name, partial(speedups, TOKENS), 1, every_case=True)
        for m in TOKENS:
            name = f"{format} M={m} lead with skewed routing against even"
            yield in_both_modes(name, partial(_lead_kept, results, format, m), 0.9)
    for m in TOKENS:
        held = partial(results.expert_speedups, "int4", [m], arch=80)
        yield in_both_modes(f"int4 M={m} held to sm_80, over Marlin", held, 1, every_case=True)
