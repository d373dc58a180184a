import numpy as np
import pytest
from integer_places import assert_same, integers, on_frameworks, on_kernels, put, strided_views

import mixgemm as mg


def exact(a, b):
    return (a.astype(np.int64) @ b.astype(np.int64).T).astype(np.int32)


def check(a, b, place):
    assert_same(mg.int8_matmul(put(a, place), put(b, place)), exact(a, b))


@on_frameworks
@pytest.mark.parametrize(
    ("leading", "n", "k"),
    [((), 1, 1), ((2, 9), 65, 93), ((70,), 130, 256), ((0,), 4, 16), ((3,), 0, 16), ((3,), 4, 0)],
)
def test_any_shape(place, leading, n, k):
    check(integers((*leading, k), np.int8), integers((n, k), np.int8, 1), place)


@on_kernels
def test_strides(place):
    for view in strided_views(integers((6, 128), np.int8)).values():
        other = integers((5, view.shape[-1]), np.int8, 1)
        check(view, other, place)
        if view.ndim == 2:
            check(other, view, place)


@on_kernels
def test_the_deepest_product_is_exact_and_one_deeper_is_refused(place):
    deepest = put(np.full((1, 131071), -128, np.int8), place)
    assert_same(mg.int8_matmul(deepest, deepest), np.int32([[2**31 - 2**14]]))
    deeper = put(np.full((1, 131072), -128, np.int8), place)
    with pytest.raises(ValueError, match=r"K = 131072.*the limit is 131071"):
        mg.int8_matmul(deeper, deeper)


@on_frameworks
@pytest.mark.parametrize(
    ("m", "segments", "k"),
    [
        (33, [256], 256),
        (5, [1024], 93),
        (5, [256, 64, 64], 48),
        (3, [1, 513], 16),
        (3, [1028, 4], 32),
        (0, [8], 16),
        (2, [8], 0),
    ],
)
def test_normalizing_on_the_way_equals_the_two_calls(place, m, segments, k):
    n = sum(segments)
    a, b = integers((m, k), np.int8), integers((n, k), np.int8, 1)
    operands = put(a, place), put(b, place)
    assert_same(mg.int8_matmul(*operands, normalize=True), mg.adaptive_normalize(exact(a, b)))

    addends = {"residual": integers((m, n), np.int8, 2), "bias": integers(n, np.int32, 3) >> 24}
    options = {"segments": segments, "shift": 8, "return_scale": True}
    expected = mg.adaptive_normalize(exact(a, b), **options, **addends)
    addends = {name: put(array, place) for name, array in addends.items()}
    results = mg.int8_matmul(*operands, normalize=True, **options, **addends)
    for result, values in zip(results, expected, strict=True):
        assert type(result) is type(operands[0])
        assert_same(result, values)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"a": np.ones((2, 8), np.uint8)}, TypeError, "a has type uint8; use int8"),
        ({"b": np.ones((8, 4), np.int8)}, ValueError, r"b has shape \(8, 4\).*needs \[N, 8\]"),
        ({"b": np.ones(8, np.int8)}, ValueError, r"b has shape \(8,\)"),
        ({"shift": 2}, ValueError, "need normalize=True"),
        ({"bias": np.ones(4, np.int8)}, ValueError, "need normalize=True"),
        ({"normalize": True, "segments": [8]}, ValueError, "sum to 4"),
    ],
)
def test_bad_input(options, error, message):
    operands = {"a": np.ones((2, 8), np.int8), "b": np.ones((4, 8), np.int8)}
    with pytest.raises(error, match=message):
        mg.int8_matmul(**operands | options)
