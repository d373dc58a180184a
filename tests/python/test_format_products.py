"""Products at the ends of each format's range of scales, and the commands that take formats."""

import numpy as np
import pytest
from problems import DEVICES, Answer, gaussian
from random_weights import BF16, E4M3, E8M0, OTHER_FORMATS, values_of

import mixgemm as mg
from mixgemm.cli import main
from mixgemm.dispatch.problem import packed_problem, quantized_problem
from mixgemm.weights.packing import layout_on_a_gpu
from mixgemm.weights.schemes import FLOAT_FORMATS, check_scheme
from mixgemm.weights.weight import plain_on_host

N, K = 32, 512


def with_extreme_scales(rng, name):
    """The channels run from the least scales of the format to nearly the largest."""
    arguments = OTHER_FORMATS[name](rng, N, K)
    shape = arguments["scales"].shape

    def ramp(first, last):
        return np.linspace(first, last, N)[:, None]

    if name == "mxfp4":
        arguments["scales"] = (ramp(0, 240) + rng.integers(3, size=shape)).astype("u1").view(E8M0)
    elif name == "nvfp4":
        arguments["scales"] = (ramp(0, 124) + rng.integers(3, size=shape)).astype("u1").view(E4M3)
        arguments["global_scale"] = 2 ** rng.uniform(-80, 80, N).astype(np.float32)
    elif name == "fp8_block":
        arguments["scales"] = (
            arguments["scales"] * 2.0 ** np.float32([-100, -30, 30, 100]).repeat(8)[:, None]
        )
    else:
        supers = 2 ** ramp(-24, 15) * rng.uniform(1, 1.9, (N, 2))
        arguments["super_scales"] = supers.astype(np.float16)
        if "offsets" in arguments:
            arguments["super_offsets"] = -arguments["super_scales"][:, ::-1]
    return arguments


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dtype", "bound"), [(np.float16, 5e-4), (BF16, 3e-3)])
@pytest.mark.parametrize("name", ["mxfp4", "nvfp4", "fp8_block", "q4_k", "q6_k"])
@pytest.mark.parametrize("batch", [2, 16])
def test_every_channel_keeps_its_accuracy_whatever_its_scales(device, dtype, bound, name, batch):
    rng = np.random.default_rng(0)
    arguments, x = with_extreme_scales(rng, name), gaussian(rng, 16, K, dtype=dtype)
    qw = mg.QuantizedWeight.from_codes(**arguments, device=device)
    expected = x.astype(np.float64) @ values_of(**arguments).astype(np.float64).T
    parts = [mg.linear(part, qw, out_dtype="float32") for part in np.split(x, 16 // batch)]
    errors = np.concatenate(parts) - expected
    by_channel = np.linalg.norm(errors, axis=0) / np.linalg.norm(expected, axis=0)
    assert np.sqrt(np.mean(by_channel**2)) <= bound
    assert by_channel.max() <= 2 * bound  # One channel has only 16 samples.


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["mxfp4", "fp8_block", "q4_k"])
def test_shards_that_cut_groups_multiply(device, name):
    rng = np.random.default_rng(0)
    arguments = OTHER_FORMATS[name](rng, 21, 480)
    arguments["scales"][0] = 0 if name != "mxfp4" else 2.0**-127
    qw = mg.QuantizedWeight.from_codes(**arguments, device=device)
    for world_size in 2, 7:
        w = np.array_split(values_of(**arguments), world_size, axis=1)[1]
        x = gaussian(rng, 2, w.shape[1])
        Answer(x, w).check(mg.linear(x, qw.shard(1, world_size, axis=1)))


@pytest.mark.parametrize("format", FLOAT_FORMATS)
@pytest.mark.parametrize(("n", "k"), [(256, 384), (200, 300), (100, 200), (143, 256), (16, 16)])
def test_plan_foresees_how_a_format_is_packed(format, n, k):
    qw = mg.quantize(gaussian(np.random.default_rng(0), n, k), format=format, device="cpu")
    scheme = check_scheme(qw.bits, qw.group_size, True, format)
    packed = packed_problem(1, layout_on_a_gpu(plain_on_host(qw)), "bf16")
    assert quantized_problem(1, n, k, *scheme) == packed


@pytest.mark.parametrize("option", ["--bits=3", *(f"--format={name}" for name in FLOAT_FORMATS)])
def test_commands_take_the_formats(capsys, option):
    assert main(["plan", "--gpu=H100", option]) == 0
    assert option.removeprefix("--format=").replace("--bits=", "int") in capsys.readouterr().out
    assert main(["bench", "--framework=numpy", "--m=1", "--n=16", "--k=256", option]) == 0
    assert ("code_type" in capsys.readouterr().out) == ("format" in option)
