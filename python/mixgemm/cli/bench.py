"""Time a layer of any shape and format.

On a GPU, a CUDA graph runs through enough copies of the weight that none is found in L2. "chained"
products follow each other directly; "isolated" ones have an ordinary kernel between them, as in a
PyTorch model. That needs PyTorch or CuPy; otherwise whole calls on NumPy arrays are timed.
"""

import argparse
from functools import partial
from typing import TYPE_CHECKING, Any

from mixgemm.cli.options import (
    add_expert_arguments,
    add_format_arguments,
    add_input_argument,
    positive_integer,
    scheme_of,
)

if TYPE_CHECKING:
    from mixgemm.tuning.recorders import Recorder
    from mixgemm.weights.weight import QuantizedWeight


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--m", type=positive_integer, nargs="+", default=[1, 16, 256], help="numbers of tokens")
    add("--n", type=positive_integer, default=4096, help="output channels (default: 4096)")
    add("--k", type=positive_integer, default=4096, help="input channels (default: 4096)")
    add_expert_arguments(parser)
    add_format_arguments(parser)
    add_input_argument(parser)
    add("--dtype", choices=("bfloat16", "float16", "float32"), help="of the activations")
    add("--tile", help="a tile as `mixgemm plan` prints it (default: the automatic choice)")
    add("--framework", choices=("torch", "cupy", "numpy"), help="(default: the first that works)")


def run(args: argparse.Namespace) -> None:
    from mixgemm.arrays import CPU, resolve_device
    from mixgemm.tuning.recorders import find_framework

    scheme_of(args)  # refuses bad options before any work
    if args.experts or args.top_k:
        return _time_experts(args)
    if args.framework in ("torch", "cupy"):
        resolve_device("cuda")  # says why, if there is no GPU
    elif args.framework == "numpy" or resolve_device("auto") == CPU:
        return _time_calls(args)
    try:
        framework = find_framework(args.framework)
    except ImportError as error:
        if args.framework:
            raise
        print(f"Note: {error}")
        return _time_calls(args)
    return _time_kernels(args, framework)


def _time_kernels(args: argparse.Namespace, framework: "Recorder") -> None:
    from mixgemm.dispatch import choose_tile
    from mixgemm.ops.linear import problem_of
    from mixgemm.tuning.timer import Timer
    from mixgemm.tuning.workload import cold_copies, linear_calls

    dtype = args.dtype or framework.default_dtype
    copies = cold_copies(_quantize(framework.normal((args.n, args.k), dtype), args))
    inputs = [framework.normal((m, args.k), dtype) for m in args.m]
    problems = [problem_of(x, copies[0], quantize_input=args.quantize_input) for x in inputs]
    tiles = [choose_tile(problem, gpu, args.tile) for problem, gpu in problems]
    timer = Timer(framework)
    print(f"{copies[0]} on {problems[0][1].name}, {dtype} activations from {framework.name}")
    print(f"{'M':>6} {'chained us':>11} {'isolated us':>12} {'GB/s':>7} {'TFLOP/s':>8}  tile")
    for m, x, tile in zip(args.m, inputs, tiles, strict=True):
        calls = linear_calls(x, copies, tile=args.tile, quantize_input=args.quantize_input)
        chained, isolated = timer.compare({m: timer.capture(calls, m)})[m]
        rates = (
            f"{copies[0].nbytes / chained / 1e3:7.0f} {2e-6 * m * args.n * args.k / chained:8.1f}"
        )
        print(f"{m:6} {chained:11.2f} {isolated:12.2f} {rates}  {tile}", flush=True)


def _time_experts(args: argparse.Namespace) -> None:
    from mixgemm.arrays import resolve_device
    from mixgemm.dispatch.expert_choice import expert_chooser
    from mixgemm.dispatch.expert_layer import ExpertShape
    from mixgemm.tuning.expert_workload import ExpertWorkload
    from mixgemm.tuning.recorders import find_framework
    from mixgemm.tuning.timer import Timer

    if not (args.experts and args.top_k) or args.tile or args.framework == "numpy":
        raise ValueError("experts need --experts, --top-k and PyTorch or CuPy, and take no --tile")
    shape = ExpertShape(args.experts, args.top_k, args.k, args.n).checked()
    resolve_device("cuda")  # says why, if there is no GPU
    framework = find_framework(args.framework)
    dtype, timer = args.dtype or framework.default_dtype, Timer(framework)
    work = ExpertWorkload(
        framework, shape, partial(_quantize, args=args), dtype, args.quantize_input
    )
    layer, gpu = work.layer()
    print(f"{shape}, {scheme_of(args)}, on {gpu.name}, {dtype} activations from {framework.name}")
    print(f"{'M':>6} {'chained us':>11} {'isolated us':>12} {'TFLOP/s':>8}  routing and tiles")
    for m in args.m:
        chained, isolated = timer.compare({m: timer.capture(work.calls(work.inputs(m)), m)})[m]
        rate, choice = (
            6e-6 * m * args.top_k * args.n * args.k / chained,
            expert_chooser(layer, gpu)(m),
        )
        print(f"{m:6} {chained:11.2f} {isolated:12.2f} {rate:8.1f}  {choice}", flush=True)


def _time_calls(args: argparse.Namespace) -> None:
    import numpy as np

    from mixgemm.arrays import numpy_dtype
    from mixgemm.ops.linear import linear
    from mixgemm.tuning.timer import wall_microseconds

    normal = np.random.default_rng(0).standard_normal
    weight, dtype = _quantize(normal((args.n, args.k), np.float32), args), args.dtype or "float16"
    if weight.device == "cpu" and args.tile:
        raise ValueError(f"--tile {args.tile}: tiles belong to the GPU, and none is usable here")
    what = "the CPU backend" if weight.device == "cpu" else "copies to and from the GPU included"
    print(f"{weight}, {dtype} activations from NumPy: whole calls, {what}")
    print(f"{'M':>6} {'us':>12}")
    for m in args.m:
        x = normal((m, args.k)).astype(numpy_dtype(dtype))
        call = partial(linear, x, weight, tile=args.tile, quantize_input=args.quantize_input)
        print(f"{m:6} {wall_microseconds(call):12.1f}", flush=True)


def _quantize(w: Any, args: argparse.Namespace) -> "QuantizedWeight":
    from mixgemm.ops.quantization import quantize

    return quantize(w, **scheme_of(args)._asdict())
