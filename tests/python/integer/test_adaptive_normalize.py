import numpy as np
import pytest
from integer_places import (
    assert_same,
    integers,
    on_any_gpu,
    on_frameworks,
    on_kernels,
    put,
    strided_views,
)

import mixgemm as mg
from mixgemm.arrays import to_numpy

INT_MIN, INT_MAX = -(2**31), 2**31 - 1


def by_the_rule(values):
    values = values.astype(np.float32)
    scale = np.float32(127) / (np.abs(values).max(-1, keepdims=True) + np.float32(1e-9))
    fractions, whole = np.modf(values * scale)
    return np.clip(whole + np.sign(fractions) * (np.abs(fractions) >= 0.5), -127, 127).astype("i1")


@on_kernels
@pytest.mark.parametrize("padding", ["none", "to whole vectors"])
@pytest.mark.parametrize(
    ("row", "codes"),
    [
        ([254, 1, -1, 5, -5], [127, 1, -1, 3, -3]),
        ([30, 15], [127, 63]),
        ([0, 0, 0], [0, 0, 0]),
        ([INT_MIN, 1, 5], [-127, 0, 0]),
        ([127 << 24, (1 << 23) - 1, 1 << 23], [127, 0, 1]),
    ],
)
def test_worked_rows(place, padding, row, codes):
    zeros = [] if padding == "none" else [0] * (8 - len(row))
    assert_same(mg.adaptive_normalize(put(np.int32(row + zeros), place)), np.int8(codes + zeros))


@on_kernels
@pytest.mark.parametrize(
    "shape", [(7, 1), (2, 3, 255), (9, 256), (3, 4096), (1, 999_999), (2, 1_000_000), (0, 8)]
)
def test_any_width(place, shape):
    acc = integers(shape, np.int32) >> 9
    assert_same(mg.adaptive_normalize(put(acc, place)), by_the_rule(acc))


@on_kernels
def test_every_small_quotient(place):
    """Small sums meet the most ties."""
    acc = np.clip(np.arange(-512, 512), *np.outer([-1, 1], np.arange(512))[..., None]).astype("i4")
    assert_same(mg.adaptive_normalize(put(acc, place)), by_the_rule(acc))


@on_frameworks
@pytest.mark.parametrize("segments", [(256, 64, 64), (5, 1, 90)])
@pytest.mark.parametrize("addend_type", [np.int8, np.int32])
def test_all_the_options(place, segments, addend_type):
    shape = (2, 3, sum(segments))
    acc = integers(shape, np.int32) >> (20 if addend_type is np.int8 else 0)
    residual, bias = integers(shape, addend_type, 1), integers(shape[-1], addend_type, 2)
    values = np.clip(acc.astype(np.int64) // 8 + residual + bias, INT_MIN, INT_MAX)
    parts = np.split(values, np.cumsum(segments)[:-1], -1)

    acc, residual, bias = (put(array, place) for array in (acc, residual, bias))
    codes, scales = mg.adaptive_normalize(
        acc, segments=segments, shift=3, residual=residual, bias=bias, return_scale=True
    )
    assert type(codes) is type(scales) is type(acc)
    assert_same(codes, np.concatenate([by_the_rule(part) for part in parts], -1))
    steps = np.repeat(to_numpy(scales).astype(np.float64), segments, -1)
    assert np.all(np.abs(to_numpy(codes) * steps - values) <= 0.5001 * steps)


@on_kernels
def test_shifts_floor_and_the_exact_sum_saturates(place):
    def normalize(acc, shift=0, **addends):
        addends = {name: put(np.int32(values), place) for name, values in addends.items()}
        return mg.adaptive_normalize(put(np.int32(acc), place), shift=shift, **addends)

    assert_same(normalize([254, -1, -3, 3], shift=1), np.int8([127, -1, -2, 1]))
    assert_same(normalize([INT_MIN, INT_MAX], shift=31), np.int8([-127, 0]))
    big = [INT_MAX, INT_MIN, 1 << 28, INT_MAX]
    assert_same(
        normalize(big, residual=big, bias=[1, -1, 0, INT_MIN]), np.int8([127, -127, 32, 127])
    )


@on_kernels
def test_strides(place):
    residuals = strided_views(integers((6, 128), np.int8))
    bias = integers(256, np.int32, 1) >> 24
    for name, acc in strided_views(integers((6, 128), np.int32, 2) >> 22).items():
        assert_same(mg.adaptive_normalize(put(acc, place)), by_the_rule(acc))
        dense, residual, row = acc.copy(), residuals[name], bias[::2][: acc.shape[-1]]
        for addends in ({"residual": residual}, {"bias": row}):
            options = {key: put(value, place) for key, value in addends.items()}
            codes = mg.adaptive_normalize(put(dense, place), **options)
            assert_same(codes, by_the_rule(sum(addends.values(), dense)))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"acc": np.ones(4, np.int64)}, TypeError, "acc has type int64; use int32"),
        ({"acc": np.ones((2, 0), np.int32)}, ValueError, "a row needs 1 to"),
        ({"segments": (4, 3)}, ValueError, r"segments=\(4, 3\).* sum to 8"),
        ({"segments": (8, 0)}, ValueError, "positive widths"),
        ({"segments": (4.0, 4.0)}, ValueError, "positive widths"),
        ({"segments": 2}, ValueError, "segments=2"),
        ({"shift": 32}, ValueError, "shift=32.* 0 to 31"),
        ({"shift": -1}, ValueError, "shift=-1"),
        ({"residual": np.ones(8, np.int8)}, ValueError, r"residual has shape \(8,\).*\(2, 8\)"),
        ({"bias": np.ones(8, np.float32)}, TypeError, "bias has type float32; use int8 or int32"),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        mg.adaptive_normalize(**{"acc": np.ones((2, 8), np.int32), **options})


@on_any_gpu
def test_arguments_share_a_device(place):
    with pytest.raises(ValueError, match="bias is on cpu; move it to cuda:0"):
        mg.adaptive_normalize(put(np.ones((2, 8), np.int32), place), bias=np.ones(8, np.int8))
