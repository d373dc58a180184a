"""`linear` with int8 activations, on inputs of the kinds that broke other libraries."""

import numpy as np
import pytest
from integer_places import assert_same, integers, normal, on_kernels, put

import mixgemm as mg
from mixgemm.arrays import to_numpy

BLOCK_SIZES = {"int8_row": None, "int8_block128": 128}
either_scaling = pytest.mark.parametrize("scaling", BLOCK_SIZES)
either_width = pytest.mark.parametrize("bits", [4, 8])


def weight(place, n, k, bits=4, group_size=128, scales=None, **options):
    if scales is None:
        groups = -(-k // (group_size or k))
        scales = np.random.default_rng(1).uniform(0.005, 0.02, (n, groups)).astype(np.float16)
    codes = integers((n, k), np.uint8) >> 8 - bits
    return mg.QuantizedWeight.from_codes(
        codes, scales, bits=bits, group_size=group_size, device=place, **options
    )


def restored(x, scaling):
    """The float64 values that the codes and scales stand for."""
    xq = mg.quantize_activations(x, block_size=BLOCK_SIZES[scaling])
    steps = np.repeat(xq.scales, xq.block_size or x.shape[1], axis=1)[:, : x.shape[1]]
    return xq.codes * steps.astype(np.float64)


def check(x, qw, scaling, place, bias=None):
    """Only float32's rounding is left once the quantized activations are the reference's too."""
    y = mg.linear(put(x, place), qw, put(bias, place), quantize_input=scaling, out_dtype="float32")
    values, weights = restored(x, scaling), qw.dequantize().astype(np.float64)
    expected = values @ weights.T + (0 if bias is None else bias)
    bound = 1e-5 * (np.abs(values) @ np.abs(weights).T + np.abs(expected))
    assert np.all(np.abs(to_numpy(y) - expected) <= bound)
    return to_numpy(y)


@on_kernels
@either_scaling
@either_width
@pytest.mark.parametrize("group_size", [None, 16, 32, 128, 256])
@pytest.mark.parametrize("addend", [None, "zeros", "offsets"])
def test_every_scale_mode_on_a_ragged_shape(place, scaling, bits, group_size, addend):
    n, k = 21, 300
    shape = n, -(-k // (group_size or k))
    addends = {"zeros": integers(shape, np.uint8, 2) >> 8 - bits, "offsets": normal(shape) / 8}
    qw = weight(place, n, k, bits, group_size, **({addend: addends[addend]} if addend else {}))
    for m in (1, 19):
        check(normal((m, k)), qw, scaling, place, bias=normal(n, "float32"))


@on_kernels
@either_scaling
@either_width
def test_integer_sums_are_exact(place, scaling, bits):
    codes, x = integers((33, 384), np.uint8) >> 8 - bits, integers((5, 384), np.int8).clip(-127)
    x[:, ::128] = 127  # so that every scale is 1
    qw = mg.QuantizedWeight.from_codes(codes, None, bits=bits, group_size=None, device=place)
    y = mg.linear(put(x.astype(np.float16), place), qw, quantize_input=scaling, out_dtype="float32")
    assert_same(y, (x @ (codes.astype(np.int64) - 2 ** (bits - 1)).T).astype(np.float32))


@on_kernels
@either_scaling
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("m", [0, 1, 2, 8, 17])
def test_quantizing_on_the_way_gives_the_bits_of_the_two_calls(place, scaling, dtype, m):
    qw, x = weight(place, 40, 520), normal((m, 520), dtype)
    expected = to_numpy(mg.linear(put(x, place), qw, quantize_input=scaling))
    assert (expected.shape, expected.dtype) == ((m, 40), x.dtype)
    for source in (put(x, place), x):  # a NumPy x makes a round trip
        xq = mg.quantize_activations(source, block_size=BLOCK_SIZES[scaling])
        assert to_numpy(mg.linear(xq, qw)).tobytes() == expected.tobytes()


@on_kernels
@either_scaling
def test_scales_of_either_sign_zero_and_tiny(place, scaling):
    scales = np.resize(np.float16([0.01, -0.01]), (64, 2))
    scales[3, 0], scales[5] = 0, 1e-6
    check(normal((4, 256)), weight(place, 64, 256, scales=scales), scaling, place)


@on_kernels
@either_scaling
@pytest.mark.parametrize(("dtype", "size"), [("float16", 0.01), ("bfloat16", 1e7)])
def test_activation_scales_neither_underflow_nor_overflow(place, scaling, dtype, size):
    qw = weight(place, 16, 256, scales=np.full((16, 2), 2e-4, np.float16))
    check(np.full((2, 256), size, dtype), qw, scaling, place)


@on_kernels
@either_scaling
def test_zero_blocks_give_zeros(place, scaling):
    x = normal((3, 256))
    x[0], x[1, :128] = 0, 0
    assert not check(x, weight(place, 16, 256), scaling, place)[0].any()


@on_kernels
@either_scaling
@pytest.mark.parametrize("group_size", [None, 128])
def test_a_code_minus_its_zero_may_exceed_int8(place, scaling, group_size):
    codes, zeros = np.uint8([[255], [0]]), np.uint8([[0], [255]])
    groups = 2 if group_size else 1
    qw = mg.QuantizedWeight.from_codes(
        codes.repeat(256, 1),
        np.full((2, groups), 0.25, np.float16),
        bits=8,
        group_size=group_size,
        zeros=zeros.repeat(groups, 1),
        device=place,
    )
    y = mg.linear(put(np.eye(1, 256, 200, np.float16), place), qw, quantize_input=scaling)
    assert_same(y, np.float16([[63.75, -63.75]]))


@on_kernels
@either_scaling
@pytest.mark.parametrize("m", [3, 20])
def test_non_finite_rows_stay_so_and_change_no_other(place, scaling, m):
    qw, x = weight(place, 24, 256), normal((m, 256))
    clean = to_numpy(mg.linear(put(x, place), qw, quantize_input=scaling))
    x[0, 200], x[1, 3] = np.nan, np.inf
    y = to_numpy(mg.linear(put(x, place), qw, quantize_input=scaling))
    assert not np.isfinite(y[:2]).any()
    assert_same(y[2:], clean[2:])


@on_kernels
def test_act_order_weights_and_their_uneven_halves(place):
    group_index = np.random.default_rng(0).permutation(np.arange(512, dtype=np.int32) // 128)
    whole, x = weight(place, 24, 512, group_index=group_index), normal((5, 512))
    halves = [(whole.shard(rank, 2, axis=1), np.split(x, 2, axis=1)[rank]) for rank in (0, 1)]
    for qw, values in [(whole, x), *halves]:
        y = check(values, qw, "int8_row", place)
        xq = mg.quantize_activations(put(values, place), block_size=None)
        assert_same(mg.linear(xq, qw, out_dtype="float32"), y)
