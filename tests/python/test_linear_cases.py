"""Inputs of the kinds that have broken other libraries, on the CPU and in every kernel family."""

import numpy as np
import pytest
from problems import (
    ACTIVATIONS,
    DEVICES,
    INPUTS,
    PLACEMENTS,
    Answer,
    Placed,
    gaussian,
    results_by_tile,
    same_bits,
    sample_tiles,
)
from random_weights import BF16, FORMATS, ONE_OF_EACH_MODE, random_codes, random_weight, values_of

import mixgemm as mg

from_codes = mg.QuantizedWeight.from_codes
on_each_device = pytest.mark.parametrize("device", DEVICES)
on_each_real_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)
with_each_input = pytest.mark.parametrize("quantize_input", INPUTS)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def check_each_family(x, qw, w, **options):
    Answer(x, w, **options).check(results_by_tile(x, qw, **options))


@on_each_real_device
@with_each_input
def test_tail_of_k_in_a_split(device, quantize_input):
    codes, scales = np.full((128, 5440), 9, np.uint8), np.full((128, 170), 1 / 64, np.float16)
    qw = from_codes(codes, scales, bits=4, group_size=32, device=device)
    x = np.ones((16, 5440), np.float16)
    for tile, y in results_by_tile(x, qw, quantize_input=quantize_input).items():
        assert (y == 85).all(), tile


@on_each_real_device
@with_each_input
def test_many_groups(rng, device, quantize_input):
    qw, w = random_weight(rng, 128, 33024, device=device)
    x = gaussian(rng, 16, 33024)
    x[:, :-128] = 0
    check_each_family(x, qw, w, quantize_input=quantize_input)


@on_each_device
@pytest.mark.parametrize("m", [8, 9])
@pytest.mark.parametrize("quantize_input", INPUTS[:2])
def test_nothing_is_read_or_written_past_the_end(rng, device, m, quantize_input):
    qw, w = random_weight(rng, 512, 128, device=device)
    values = {"x": gaussian(rng, m, 128), "bias": gaussian(rng, 512)}
    values["residual"] = gaussian(rng, m, 512)
    answer = Answer(w=w, **values, quantize_input=quantize_input)
    placed = {name: Placed(value, device, "padded") for name, value in values.items()}
    arguments = {name: p.array for name, p in placed.items()} | {"quantize_input": quantize_input}
    for tile in sample_tiles(qw=qw, **arguments):
        out = Placed(np.zeros((m, 512), np.float16), device, "padded")
        answer.check({tile: mg.linear(qw=qw, **arguments, tile=tile, out=out.array)})
        assert all(p.surroundings_are_intact() for p in (out, *placed.values())), tile


@on_each_device
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("gated", [False, True])
def test_epilogue_order(rng, device, activation, gated):
    qw, w = random_weight(rng, 42, 128, device=device)
    options = {
        "bias": gaussian(rng, 42, dtype=np.float32),
        "residual": gaussian(rng, 5, 21 if gated else 42, dtype=BF16),
    }
    check_each_family(gaussian(rng, 5, 128), qw, w, activation=activation, gated=gated, **options)


@on_each_device
@with_each_input
def test_signs_of_scales(rng, device, quantize_input):
    arguments = random_codes(rng, 64, 256)
    scales = np.resize(np.array([0.01, -0.01, -0.01, 0.01], np.float16), (64, 2))
    scales[3, 1], scales[5, 0], scales[7] = 0, 1e-6, 1e-6
    arguments["scales"] = scales
    qw, w = from_codes(**arguments, device=device), values_of(**arguments)
    check_each_family(gaussian(rng, 4, 256), qw, w, quantize_input=quantize_input)


@on_each_device
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("largest", [1e-20, 1.9921875, -2, 1e20])
def test_bfloat16_scales_of_any_size(rng, device, bits, largest):
    arguments = random_codes(rng, 32, 256, bits)
    arguments["scales"] = (largest * rng.uniform(0.5, 0.99, (32, 2))).astype(BF16)
    arguments["scales"][9, 1] = largest
    qw, w = from_codes(**arguments, device=device), values_of(**arguments)
    check_each_family(gaussian(rng, 4, 256, dtype=BF16), qw, w)


@on_each_device
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("quantize_input", INPUTS[:2])
def test_strided_activations_give_the_bits_of_a_contiguous_copy(rng, device, dtype, quantize_input):
    qw, _ = random_weight(rng, 24, 512, device=device)
    x = gaussian(rng, 3, 512, dtype=dtype)
    for tile, expected in results_by_tile(x, qw, quantize_input=quantize_input).items():
        options = {"tile": tile, "quantize_input": quantize_input}
        for placement in PLACEMENTS:
            y = mg.linear(Placed(x, device, placement).array, qw, **options)
            assert same_bits(y, expected), (tile, placement)


@on_each_device
@with_each_input
def test_narrow_sums(device, quantize_input):
    codes = np.repeat(np.array([[15, 1]], np.uint8), 2048, axis=1).repeat(64, axis=0)
    qw = from_codes(codes, np.ones((64, 32), np.float16), bits=4, group_size=128, device=device)
    x = np.full((1, 4096), 60, np.float16)
    for tile, y in results_by_tile(x, qw, quantize_input=quantize_input).items():
        assert (abs(y) <= (0.05 if quantize_input else 0)).all(), tile  # 60 / 127 is not exact


