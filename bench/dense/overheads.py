"""Measure what is not kernel time: host time, compiling, packed size and quantizing."""

import argparse
import importlib
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from functools import partial

import torch

import mixgemm as mg
from bench import tables
from bench.harness import session
from bench.harness.layers import FLOAT_FORMATS, FORMATS, LAYERS
from bench.harness.weights import DEVICE, DTYPE, RandomWeight
from mixgemm.catalog import selections
from mixgemm.compiler import machine_code
from mixgemm.dispatch import describe_gpu
from mixgemm.gpu import kernels
from mixgemm.gpu.preparation import load_kernels

CALLS = 200  # few enough that the driver's launch queue never fills and blocks the host
ROUNDS = 25


def host_time(framework: str) -> tables.Row:
    """One token through Qwen's QKV layer; the baseline is torch.nn.functional.linear."""
    n, k = LAYERS["qwen1.5b.qkv"]
    w, x = (torch.randn(rows, k, dtype=torch.float16, device=DEVICE) for rows in (n, 1))
    convert = importlib.import_module("cupy").asarray if framework == "cupy" else torch.clone
    calls = {
        "measured": partial(mg.linear, convert(x), mg.quantize(convert(w))),
        "baseline": partial(torch.nn.functional.linear, x, w),
    }
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(CALLS):
                call()
            times[name].append(1e6 * (time.perf_counter() - start) / CALLS)
    return {name: statistics.median(values) for name, values in times.items()} | {"unit": "us"}


def new_batch(framework: str) -> tables.Row:
    """The median call with a number of tokens not seen before, against 50 us."""
    w, x = (torch.randn(rows, 256, dtype=torch.float16, device=DEVICE) for rows in (256, 4096))
    convert = importlib.import_module("cupy").asarray if framework == "cupy" else torch.clone
    x, weight, times = convert(x), mg.quantize(convert(w)), []
    load_kernels([weight], "float16")
    for m in torch.randperm(len(x))[:CALLS].tolist():
        rows = x[: m + 1]
        torch.cuda.synchronize()
        start = time.perf_counter()
        mg.linear(rows, weight)
        times.append(1e6 * (time.perf_counter() - start))
    return {"measured": statistics.median(times), "baseline": 50.0, "unit": "us"}


def compiling(cache: str) -> tables.Row:
    """The longest that one of eight kernels takes to reach the GPU, against 2 s and 20 ms."""
    gpu, times = describe_gpu(0), []
    sample = [kernel for kernel in selections.sample() if kernel.name not in kernels.prebuilt()]
    sample.sort(key=lambda kernel: -kernel.spec.warp[0] * kernel.spec.warp[1])  # slowest first
    with tempfile.TemporaryDirectory() as os.environ["MIXGEMM_CACHE_DIR"]:
        chosen = sample[cache == "warm" :: 2][:8]
        if cache == "warm":
            machine_code.compile_all(chosen, gpu.capability, progress=False)
            machine_code._headers.cache_clear()  # as in a new process
            machine_code._headers_digest.cache_clear()
        for kernel in chosen:
            start = time.perf_counter()
            kernels.load(kernel, gpu, 0)
            times.append(time.perf_counter() - start)
    del os.environ["MIXGEMM_CACHE_DIR"]
    return {"measured": max(times), "baseline": 2.0 if cache == "cold" else 0.02, "unit": "s"}


def packed_size(case: str) -> tables.Row:
    """The baseline holds the codes and any zero points at the format's width, and the scales."""
    format, layer, *with_zeros = case.split()
    w = RandomWeight(LAYERS[layer], FORMATS[format])
    scales = w.scales.t().contiguous()
    zeros = w.codes[:, : scales.shape[1]].contiguous() if with_zeros else None
    weight = mg.QuantizedWeight.from_codes(
        w.codes, scales, bits=w.bits, group_size=w.group_size, zeros=zeros
    )
    integers = w.codes.numel() + (0 if zeros is None else zeros.numel())
    plain = integers * w.bits // 8 + scales.nbytes
    return {"measured": weight.nbytes, "baseline": plain, "unit": "bytes"}


def quantizing(case: str) -> tables.Row:
    """The first call at this size, against the second that it may take."""
    w = torch.randn(LAYERS["llama70b.down"], dtype=DTYPE, device=DEVICE)
    torch.cuda.synchronize()
    start = time.perf_counter()
    mg.quantize(w, symmetric=case == "symmetric")
    torch.cuda.synchronize()
    return {"measured": time.perf_counter() - start, "baseline": 1.0, "unit": "s"}


SIZES = [
    f"{format} {layer}{zeros}"
    for format in FLOAT_FORMATS
    for layer in LAYERS
    for zeros in ("", " zeros")
]
FIGURES = {
    "host_time": (host_time, ["torch", "cupy"]),
    "new_batch": (new_batch, ["torch", "cupy"]),
    "compiling": (compiling, ["cold", "warm"]),
    "packed_size": (packed_size, SIZES),
    "quantizing": (quantizing, ["symmetric", "asymmetric"]),
}


def measure(figure: str, case: str) -> Iterator[tables.Row]:
    yield FIGURES[figure][0](case)


def plan(_: argparse.Namespace) -> session.Plan:
    cells = [(figure, case) for figure, (_, cases) in FIGURES.items() for case in cases]
    return session.Plan(tables.OVERHEADS, cells, measure)
