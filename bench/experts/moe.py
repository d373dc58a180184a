"""Time `moe` with the cost model's tiles: with even and skewed routing, and held to sm_80."""

import argparse
from collections.abc import Iterator
from contextlib import nullcontext

from bench import tables
from bench.dense.variants import held_to_sm80
from bench.experts.layers import MAX_ERROR, Reference, workload
from bench.experts.shapes import FORMATS, LAYERS, TOKENS
from bench.harness import session
from mixgemm.dispatch.expert_choice import expert_chooser


def measure(format: str, layer: str, arch: int, routing: str, m: int) -> Iterator[tables.Row]:
    work, timer = workload(format, layer), session.timer()
    inputs = work.inputs(m, skewed=routing == "skewed")
    reference = Reference(work, *inputs[0])
    with held_to_sm80() if arch == 80 else nullcontext():
        calls = work.calls(inputs)
        row = {"contender": "mixgemm", "tile": expert_chooser(*work.layer())(m)}
        error = reference.error(calls[0]())
        if not error <= MAX_ERROR:
            yield row | {"relative_error": error, "failure": "over the error bound"}
            return
        chained, isolated = timer.compare({m: timer.capture(calls, m)})[m]
    yield row | {"chained_us": chained, "isolated_us": isolated, "relative_error": error}


def plan(_: argparse.Namespace) -> session.Plan:
    variants = {format: [(90, "even")] for format in FORMATS}
    variants["int4"] += [(90, "skewed"), (80, "even")]
    cells = [
        (format, layer, *variant, m)
        for format in FORMATS
        for layer in LAYERS
        for variant in variants[format]
        for m in TOKENS
    ]
    return session.Plan(tables.EXPERTS, cells, measure)