@on_each_device
@pytest.mark.parametrize(("code", "zero"), [(255, 0), (0, 255)])
def test_code_minus_zero_beyond_int8(device, code, zero):
    codes, zeros = np.full((16, 256), code, np.uint8), np.full((16, 2), zero, np.uint8)
    scales = np.full((16, 2), 0.25, np.float16)
    qw = from_codes(codes, scales, zeros=zeros, bits=8, group_size=128, device=device)
    for dtype in np.float16, BF16:
        for tile, y in results_by_tile(np.eye(3, 256, 126).astype(dtype), qw).items():
            assert (y == (code - zero) / 4).all(), tile


@on_each_device
@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(("bits", "dtype"), [(4, BF16), (8, np.float16)])
def test_every_format_on_a_ragged_shape(rng, device, name, bits, dtype):
    qw, w = random_weight(rng, 37, 301, bits, name, device)
    check_each_family(gaussian(rng, 3, 301, dtype=dtype), qw, w)


@on_each_device
def test_few_rows(rng, device):
    qw, w = random_weight(rng, 40, 192, device=device)
    for m in range(18):
        check_each_family(gaussian(rng, m, 192), qw, w)


@on_each_device
@with_each_input
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_non_finite_rows_stay_apart(rng, device, quantize_input, dtype):
    qw, _ = random_weight(rng, 40, 200, device=device)
    x = gaussian(rng, 5, 200, dtype=dtype)
    spoiled = x.copy()
    spoiled[1, 0], spoiled[3, 199] = np.nan, np.inf
    for tile, clean in results_by_tile(x, qw, quantize_input=quantize_input).items():
        y = mg.linear(spoiled, qw, tile=tile, quantize_input=quantize_input)
        assert not np.isfinite(y[1::2]).any(), tile
        assert same_bits(y[::2], clean[::2]), tile


@on_each_device
@pytest.mark.parametrize(("name", "k"), [("act_order", 512), ("g128", 384), ("g128_zeros", 400)])
def test_halves_along_k_sum_to_the_whole(rng, device, name, k):
    qw, w = random_weight(rng, 40, k, 4, name, device)
    x = gaussian(rng, 4, k)
    halves = [(part, qw.shard(rank, 2, axis=1)) for rank, part in enumerate(np.split(x, 2, 1))]
    Answer(x, w).check(sum(mg.linear(*half, out_dtype=np.float32) for half in halves))
    for part, shard in halves:
        check_each_family(part, shard, shard.dequantize())


@on_each_real_device
@with_each_input
@pytest.mark.parametrize("name", ["g128", "channel", "g32_offsets"])
def test_batch_invariance(rng, device, quantize_input, name):
    qw, w = random_weight(rng, 192, 2048, 4, name, device)
    row = gaussian(rng, 1, 2048, dtype=BF16)
    options = {"batch_invariant": True, "quantize_input": quantize_input, "out_dtype": np.float32}
    alone = mg.linear(row, qw, **options)
    Answer(row, w, quantize_input=quantize_input).check(alone)
    for m in 4, 16, 64, 257:
        x, positions = gaussian(rng, m, 2048, dtype=BF16), [0, m // 2 - 1, m - 1]
        x[positions] = row
        assert same_bits(mg.linear(x, qw, **options)[positions], alone.repeat(3, axis=0)), m


@on_each_real_device
@pytest.mark.parametrize("name", [*ONE_OF_EACH_MODE, "g48_float_zeros", "act_order"])
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("tiny", [False, True])
def test_error_in_norm_is_within_the_contract(rng, device, name, bits, tiny):
    arguments = random_codes(rng, 256, 1024, bits, name)
    shrink = 1e-6 / abs(arguments["scales"].astype(np.float32)).mean() if tiny else 1
    for table in {"scales", "offsets"} & set(arguments):
        arguments[table] = (arguments[table] * np.float32(shrink)).astype(arguments[table].dtype)
    qw = from_codes(**arguments, device=device)
    for dtype, bound in (np.float16, 5e-4), (BF16, 3e-3), (np.float32, 5e-4):
        x = gaussian(rng, 16, 1024, dtype=dtype) * dtype(64)  # keeps tiny results normal
        answer = Answer(x, qw.dequantize())
        errors = {str(t): answer.relative_error(y) for t, y in results_by_tile(x, qw).items()}
        assert all(error <= bound for error in errors.values()), (dtype, errors)


@on_each_device
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["g128", "act_order"])
def test_wide_activations_neither_overflow_nor_vanish(rng, device, dtype, name):
    qw, w = random_weight(rng, 24, 300, 4, name, device)
    x = gaussian(rng, 5, 300, dtype=dtype) * np.array([[1e30], [1e6], [0], [1e-9], [1e-25]], dtype)
    assert mg.linear(x, qw).dtype == dtype
    check_each_family(x, qw, w)


@on_each_device
@pytest.mark.parametrize(("m", "k"), [(70, 520), (8, 4104), (130, 4200)])
def test_act_order_with_many_activations(rng, device, m, k):
    qw, w = random_weight(rng, 16, k, name="act_order", device=device)
    x = gaussian(rng, m, k)
    assert Answer(x, w).fault(mg.linear(x, qw)) is None
