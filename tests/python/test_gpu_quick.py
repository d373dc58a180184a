"""Every family, scale mode and auxiliary kernel on small ragged shapes, with NumPy alone.

This is the file to run under compute-sanitizer, or with CUDA_FORCE_PTX_JIT=1.
"""

import numpy as np
import pytest
from problems import INPUTS, Answer, Placed, gaussian, on_device, results_by_tile, same_bits
from random_weights import BF16, ONE_OF_EACH_MODE, random_weight

import mixgemm as mg

pytestmark = [pytest.mark.gpu, pytest.mark.emulated]


@pytest.mark.parametrize("name", ONE_OF_EACH_MODE)
@pytest.mark.parametrize(("bits", "dtype"), [(4, np.float16), (8, BF16)])
@pytest.mark.parametrize("quantize_input", INPUTS)
def test_products(name, bits, dtype, quantize_input):
    rng = np.random.default_rng(0)
    qw, w = random_weight(rng, 42, 392, bits, name, "cuda")
    for m, epilogue in (1, {}), (19, {"activation": "silu", "gated": True}):
        x = gaussian(rng, m, 392, dtype=dtype)
        options = {"bias": gaussian(rng, 42), "quantize_input": quantize_input, **epilogue}
        Answer(x, w, **options).check(results_by_tile(x, qw, **options))


@pytest.mark.parametrize("m", [3, 131, 259])
@pytest.mark.parametrize("name", ["g128", "act_order"])
@pytest.mark.parametrize(
    ("dtype", "quantize_input"), [(BF16, None), ("f4", None), ("f8", "int8_row")]
)
def test_activations_that_need_preparing(m, name, dtype, quantize_input):
    rng = np.random.default_rng(0)
    qw, w = random_weight(rng, 9, 203, 4, name, "cuda")
    x = gaussian(rng, m, 203, dtype=dtype)
    out = Placed(np.zeros((m, 9), dtype), "cuda", "transposed").array
    mg.linear(Placed(x, "cuda", "every_other").array, qw, quantize_input=quantize_input, out=out)
    Answer(x, w, quantize_input=quantize_input).check(out)


def test_quantized_activations_with_an_act_order_weight():
    rng = np.random.default_rng(0)
    qw, w = random_weight(rng, 9, 203, 4, "act_order", "cuda")
    x = gaussian(rng, 5, 203)
    xq = mg.quantize_activations(on_device(x, "cuda"), block_size=None)
    Answer(x, w, quantize_input="int8_row").check(mg.linear(xq, qw))


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("group_size", [None, 48])
def test_quantizing_packing_and_unpacking(bits, group_size):
    w = gaussian(np.random.default_rng(0), 19, 203)
    for symmetric in True, False:
        options = {"bits": bits, "group_size": group_size, "symmetric": symmetric}
        on_gpu, on_cpu = (mg.quantize(w, **options, device=d) for d in ("cuda", "cpu"))
        assert np.array_equal(on_gpu.dequantize(), on_cpu.dequantize())


def test_integer_products_and_normalization():
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-128, 128, (rows, 77), np.int8) for rows in (19, 45))
    sums = a.astype(np.int32) @ b.astype(np.int32).T
    codes = mg.adaptive_normalize(sums)
    a, b = on_device(a, "cuda"), on_device(b, "cuda")
    assert same_bits(mg.int8_matmul(a, b), sums)
    assert same_bits(mg.adaptive_normalize(on_device(sums, "cuda")), codes)
    assert same_bits(mg.int8_matmul(a, b, normalize=True), codes)
