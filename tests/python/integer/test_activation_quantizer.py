import copy
import pickle

import numpy as np
import pytest
from integer_places import assert_same, normal, on_frameworks, on_kernels, put, strided_views

import mixgemm as mg
from mixgemm.arrays import to_numpy, view_of

either_scaling = pytest.mark.parametrize("block_size", [128, None])


def by_the_rule(x, block_size):
    """Codes and scales, one block at a time."""
    x = x.astype(np.float32)
    blocks = np.split(x, range(block_size, x.shape[-1], block_size), -1) if block_size else [x]
    largest = [np.abs(block).max(-1, keepdims=True) for block in blocks]
    codes = [
        np.floor(127 * (block / top) + 0.5) for block, top in zip(blocks, largest, strict=True)
    ]
    return np.concatenate(codes, -1).astype(np.int8), np.concatenate(largest, -1) / 127


def check(x, block_size, place):
    xq = mg.quantize_activations(put(x, place), block_size=block_size)
    codes, scales = by_the_rule(x, block_size)
    assert_same(xq.codes, codes)
    assert_same(xq.scales, scales)
    return xq


@on_kernels
def test_halves_round_up(place):
    xq = mg.quantize_activations(put(np.float16([254, 1, -1, 5, -5]), place))
    assert_same(xq.codes, np.int8([127, 1, 0, 3, -2]))
    assert_same(xq.scales, np.float32([2]))


@on_kernels
@either_scaling
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_any_shape_and_type(place, block_size, dtype):
    for shape in [(1,), (3, 93), (2, 3, 256), (5, 1234), (0, 200), (2, 0, 128)]:
        check(normal(shape, dtype), block_size, place)


@on_frameworks
@either_scaling
def test_results_have_the_kind_and_place_of_x_even_after_pickling(place, block_size):
    values = normal((2, 3, 200))
    x, xq = put(values, place), check(values, block_size, place)
    assert (xq.shape, xq.block_size) == ((2, 3, 200), block_size)
    assert xq.dtype == getattr(x, "dtype", values.dtype)
    # The library's own memory cannot be pickled, but a copy takes the same road.
    for result in xq, copy.copy(xq) if place == "cuda" else pickle.loads(pickle.dumps(xq)):
        for array, expected in zip(
            (result.codes, result.scales), by_the_rule(values, block_size), strict=True
        ):
            assert (type(array), view_of(array).device) == (type(x), view_of(x).device)
            assert_same(array, expected)


@on_kernels
@either_scaling
def test_strides(place, block_size):
    for view in strided_views(normal((6, 1024))).values():
        check(view, block_size, place)


@on_kernels
@pytest.mark.parametrize(("dtype", "mantissas"), [("float16", 1024), ("bfloat16", 128)])
@pytest.mark.parametrize("sign", [1, -1])
def test_every_16_bit_quotient_rounds_by_the_rule(place, dtype, mantissas, sign):
    """Row i holds the values from 2**-8 up to the i-th above 1, which covers every tie."""
    values = np.arange(0x4000 - 9 * mantissas, 0x4000, dtype=np.uint16).view(dtype)
    x = np.minimum(values, values[-mantissas:, None])
    check(x if sign > 0 else -x, None, place)


@on_kernels
@pytest.mark.parametrize(
    ("dtype", "size"),
    [
        ("float16", 1e-6),
        ("bfloat16", 1e7),
        *((dtype, size) for dtype in ("bfloat16", "float32") for size in (1e-39, 8e37)),
    ],
)
def test_the_ends_of_the_range(place, dtype, size):
    check((normal((4, 256), "float64") * size).astype(dtype), 128, place)


@on_kernels
@either_scaling
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_zero_and_non_finite_rows_show_in_their_scales_alone(place, block_size, dtype):
    x = normal((5, 256), dtype)
    codes, scales = by_the_rule(x, block_size)
    x[0, 130], x[1, 255], x[2, 128], x[3] = np.nan, np.inf, -np.inf, 0
    codes[:4, block_size:], codes[3] = 0, 0
    scales[:3, -1], scales[3] = [np.nan, np.inf, np.inf], 0
    xq = mg.quantize_activations(put(x, place), block_size=block_size)
    assert_same(xq.codes, codes)
    assert_same(xq.scales, scales)


@either_scaling
def test_the_error_is_at_most_half_a_step(block_size):
    x = normal((16, 512), "float32")
    xq = mg.quantize_activations(x, block_size=block_size)
    steps = np.repeat(to_numpy(xq.scales), block_size or 512, axis=1)
    assert np.all(np.abs(xq.codes * steps - x) <= 0.5001 * steps)


@pytest.mark.parametrize(
    ("x", "block_size", "error", "message"),
    [
        ([1.0], 128, TypeError, "x is a list"),
        (np.ones(4, np.int8), 128, TypeError, "x has type int8"),
        (np.ones((), np.float16), 128, ValueError, "x is a scalar"),
        (np.ones((2, 0)), 128, ValueError, r"x has shape \(2, 0\)"),
        (np.ones(4), 64, ValueError, "block_size=64: use 128"),
        (np.ones(4), 128.0, ValueError, "block_size=128.0"),
    ],
)
def test_bad_input(x, block_size, error, message):
    with pytest.raises(error, match=message):
        mg.quantize_activations(x, block_size=block_size)
