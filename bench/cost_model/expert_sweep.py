"""Time many tiles of `moe`, chained and roughly: the data for `expert-fit`."""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import nullcontext

import numpy as np

from bench import tables
from bench.dense.variants import held_to_sm80
from bench.experts.layers import Reference, error_bound, workload
from bench.experts.shapes import LAYERS, TOKENS
from bench.harness import session
from mixgemm.dispatch.expert_choice import expert_chooser
from mixgemm.tuning.recorders import Step

OTHER_TOKENS = (2, 4, 64, 256, 1024)
FP8_TOKENS = (1, 8, 32, 128, 512, 1024, 4096)
TILES = 24  # for each product in each routing
SLOWEST = 1.6  # of the choices tried, over the model's best
GRAPH_MICROSECONDS = 400


def time_roughly(contenders: Sequence[Sequence[Step]]) -> list[float]:
    """The least of a few replays, each after another contender's."""
    recorder = session.timer().framework
    graphs = [recorder.capture(calls) for calls in contenders]
    times = np.min([recorder.microseconds(graphs[-1], graphs) for _ in range(3)], axis=0)
    return [time / len(calls) for time, calls in zip(times, contenders, strict=True)]


def measure(format: str, layer: str, arch: int, m: int) -> Iterator[tables.Row]:
    work = workload(format, layer)
    inputs = work.inputs(m)
    reference = Reference(work, *inputs[0])
    with held_to_sm80() if arch == 80 else nullcontext():
        ranked = expert_chooser(*work.layer()).ranked(m, TILES)
        choices = [choice for time, choice in ranked if time <= SLOWEST * ranked[0][0]]
        launches = inputs[: max(1, round(GRAPH_MICROSECONDS / ranked[0][0]))]
        calls = [work.calls(launches, choice) for choice in choices]
        errors = [reference.error(first()) for first, *_ in calls]
        times = time_roughly(calls)
    for choice, time, error in zip(choices, times, errors, strict=True):
        failure = (
            None if error <= error_bound(format, layer) else f"{choice} is over the error bound"
        )
        yield {"tile": choice, "screened_us": round(time, 2), "failure": failure}


def plan(_: argparse.Namespace) -> session.Plan:
    tokens = {90: sorted(TOKENS + OTHER_TOKENS), 80: TOKENS[2:]}
    cells = [("int4", layer, arch, m) for layer in LAYERS for arch in tokens for m in tokens[arch]]
    cells += [("fp8_block_a8", layer, 90, m) for layer in LAYERS for m in FP8_TOKENS]
    return session.Plan(tables.EXPERT_SWEEP, cells, measure)
