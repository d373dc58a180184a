"""The catalog's kernels against float64, and dispatch's arithmetic against the launchers'.

A sample runs by default, and `--every-kernel` runs them all. A new format needs no new test here.
"""

import zlib

import numpy as np
import pytest
from problems import SMALL_GPU, Answer, Placed, gaussian
from random_weights import BF16, random_codes_of, values_of

import mixgemm as mg
from mixgemm.arrays import View
from mixgemm.catalog.formats import FORMATS
from mixgemm.catalog.inputs import MAX_EXACT_DEPTH
from mixgemm.catalog.kernels import all_kernels
from mixgemm.dispatch import named_gpu, resources
from mixgemm.dispatch.legal import runnable, tile_kernels
from mixgemm.dispatch.problem import packed_problem
from mixgemm.ops.linear import problem_of
from mixgemm.weights.gpu_storage import native_storage
from mixgemm.weights.packing import layout_on_a_gpu
from mixgemm.weights.weight import plain_on_host


def call_options(input):
    """The type of x, and `quantize_input`."""
    name = input.name.removesuffix("_fused").replace("long_", "")
    return BF16 if name == "bf16" else np.float16, name if input.quantized else None


def run_kernel(kernel, rng, m, n, k, wanted, epilogue):
    """False if no tile of the kernel is `wanted`."""
    dtype, quantize_input = call_options(kernel.input)
    arguments = random_codes_of(rng, n, k, kernel.format)
    qw = mg.QuantizedWeight.from_codes(**arguments, device="cuda")
    values, options = {"x": gaussian(rng, m, k, dtype=dtype)}, {"quantize_input": quantize_input}
    problem, gpu = problem_of(values["x"], qw, **options)
    unfused = kernel.name.replace("_fused", "")
    tiles = [
        tile
        for tile, its_kernel in tile_kernels(problem, gpu).items()
        if its_kernel.name == unfused
        and (m <= resources.max_fused_tokens(tile, its_kernel, problem, gpu)) == kernel.input.fused
        and wanted(tile)
    ]
    if not tiles:
        return False
    if epilogue:
        options |= {"activation": "silu", "gated": True}
        values |= {"bias": gaussian(rng, n), "residual": gaussian(rng, m, n // 2)}
    placed = {name: Placed(value, "cuda", "padded") for name, value in values.items()}
    arrays = {name: p.array for name, p in placed.items()}
    tile = tiles[rng.integers(len(tiles))]
    result = mg.linear(qw=qw, **arrays, **options, tile=tile)
    Answer(w=values_of(**arguments), **values, **options).check({f"{tile} {m}x{n}x{k}": result})
    return True


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=SMALL_GPU)])
def test_it_matches_float64(kernel_name, device):
    kernel, rng = (
        all_kernels()[kernel_name],
        np.random.default_rng(zlib.crc32(kernel_name.encode())),
    )
    tokens, channels, _ = kernel.spec.threadblock
    m, n, k = tokens + 3, channels + 48, 1024
    if kernel.input.fused:
        m = 2
    if "long_row" in kernel.input.name:
        m, n, k = 3, 16, MAX_EXACT_DEPTH + 256
    ran = [
        run_kernel(kernel, rng, m, n, k, lambda tile: tile.split_k == 1, epilogue=False),
        run_kernel(kernel, rng, m, n + 6, k + 256, lambda tile: tile.split_k > 1, epilogue=True),
    ]
    if kernel.input.fused and kernel.spec.family == "decode":  # int8 goes straight into registers
        ran.append(run_kernel(kernel, rng, 11, n, k, lambda tile: True, epilogue=True))
    assert any(ran) or (kernel.needs_hopper and mg.plan(4096, 4096, 4096).tile.family == "mma")


@pytest.mark.parametrize("gpu", ["H100", "L4"])
@pytest.mark.parametrize("format", FORMATS)
def test_dispatch_and_the_launchers_agree_on_what_a_block_takes(format, gpu):
    native, gpu = pytest.importorskip("mixgemm._native"), named_gpu(gpu)
    m, n, k = 512, 16, 2048
    arguments = random_codes_of(np.random.default_rng(0), n, k, FORMATS[format])
    layout = layout_on_a_gpu(
        plain_on_host(mg.QuantizedWeight.from_codes(**arguments, device="cpu"))
    )
    storage = native_storage(layout)
    for input in {
        kernel.input for kernel in all_kernels().values() if kernel.format.name == format
    }:
        dtype, quantize_input = call_options(input)
        problem = packed_problem(m, layout, quantize_input or input.name)
        assert (problem.format, problem.record_bytes) == (format, storage.record_bytes)
        if runnable(problem, gpu) != problem:
            continue
        x = View.dense(0, (m, k), np.dtype(dtype).name, 0)
        for tile, kernel in tile_kernels(problem, gpu).items():
            gemm, taken = native.Gemm(None, kernel.spec, tile, gpu.hopper), []
            for out_type in x.dtype, "float32":  # Only the first lets a block persist.
                out = View.dense(0, (m, n), out_type, 0)
                call = x, k, quantize_input or "float", False, None, None, False, None, out
                taken.append(native.Linear(storage, gemm, *call).resources)
            threads, registers, shared_bytes = max(taken)
            assert (threads // 32, registers) == resources.warps_and_registers(tile, kernel.spec)
            assert shared_bytes == resources.shared_bytes(tile, problem, gpu), tile
