"""Files from each format's own tool: their values, and their products on a GPU."""

import importlib.util
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from checkpoint_samples import DAMAGED, DEVICES, NAMES, SAMPLES, expected, need_reader, values

import mixgemm as mg
from mixgemm.checkpoints.gguf_blocks import BLOCK_TYPES

pytestmark = pytest.mark.filterwarnings("error", f"ignore:.*{DAMAGED}.*look damaged")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", NAMES)
def test_values_equal_the_tools(name, device):
    need_reader(name)
    tolerance = 1e-7 if "float_zp" in name else 0
    np.testing.assert_allclose(values(SAMPLES / name, device), expected(name), 0, tolerance)


def gpu_weight(name):
    if not name.startswith("gguf") or importlib.util.find_spec("gguf"):
        need_reader(name)
        return next(iter(mg.load(SAMPLES / name, device="cuda").values()))
    # The kernels can be tested without the gguf package, since a sample ends with its blocks.
    block, (n, k) = BLOCK_TYPES[name[5:].upper()], expected(name).shape
    size = n * k // (256 if name.endswith("k") else 32) * block.block_bytes
    rows = np.fromfile(SAMPLES / name / "model.gguf", np.uint8)[-size:].reshape(n, -1)
    return mg.QuantizedWeight.from_codes(
        **block.decode(rows), group_size=block.group_size, device="cuda"
    )


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "bound"), [(np.float16, 5e-4), (ml_dtypes.bfloat16, 3e-3)])
@pytest.mark.parametrize("m", [1, pytest.param(7, marks=pytest.mark.emulated), 16, 200])
@pytest.mark.parametrize("name", NAMES)
def test_products_on_the_gpu_are_accurate(name, m, dtype, bound):
    weight = gpu_weight(name)
    # One row's few dozen outputs are too small a sample for a bound on the norm.
    batches = np.random.default_rng(m).normal(size=(-(-7 // m), m, weight.shape[1])).astype(dtype)
    result = np.stack([mg.linear(x, weight) for x in batches]).astype(np.float64)
    exact = batches.astype(np.float64) @ expected(name).T.astype(np.float64)
    assert weight.device.startswith("cuda")
    assert np.linalg.norm(result - exact) <= bound * np.linalg.norm(exact)
    assert np.abs(result - exact).max() <= 4 * bound * np.abs(exact).max()


def test_a_checkpoint_maps_layers_and_keeps_the_rest_in_tensors():
    checkpoint = mg.load(SAMPLES / "gptq_v1_3bit_asym" / "model.safetensors", device="cpu")
    assert list(checkpoint) == ["layer"]
    assert "layer.bias" not in checkpoint
    assert checkpoint["layer"].bits == 3
    assert checkpoint.layers["layer"].bits == 3
    assert list(checkpoint.tensors) == ["layer.bias"]
    assert checkpoint.tensors["layer.bias"].shape == (64,)
    assert checkpoint.tensors["layer.bias"].flags.writeable
    with pytest.raises(KeyError):
        checkpoint["other"]


def test_scales_keep_their_type_and_default_zeros_are_not_stored():
    codes = mg.load(SAMPLES / "ct_w8a16_sym", device="cpu")["layer"].to_codes()
    assert codes["scales"].dtype == ml_dtypes.bfloat16
    assert codes["zeros"] is None


def test_loading_imports_no_framework():
    script = (
        "import sys, mixgemm; dict(mixgemm.load(sys.argv[1], device='cpu'));"
        "sys.exit(bool({'torch', 'onnx', 'gguf', 'huggingface_hub'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", script, SAMPLES / "ct_w8a16_sym"], check=True)


@pytest.mark.parametrize(
    ("source", "module", "extra"),
    [
        (SAMPLES / "gguf_q4_0", "gguf", "gguf"),
        (SAMPLES / "nbits_4bit_zp", "onnx", "onnx"),
        ("some-owner/some-model", "huggingface_hub", "hub"),
    ],
)
def test_a_missing_extra_gives_the_install_command(monkeypatch, source, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf'pip install "mixgemm\[{extra}\]"'):
        mg.load(source, device="cpu")
