"""The weight quantizer's rule, on both backends."""

import numpy as np
import pytest
from problems import DEVICES, PLACEMENTS, Answer, Placed, gaussian, results_by_tile, same_bits
from random_weights import BF16

import mixgemm as mg


def same_weight(a, b):
    pairs = zip(a.to_codes().values(), b.to_codes().values(), strict=True)
    return all(same_bits(u, v) if np.ndim(u) else u == v for u, v in pairs)


@pytest.mark.parametrize("device", DEVICES)
def test_symmetric_scale_is_the_extreme_over_minus_eight_and_ties_go_to_even(device):
    w = np.array([[8, -7.5, 0.5, 1.5, -2.5], [-4, 3.9, 0.25, 0.75, 0], [0, 0, 0, 0, 0]], np.float32)
    plain = mg.quantize(w, group_size=None, device=device).to_codes()
    assert plain["scales"].tolist() == [[-1], [0.5], [0]]
    assert plain["codes"].tolist() == [[0, 15, 8, 6, 10], [0, 15, 8, 10, 8], [8] * 5]
    assert plain["zeros"] is None


@pytest.mark.parametrize("device", DEVICES)
def test_asymmetric_range_includes_zero(device):
    w = np.array([[-3, 12, 0.5], [7.5, 3, 1], [-30, -2, -5], [0, 0, 0]], np.float16)
    plain = mg.quantize(w, group_size=None, symmetric=False, device=device).to_codes()
    assert plain["scales"].tolist() == [[1], [0.5], [2], [0]]
    assert plain["zeros"].tolist() == [[3], [0], [15], [0]]
    assert plain["codes"].tolist() == [[0, 15, 3], [15, 6, 2], [0, 14, 13], [0, 0, 0]]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize(
    ("dtype", "size", "scale_type"),
    [
        (np.float16, 1, np.float16),
        (np.float64, 1, np.float16),
        (BF16, 1e-20, BF16),
        (np.float16, 1e-5, np.float32),
        (np.float32, 1e6, np.float32),
        (np.float32, 3e38, np.float32),
    ],
)
def test_scales_are_16_bits_where_that_holds_them(device, symmetric, dtype, size, scale_type):
    w = (np.random.default_rng(0).uniform(-1, 1, (5, 300)) * size).astype(dtype)
    qw = mg.quantize(w, symmetric=symmetric, device=device)
    scales = qw.to_codes()["scales"]
    assert scales.dtype == scale_type
    steps = abs(scales.astype(np.float64)).repeat(128, axis=1)[:, :300]
    assert (abs(qw.dequantize() - w.astype(np.float64)) <= 1.01 * steps).all()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(
    ("dtype", "quiet"),
    [(np.float16, np.s_[3, :128]), (np.float16, np.s_[3]), (np.float32, np.s_[3, :128])],
)
def test_quiet_groups_keep_the_usual_size_and_accuracy(device, symmetric, bits, dtype, quiet):
    rng = np.random.default_rng(0)
    usual = 0.02 * gaussian(rng, 32, 512, dtype=np.float32)
    x, options = gaussian(rng, 8, 512), {"bits": bits, "symmetric": symmetric, "device": device}
    for factor in 20, 1e3, 1e5:
        w = usual.copy()
        w[quiet] /= factor
        qw = mg.quantize(w := w.astype(dtype), **options)
        scales = qw.to_codes()["scales"]
        assert (scales.dtype, qw.nbytes) == (np.float16, mg.quantize(usual, **options).nbytes)
        steps = abs(scales.astype(np.float64)).repeat(128, axis=1)
        assert (abs(qw.dequantize() - w.astype(np.float64)) <= 1.07 * steps).all()
        for y in results_by_tile(x, qw, out_dtype="float32").values():
            assert Answer(x, qw.dequantize()).relative_error(y) <= 5e-4
            assert Answer(x, qw.dequantize()[3:4]).relative_error(y[:, 3:4]) <= 1e-3


def test_a_float32_channel_too_quiet_for_float16_keeps_its_accuracy():
    w = gaussian(np.random.default_rng(0), 4, 256, dtype=np.float32)
    w[1] *= 1e-9
    error = mg.quantize(w, bits=8, device="cpu").dequantize()[1] - w[1]
    assert np.linalg.norm(error) < 0.01 * np.linalg.norm(w[1])


@pytest.mark.gpu
@pytest.mark.emulated
@pytest.mark.parametrize("dtype", [np.float16, BF16, np.float32, np.float64])
@pytest.mark.parametrize("group_size", [None, 16, 48, 128, 1024])
def test_the_gpu_gives_the_cpus_bits(dtype, group_size):
    w = gaussian(np.random.default_rng(0), 21, 333, dtype=dtype)
    w[3], w[4, :200], w[5] = 0, -0.0, abs(w[5])
    for bits in 4, 8:
        for symmetric in True, False:
            options = {"bits": bits, "group_size": group_size, "symmetric": symmetric}
            on_gpu, on_cpu = (mg.quantize(w, **options, device=d) for d in ("cuda", "cpu"))
            assert same_weight(on_gpu, on_cpu), options


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("source", DEVICES)
def test_strides_change_nothing(device, source):
    w = gaussian(np.random.default_rng(0), 9, 512)
    for placement in PLACEMENTS:
        qw = mg.quantize(Placed(w, source, placement).array, device=device)
        assert same_weight(qw, mg.quantize(w, device="cpu")), placement
    broadcast = np.broadcast_to(w[0], w.shape)
    assert same_weight(*(mg.quantize(v, device=device) for v in (broadcast, broadcast.copy())))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e300])
def test_non_finite_weights_raise(device, value):
    w = np.ones((4, 200))
    w[2, 199] = value
    with pytest.raises(ValueError, match="w holds NaN or infinity in row 2"):
        mg.quantize(w, device=device)


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="w has type int64"):
        mg.quantize(np.ones((4, 4), np.int64))
    with pytest.raises(ValueError, match=r"w has shape \(2, 2, 2\)"):
        mg.quantize(np.ones((2, 2, 2)))
    with pytest.raises(ValueError, match="bits=16"):
        mg.quantize(np.ones((4, 4)), bits=16)
