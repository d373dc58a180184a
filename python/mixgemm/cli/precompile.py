"""Compile the kernels that your layers need, so that no call waits for one. It needs no GPU.

A quantized model brings its own formats. Shapes, configs and float models take the options below.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path

from mixgemm.catalog.formats import CHUNK
from mixgemm.cli.options import (
    SHAPES_HELP,
    add_format_arguments,
    add_gpu_argument,
    add_input_argument,
    scheme_of,
    shapes_of,
    written_shape,
)
from mixgemm.dispatch.expert_layer import ExpertLayer, ExpertShape
from mixgemm.dispatch.problem import Problem, input_name, packed_problem, quantized_problem
from mixgemm.tuning.shapes import expert_shapes_in_config

_DTYPES = ("float16", "bfloat16")
_WEIGHT_SUFFIXES = (".safetensors", ".gguf", ".onnx")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "layers",
        nargs="+",
        metavar="LAYER",
        help=f"{SHAPES_HELP}; a config.json; or a model's folder, file or name on the hub",
    )
    add_gpu_argument(parser)
    add("--dtype", choices=_DTYPES, help="of the activations (default: both)")
    add_format_arguments(parser)
    add_input_argument(parser)
    add("--batch-invariant", action="store_true", help="for calls with batch_invariant=True")


def run(args: argparse.Namespace) -> None:
    from mixgemm.compiler import cache
    from mixgemm.compiler.machine_code import cache_key, compile_all, compiler_problem
    from mixgemm.dispatch.expert_choice import expert_chooser
    from mixgemm.dispatch.gpus import named_or_current_gpu
    from mixgemm.gpu.kernels import kernels_of, prebuilt

    gpu = named_or_current_gpu(args.gpu)
    if problem := compiler_problem(gpu.capability):
        raise RuntimeError(problem)
    needed = {
        kernel
        for layer in {layer for source in args.layers for layer in _layers(source, args)}
        for kernel in (
            kernels_of(layer, gpu)
            if isinstance(layer, Problem)
            else expert_chooser(layer, gpu).all_kernels()
        )
    }
    compiled = [kernel for kernel in needed if kernel.name not in prebuilt()]
    compile_all(compiled, gpu.capability, progress=True)
    if any(cache.read(cache_key(kernel, gpu.capability)) is None for kernel in compiled):
        raise OSError(
            f"{cache.folder()} did not keep every kernel: it is read-only or full, or "
            "MIXGEMM_CACHE_MB is too small; MIXGEMM_CACHE_DIR names another folder"
        )
    print(
        f"These layers use {len(needed)} kernels on the {gpu.name}: "
        f"{len(needed) - len(compiled)} are prebuilt, and {len(compiled)} are in {cache.folder()}"
    )


def _layers(source: str, args: argparse.Namespace) -> Iterator[Problem | ExpertLayer]:
    stored = list[Problem]()
    if not (written_shape(source) or source.endswith("config.json")):
        stored, source = _stored_layers(source)
    for dtype in [args.dtype] if args.dtype else _DTYPES:
        if not stored:
            problem_of = partial(_problem_from_options, args, dtype)
            for shape in shapes_of(source):
                yield (
                    shape.layer(problem_of)
                    if isinstance(shape, ExpertShape)
                    else problem_of(*shape)
                )
            continue
        input = input_name(dtype, args.quantize_input)
        layers = {p._replace(input=input, batch_invariant=args.batch_invariant) for p in stored}
        yield from layers
        if Path(source, "config.json").is_file():
            for shape in expert_shapes_in_config(Path(source)):
                yield from _stored_experts(shape, layers)


def _problem_from_options(args: argparse.Namespace, dtype: str, n: int, k: int) -> Problem:
    problem = quantized_problem(
        0, n, k, *scheme_of(args), dtype=dtype, quantize_input=args.quantize_input
    )
    return problem._replace(batch_invariant=args.batch_invariant)


def _stored_experts(shape: ExpertShape, layers: set[Problem]) -> Iterator[ExpertLayer]:
    """Every pair of a model's layers that could be an expert's two products."""
    fitting = (
        [p for p in layers if p.n == n and k <= p.k < 2 * k + CHUNK] for n, k in shape.products
    )
    return (ExpertLayer(pair, shape.experts, shape.top_k) for pair in product(*fitting))


def _stored_layers(source: str) -> tuple[list[Problem], str]:
    """A model's quantized layers, alone and merged, and its folder."""
    from mixgemm.checkpoints import load
    from mixgemm.weights.packing import layout_on_a_gpu
    from mixgemm.weights.weight import plain_on_host

    weights = (file for file in Path(source).rglob("*") if file.suffix.lower() in _WEIGHT_SUFFIXES)
    if Path(source, "config.json").is_file() and not any(weights):
        return [], source
    checkpoint = load(source, device="cpu")
    # One layer stands for all of its shape and format, since each must be read in full.
    kinds = {
        (x.shape, x.bits, x.group_size, *(part.dtype for part in x.parts), x.nbytes): name
        for name, x in checkpoint.layers.items()
    }
    layers = [
        packed_problem(0, layout_on_a_gpu(plain_on_host(checkpoint[name])), "bf16")
        for name in kinds.values()
    ]
    return [*layers, *_merged(layers)], str(checkpoint.folder)


def _merged(layers: list[Problem]) -> Iterator[Problem]:
    """Gate with up, and a query projection with a key and a value projection."""
    for first, other in product(layers, layers):
        if first._replace(n=0) == other._replace(n=0):
            yield first._replace(n=2 * first.n)
            if first.n % other.n == 0:
                yield first._replace(n=first.n + 2 * other.n)
