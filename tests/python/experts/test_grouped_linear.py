"""`grouped_linear` against float64, on every backend."""

import numpy as np
import pytest
from expert_layers import assert_close, gate, random_experts
from problems import DEVICES, INPUTS, PLACEMENTS, Answer, Placed, gaussian, on_device, same_bits
from random_weights import BF16, ONE_OF_EACH_MODE

import mixgemm as mg
from mixgemm.arrays import to_numpy


def run(x, experts, ends, **options):
    arrays = {"x": x, "ends": np.array(ends, np.int32), **options}
    placed = {
        name: on_device(value, experts.device) if isinstance(value, np.ndarray) else value
        for name, value in arrays.items()
    }
    return to_numpy(mg.grouped_linear(experts=experts, **placed))


def check(y, x, values, ends, bias=None, residual=None, **options):
    for e, rows in enumerate(map(slice, [0, *ends], ends)):
        if rows.start < rows.stop:
            addends = {"bias": bias, "residual": residual}
            picks = {"bias": e, "residual": rows}
            own = {name: a[picks[name]] for name, a in addends.items() if a is not None}
            Answer(x[rows], values[e], **own, **options).check(y[rows])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", [*ONE_OF_EACH_MODE, "act_order"])
def test_formats(device, name):
    rng, ends = np.random.default_rng(0), [2, 2, 7]
    experts, values = random_experts(rng, 3, 37, 300, device, name)
    x = gaussian(rng, 7, 300)
    check(run(x, experts, ends), x, values, ends)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("ends", [[0, 0, 0, 0], [0, 0, 1, 1], [0, 150, 150, 150], [1, 18, 18, 90]])
def test_empty_and_crowded_experts(device, ends):
    rng = np.random.default_rng(0)
    experts, values = random_experts(rng, 4, 24, 64, device)
    x = gaussian(rng, ends[-1], 64, dtype=BF16)
    y = run(x, experts, ends)
    assert (y.shape, y.dtype) == ((ends[-1], 24), BF16)
    check(y, x, values, ends)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("ends", "meant"),
    [
        ([2, 3, 4], [2, 3, 4]),
        ([-5, 4, 2], [0, 4, 4]),
        ([3, 2**31 - 1, 5], [3, 6, 6]),
        ([-(2**31), -1, 0], [0, 0, 0]),
    ],
)
def test_ends_are_clamped_and_the_remaining_rows_are_zero(device, ends, meant):
    rng = np.random.default_rng(0)
    experts, values = random_experts(rng, 3, 24, 64, device)
    x, bias = gaussian(rng, 6, 64), gaussian(rng, 3, 24)
    out = Placed(np.ones((6, 24), np.float16), device)
    y = run(x, experts, ends, bias=bias, out=out.array)
    check(y, x, values, meant, bias)
    assert not y[meant[-1] :].any()
    assert out.surroundings_are_intact()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("quantize_input", INPUTS)
def test_epilogue(device, quantize_input):
    rng, ends = np.random.default_rng(0), [3, 8]
    experts, values = random_experts(rng, 2, 48, 256, device, "g128")
    x, bias, residual = gaussian(rng, 8, 256), gaussian(rng, 2, 48), gaussian(rng, 8, 24)
    options = {"bias": bias, "residual": residual, "activation": "gelu", "gated": True}
    y = run(x, experts, ends, **options, quantize_input=quantize_input, out_dtype=np.float32)
    assert y.dtype == np.float32
    check(y, x, values, ends, **options, quantize_input=quantize_input)


@pytest.mark.parametrize("device", DEVICES)
def test_quantized_activations(device):
    rng, ends = np.random.default_rng(0), [3, 8]
    experts, values = random_experts(rng, 2, 48, 256, device, "g128")
    x = gaussian(rng, 8, 256)
    y = run(mg.quantize_activations(on_device(x, device)), experts, ends)
    check(y, x, values, ends, quantize_input="int8_block128")


@pytest.mark.parametrize("device", DEVICES)
def test_clamped_gate(device):
    rng = np.random.default_rng(0)
    experts, values = random_experts(rng, 1, 128, 64, device)
    x = 8 * gaussian(rng, 5, 64)
    sums = x.astype(np.float64) @ values[0].T
    assert (abs(sums) > 7).mean() > 0.1
    y = run(x, experts, [5], activation="swiglu_oai", gated=True)
    assert_close(y, gate(sums, "swiglu_oai"), roundings=2)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("placement", PLACEMENTS)
def test_strides(device, placement):
    rng, ends = np.random.default_rng(0), np.array([1, 4, 6], np.int32)
    experts, _ = random_experts(rng, 3, 24, 64, device)
    x, bias, residual = gaussian(rng, 6, 64), gaussian(rng, 3, 24), gaussian(rng, 6, 24)
    given = {"x": x, "ends": ends, "bias": bias, "residual": residual, "out": 0 * residual}
    placed = {name: Placed(array, device, placement) for name, array in given.items()}
    y = mg.grouped_linear(experts=experts, **{name: p.array for name, p in placed.items()})
    assert y is placed["out"].array
    assert same_bits(y, run(x, experts, ends, bias=bias, residual=residual))
    assert all(each.surroundings_are_intact() for each in placed.values())


@pytest.mark.parametrize("device", DEVICES)
def test_batch_invariance(device):
    rng = np.random.default_rng(0)
    experts, _ = random_experts(rng, 2, 24, 512, device)
    x = gaussian(rng, 70, 512)
    options = {"batch_invariant": True, "out_dtype": np.float32}
    alone = run(x[69:], experts, [0, 1], **options)
    assert same_bits(alone, run(x, experts, [5, 70], **options)[69:])


def test_bad_arguments_are_named():
    rng = np.random.default_rng(0)
    experts, _ = random_experts(rng, 2, 24, 64)
    x, ends, out = gaussian(rng, 2, 64), np.array([1, 2], np.int32), gaussian(rng, 2, 24)
    for change, error, message in [
        ({"experts": experts[0]}, TypeError, "pass a QuantizedExperts"),
        ({"x": x[None]}, ValueError, r"must be \[M, 64\]"),
        ({"x": x[:, 1:]}, ValueError, "experts has K = 64"),
        ({"ends": None}, TypeError, "ends is a NoneType"),
        ({"ends": ends.astype(np.int64)}, TypeError, "ends has type int64"),
        ({"ends": ends[1:]}, ValueError, "ends has shape"),
        ({"bias": out[0]}, ValueError, "bias has shape"),
        ({"bias": out, "out": out}, ValueError, "out overlaps bias"),
        ({"activation": "swiglu_oai"}, ValueError, "gated=True"),
        ({"experts": mg.QuantizedExperts.stack([experts[0]] * 1025)}, ValueError, "limit is 1024"),
    ]:
        with pytest.raises(error, match=message):
            mg.grouped_linear(**{"x": x, "experts": experts, "ends": ends} | change)
