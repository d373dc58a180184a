"""Quantize a layer, multiply by it, and print the backend, tile, error and time."""

import argparse

import numpy as np

import mixgemm as mg
from mixgemm.cli.options import add_format_arguments, positive_integer, scheme_of
from mixgemm.dispatch import choose_tile
from mixgemm.ops.linear import problem_of

_N, _K = 2048, 1536  # Qwen2.5-1.5B's merged Q, K and V


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--m", type=positive_integer, default=1, help="tokens (default: 1)")
    add_format_arguments(parser)
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")


def run(args: argparse.Namespace) -> None:
    from mixgemm.tuning.timer import wall_microseconds

    rng = np.random.default_rng(0)
    w = rng.normal(0, _K**-0.5, (_N, _K)).astype(np.float16)
    x = rng.normal(0, 1, (args.m, _K)).astype(np.float16)
    qw = mg.quantize(
        w,
        **scheme_of(args)._asdict(),
        device=args.device,
    )
    backend, tile, timed = "cpu (NumPy)", "none on the CPU", "a call"
    if qw.device != "cpu":
        problem, gpu = problem_of(x, qw)
        backend, tile = f"{qw.device} ({gpu.name})", str(choose_tile(problem, gpu))
        timed = "a call, mostly copying x and the result; `mixgemm bench` times the kernel"

    original, quantized = (x.astype(np.float64) @ weight.T for weight in (w, qw.dequantize()))
    kernel_error = np.linalg.norm(mg.linear(x, qw) - quantized) / np.linalg.norm(quantized)
    quantization_error = np.linalg.norm(quantized - original) / np.linalg.norm(original)
    print(f"layer    M = {args.m}, N = {_N}, K = {_K}; {w.nbytes:,} bytes packed to {qw.nbytes:,}")
    print(f"backend  {backend}")
    print(f"tile     {tile}")
    print(f"error    {kernel_error:.1e} from the product, {quantization_error:.1e} from quantizing")
    print(f"time     {wall_microseconds(lambda: mg.linear(x, qw)):,.0f} us {timed}")
