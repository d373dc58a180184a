"""Compile Humming's kernels for the grid, and the floor, in parallel, and save them as an archive.

Put the archive beside the peers' wheels and a fresh machine need not compile them again. This uses
the GPU a little, so run it beside tests if you like, but not beside timings.
"""

import argparse
import itertools
import multiprocessing
import os
import signal
import time
from pathlib import Path

import torch

from bench.harness.layers import FORMATS, LAYERS, QWEN_LAYERS, TOKENS
from bench.harness.weights import RandomWeight
from bench.peers import files, floor, kernels

PREFILL_TOKENS = 2048  # the whole-model benchmark's prompt


def compile_layer(job: tuple[str, str, kernels.Peer]) -> str:
    format, layer, peer = job
    tokens = (*TOKENS, PREFILL_TOKENS) if layer in QWEN_LAYERS and format == "w4a16" else TOKENS
    try:
        weight = RandomWeight(LAYERS[layer], FORMATS[format])
        tensors, run = peer(weight, tokens)
        for m in tokens:
            run(weight.activations(m), *tensors)
        torch.cuda.synchronize()
    except Exception as failure:
        return f"{format} {layer} {peer.__name__} FAILED: {failure!r:.300}"
    return f"{format} {layer} {peer.__name__}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=Path, help="the folder that `fetch` wrote")
    parser.add_argument("--out", type=Path, help="where the archive goes (default: PEERS)")
    parser.add_argument("--processes", type=int, default=min(12, os.cpu_count() or 1))
    parser.add_argument("--seconds", type=float, default=600, help="then save what there is")
    args = parser.parse_args()
    started = time.monotonic()
    files.unpack(args.peers)
    os.environ["HUMMING_MAX_PARALLEL_BUILD_WORKERS"] = "1"  # the processes are the parallelism
    jobs = list(itertools.product(FORMATS, LAYERS, (kernels.humming, kernels.humming_pdl)))
    try:
        with multiprocessing.get_context("fork").Pool(args.processes) as pool:
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            results = pool.imap_unordered(compile_layer, jobs)
            floor.build()
            for done in range(1, len(jobs) + 1):
                result = results.next(max(0.0, started + args.seconds - time.monotonic()))
                if done % args.processes == 0 or "FAILED" in result:
                    print(f"{done}/{len(jobs)} {result}", flush=True)
    except (multiprocessing.TimeoutError, KeyboardInterrupt):
        print("Stopped early; the benchmark will compile the rest.")
    finally:
        count = files.save_compiled(args.out or args.peers)
        print(f"{count} kernels in {files.ARCHIVE} after {time.monotonic() - started:.0f} s")
