"""Time the grid beside an earlier build of mixgemm, in the same rounds, to catch a slowdown."""

import argparse
import functools
import importlib
import re
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import mixgemm as mg
from bench import tables
from bench.harness import session
from bench.harness.layers import FORMATS, LAYERS, TOKENS
from bench.harness.weights import RandomWeight
from mixgemm.tuning.workload import cold_copies

NAME = "previous_mixgemm"


def import_previous(wheel: Path, folder: Path) -> ModuleType:
    """Under another name, and with its own registry in pybind11, so that both can be loaded."""
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    package = (folder / "mixgemm").rename(folder / NAME)
    for path in package.rglob("*.py"):
        path.write_text(re.sub(r"\bmixgemm\b", NAME, path.read_text()))
    for path in package.glob("*.so"):
        path.write_bytes(
            path.read_bytes().replace(b"__pybind11_internals", b"__pybind11_previous_")
        )
    sys.path.insert(0, str(folder))
    return importlib.import_module(NAME)


@functools.lru_cache(maxsize=1)
def weights(previous: ModuleType, format: str, layer: str) -> tuple[RandomWeight, dict[Any, Any]]:
    w = RandomWeight(LAYERS[layer], FORMATS[format])
    arguments = {"scales": w.scales.t().contiguous(), "bits": w.bits, "group_size": w.group_size}
    return w, {
        build: cold_copies(build.QuantizedWeight.from_codes(w.codes, **arguments))
        for build in (mg, previous)
    }


def measure(previous: ModuleType, format: str, layer: str, m: int) -> Iterator[tables.Row]:
    (w, copies), timer = weights(previous, format, layer), session.timer()
    x, options = w.activations(m), {"quantize_input": w.quantize_input}
    calls = {
        build: [functools.partial(build.linear, x, weight, **options) for weight in cold]
        for build, cold in copies.items()
    }
    ours, theirs = (steps[0]().float() for steps in calls.values())
    difference = float((ours - theirs).norm() / theirs.norm())
    graphs = {build: timer.capture(steps, m) for build, steps in calls.items()}
    for build, times in timer.compare(graphs).items():
        plan = build.plan(m, w.n, w.k, bits=w.bits, group_size=w.group_size, **options)
        row = {"contender": build.__name__, "tile": plan.tile, "relative_error": difference}
        yield row | dict(zip(tables.TIMES, times, strict=True))


def main() -> None:
    parser = session.parser(__doc__)
    parser.add_argument("wheel", type=Path, help="the earlier build")
    with tempfile.TemporaryDirectory() as folder:

        def plan(args: argparse.Namespace) -> session.Plan:
            cells = [(format, layer, m) for format in FORMATS for layer in LAYERS for m in TOKENS]
            previous = import_previous(args.wheel, Path(folder))
            return session.Plan(tables.PREVIOUS, cells, functools.partial(measure, previous))

        session.run_all(parser.parse_args(), [plan])
