"""Quantizing to the odd widths and the float formats."""

import numpy as np
import pytest
from problems import DEVICES, SMALL_GPU, gaussian, same_bits
from random_weights import BF16, E4M3, E8M0, float_code_values

import mixgemm as mg

FORMATS = ["mxfp4", "nvfp4", "fp8", "fp8_block"]
SCHEMES = [{"format": format} for format in FORMATS] + [
    {"bits": bits, "symmetric": bits < 5, "group_size": 32} for bits in (2, 3, 5, 6)
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("format", "code_type", "group_size", "scale_type", "error"),
    [
        ("mxfp4", "e2m1", 32, E8M0, 0.115),
        ("nvfp4", "e2m1", 16, E4M3, 0.098),
        ("fp8", "e4m3", None, np.float32, 0.028),
        ("fp8_block", "e4m3", 128, np.float32, 0.028),
    ],
)
def test_each_value_takes_the_nearest_code(
    device, format, code_type, group_size, scale_type, error
):
    w = gaussian(np.random.default_rng(0), 130, 150, dtype=np.float32)
    qw = mg.quantize(w, format=format, device=device)
    plain = qw.to_codes()
    assert (qw.code_type, qw.group_size, plain["scales"].dtype) == (
        code_type,
        group_size,
        scale_type,
    )
    steps = plain["scales"].astype(np.float64)[:, np.arange(150) // (group_size or 150)]
    levels = float_code_values(np.arange(8 if qw.bits == 4 else 127), code_type)
    least = abs(abs(w)[..., None] - levels * plain["global_scale"] * steps[..., None]).min(axis=2)
    assert (abs(qw.dequantize() - w) <= least + 1e-6).all()
    assert np.linalg.norm(qw.dequantize() - w) < error * np.linalg.norm(w)


@pytest.mark.parametrize("device", DEVICES)
def test_mxfp4_rounds_ties_to_even_and_takes_the_next_scale_from_seven(device):
    w = np.zeros((3, 32), np.float32)
    w[0, :9], w[1, 0] = [6.9, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, -0.26], -7
    plain = mg.quantize(w, format="mxfp4", device=device).to_codes()
    assert plain["scales"].view(np.uint8).tolist() == [[127], [128], [0]]
    assert plain["codes"][:2, :9].tolist() == [[7, 0, 2, 2, 4, 4, 6, 6, 9], [14] + [0] * 8]


@pytest.mark.parametrize("device", DEVICES)
def test_the_largest_magnitude_takes_the_largest_code(device):
    w = np.ones((130, 130), np.float32)
    w[5, 7], w[129, 129] = -6 * 448 * 2, 448 * 4

    def plain(format):
        return mg.quantize(w, format=format, device=device).to_codes()

    assert (plain("nvfp4")["global_scale"], plain("nvfp4")["scales"][5, 0]) == (2, 448)
    assert plain("fp8")["scales"][[5, 129], 0].tolist() == [12, 4]
    blocks = np.float32([[12, 1 / 448], [1 / 448, 4]])
    assert np.array_equal(plain("fp8_block")["scales"], blocks.repeat(128, axis=0)[:130])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("size", [0, 1e-36, 1e-10, 1e20, np.finfo(np.float32).max])
def test_any_magnitude_is_held(device, format, size):
    w = np.linspace(-1, 1, 128).reshape(2, 64) * float(size)
    values = mg.quantize(w, format=format, device=device).dequantize()
    assert (abs(values - w) <= 0.26 * size).all()


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=SMALL_GPU)])
@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
@pytest.mark.parametrize(("dtype", "size"), [(np.float16, 1), (BF16, 1), (np.float32, 1e-38)])
def test_both_backends_give_the_same_bits(device, scheme, dtype, size):
    rng = np.random.default_rng(0)
    w = (rng.integers(-64, 64, (20, 200)) * 2.0 ** rng.integers(-20, 4, (20, 1)) * size).astype(
        dtype
    )
    w[3], w[4, :64] = 0, -0.0
    on_cpu, on_gpu = (mg.quantize(w, **scheme, device=d).to_codes() for d in ("cpu", device))
    for name, value in on_cpu.items():
        assert same_bits(value, on_gpu[name]) if np.ndim(value) else value == on_gpu[name], name


@pytest.mark.parametrize("bits", [2, 3, 5, 6])
@pytest.mark.parametrize("symmetric", [True, False])
def test_odd_widths_use_every_code(bits, symmetric):
    w = gaussian(np.random.default_rng(0), 16, 512, dtype=np.float32)
    qw = mg.quantize(w, bits=bits, symmetric=symmetric, device="cpu")
    assert np.unique(qw.to_codes()["codes"]).tolist() == list(range(1 << bits))
    steps = abs(qw.to_codes()["scales"].astype(np.float32)).repeat(128, axis=1)
    assert (abs(qw.dequantize() - w) <= 1.02 * steps).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "fp4"}, "format='fp4': use 'mxfp4'"),
        ({"format": "fp8", "bits": 4}, "bits=4: format='fp8' fixes bits=8"),
        ({"format": "mxfp4", "group_size": 128}, "group_size=128: .* fixes group_size=32"),
        ({"format": "nvfp4", "symmetric": False}, "symmetric=False: .* fixes"),
    ],
)
def test_options_that_contradict_a_format_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        mg.quantize(np.ones((2, 32)), **options, device="cpu")
    with pytest.raises(ValueError, match=message):
        mg.plan(1, 2, 32, **options)
