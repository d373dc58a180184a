"""Run each of the peers' kernels once, in parallel, so that no timing waits for a compiler.

Humming's kernels and the floor are also saved as an archive. Put it beside the peers' wheels, and a
fresh machine need not compile them again. This uses the GPU, so do not run it beside timings.
"""

import argparse
import multiprocessing
import os
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import torch

from bench.experts import shapes
from bench.harness import weights
from bench.harness.coded_weights import CodedWeight
from bench.harness.formats import DENSE_LAYERS, DENSE_TOKENS, WEIGHT_FORMATS
from bench.harness.layers import FORMATS, LAYERS, QWEN_LAYERS, TOKENS
from bench.harness.mixture import Mixture
from bench.harness.weights import DTYPE, RandomWeight
from bench.peers import (
    FORMAT_PEERS,
    expert_peers_of,
    experts,
    files,
    floor,
    format_peers_of,
    formats,
    grid,
)
from mixgemm.tuning.expert_workload import routings

PREFILL_TOKENS = 2048  # the whole-model benchmark's prompt


class Job(NamedTuple):
    benchmark: str
    format: str
    layer: str
    peer: str


def _cases() -> Iterator[tuple[Job, int]]:
    """With each number of tokens. Of the grid's peers, only Humming compiles anything."""
    for format, layer, *_, m in shapes.CELLS:
        for peer in expert_peers_of(format, layer, m):
            if peer != "grouped_mm":
                yield Job("experts", format, layer, peer), m
    for format, layer, m in product(FORMAT_PEERS, DENSE_LAYERS, DENSE_TOKENS):
        for peer in format_peers_of(format, m):
            if peer != "cublas":
                yield Job("formats", format, layer, peer), m
    for format, layer, peer in product(FORMATS, LAYERS, ("humming", "humming_pdl")):
        prefill = [PREFILL_TOKENS] * (layer in QWEN_LAYERS and format == "w4a16")
        for m in (*TOKENS, *prefill):
            yield Job("grid", format, layer, peer), m


def jobs() -> dict[Job, list[int]]:
    tokens = defaultdict(set)
    for job, m in _cases():
        tokens[job].add(m)
    return {job: sorted(counts) for job, counts in tokens.items()}


def _run_grid(job: Job, tokens: Sequence[int]) -> None:
    weight = RandomWeight(LAYERS[job.layer], FORMATS[job.format])
    tensors, run = getattr(grid, job.peer)(weight, tokens)
    for m in tokens:
        run(weight.activations(m), *tensors)


def _run_formats(job: Job, tokens: Sequence[int]) -> None:
    files.load_extras()
    weight = CodedWeight(WEIGHT_FORMATS[job.format], *LAYERS[job.layer])
    tensors, run = getattr(formats, job.peer)(weight, tokens)
    for m in tokens:
        run(torch.randn(m, weight.k, dtype=DTYPE, device=weights.DEVICE), *tensors)


def _run_experts(job: Job, tokens: Sequence[int]) -> None:
    files.load_extras()
    shape = shapes.shape_of(job.format, job.layer)
    layer = Mixture(shapes.format_of(job.format, job.layer), shape)
    run = getattr(experts, job.peer)(layer, tokens)
    for m in tokens:
        x = torch.randn(m, shape.hidden, dtype=DTYPE, device=weights.DEVICE)
        ids = torch.tensor(routings(shape, m)[0], device=x.device)
        run(x, ids, torch.rand(ids.shape, device=x.device))


RUNNERS: dict[str, Callable[[Job, Sequence[int]], None]] = {
    "grid": _run_grid,
    "formats": _run_formats,
    "experts": _run_experts,
}


def run_job(item: tuple[Job, Sequence[int]]) -> str:
    job, tokens = item
    try:
        RUNNERS[job.benchmark](job, tokens)
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
    except Exception as failure:
        return f"{' '.join(job)} FAILED: {failure!r:.300}"
    return " ".join(job)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("peers", type=Path, help="the folder that `fetch` wrote")
    add("--only", nargs="+", choices=RUNNERS, default=list(RUNNERS), help="for these benchmarks")
    add("--formats", nargs="+", help="only these formats")
    add("--out", type=Path, help="where the archive goes (default: PEERS)")
    add("--processes", type=int, help="default: up to 12, or 9 with experts, which take 8 GB each")
    add("--seconds", type=float, default=600, help="then save what there is")
    args = parser.parse_args()
    started = time.monotonic()
    (files.unpack if args.only == ["grid"] else files.unpack_extras)(args.peers)
    os.environ["HUMMING_MAX_PARALLEL_BUILD_WORKERS"] = "1"  # the processes are the parallelism
    processes = args.processes or min(9 if "experts" in args.only else 12, os.cpu_count() or 1)
    wanted = [
        (job, tokens)
        for job, tokens in jobs().items()
        if job.benchmark in args.only and job.format in (args.formats or [job.format])
    ]
    try:
        with multiprocessing.get_context("fork").Pool(processes) as pool:
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            results = pool.imap_unordered(run_job, wanted)
            floor.build()
            for done in range(1, len(wanted) + 1):
                result = results.next(max(0.0, started + args.seconds - time.monotonic()))
                if done % processes == 0 or "FAILED" in result:
                    print(f"{done}/{len(wanted)} {result}", flush=True)
    except (multiprocessing.TimeoutError, KeyboardInterrupt):
        print("Stopped early; the benchmark will compile the rest.")
    finally:
        count = files.save_compiled(args.out or args.peers)
        print(f"{count} kernels in {files.ARCHIVE} after {time.monotonic() - started:.0f} s")
