"""Our own format: round trips and versions."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from checkpoint_samples import DAMAGED, DEVICES, NAMES, SAMPLES, copy, need_reader
from numpy.testing import assert_array_equal
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import mixgemm as mg

VERSION_1 = Path(__file__).parent / "version_1"  # Neither is ever to be rewritten.
VERSION_2 = Path(__file__).parent / "version_2"


def weight(seed):
    return mg.quantize(
        np.random.default_rng(seed).normal(size=(5, 45)), group_size=16, device="cpu"
    )


def assert_same_bits(actual, wanted):
    actual = actual.to_codes()
    for name, value in wanted.to_codes().items():
        if isinstance(value, np.ndarray):
            assert actual[name].dtype == value.dtype
            assert actual[name].tobytes() == value.tobytes()
        else:
            assert actual[name] == value


@pytest.mark.filterwarnings(f"ignore:.*{DAMAGED}.*look damaged")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", NAMES)
def test_every_sample_comes_back_with_the_same_bits(tmp_path, name, device):
    need_reader(name)
    mg.save(tmp_path / "m.safetensors", mg.load(SAMPLES / name, device=device))
    for layer, original in mg.load(SAMPLES / name, device="cpu").items():
        assert_same_bits(mg.load(tmp_path / "m.safetensors", device=device)[layer], original)


@pytest.mark.parametrize("device", DEVICES)
def test_version_1_stays_readable(device):
    checkpoint, expected = mg.load(VERSION_1, device=device), np.load(VERSION_1 / "expected.npz")
    assert sorted(checkpoint) == ["act_order", "affine", "integers", "symmetric"]
    for name, layer in checkpoint.items():
        assert_array_equal(layer.dequantize(), expected[name])
    bias = np.arange(6).astype(ml_dtypes.bfloat16)
    assert_array_equal(checkpoint.tensors["symmetric.bias"], bias, strict=True)


@pytest.mark.parametrize("device", DEVICES)
def test_version_2_stays_readable_and_is_written_the_same(tmp_path, device):
    checkpoint, expected = mg.load(VERSION_2, device=device), np.load(VERSION_2 / "expected.npz")
    assert sorted(checkpoint) == sorted(expected)
    for name, layer in checkpoint.items():
        assert_array_equal(layer.dequantize(), expected[name])
    mg.save(tmp_path, checkpoint)
    old, new = (load_file(folder / "model.safetensors") for folder in (VERSION_2, tmp_path))
    assert {key: t.tobytes() for key, t in old.items()} == {k: t.tobytes() for k, t in new.items()}


@pytest.mark.parametrize(
    ("options", "version", "bits_per_weight"),
    [
        ({"bits": 4}, 1, 4.125),
        ({"bits": 8, "symmetric": False}, 1, 8.1875),
        ({"bits": 3}, 2, 3.125),
        ({"format": "mxfp4"}, 2, 4.25),
        ({"format": "nvfp4"}, 2, 4.5),
        ({"format": "fp8_block"}, 2, 8.002),
    ],
)
def test_files_take_the_oldest_version_and_no_more_room(
    tmp_path, options, version, bits_per_weight
):
    qw = mg.quantize(np.random.default_rng(0).normal(size=(256, 256)), **options, device="cpu")
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    mg.save(tmp_path, {"a": qw}, overwrite=True)
    with safe_open(tmp_path / "model.safetensors", "numpy") as file:
        assert file.metadata()["mixgemm_version"] == str(version)
    checkpoint = mg.load(tmp_path, device="cpu")
    assert checkpoint.config["quantization_config"]["version"] == version
    assert checkpoint.layers["a"].nbytes * 8 / 256**2 == pytest.approx(bits_per_weight, abs=1e-3)
    assert_same_bits(checkpoint["a"], qw)


def test_a_shard_of_an_act_order_layer_keeps_its_many_groups(tmp_path):
    shard = mg.load(VERSION_1, device="cpu")["act_order"].shard(0, 3, axis=1)
    mg.save(tmp_path, {"shard": shard})
    assert_same_bits(mg.load(tmp_path, device="cpu")["shard"], shard)


def test_tensors_of_any_layout_come_back(tmp_path):
    tensors = {
        "transposed": np.arange(6.0).reshape(2, 3).T,
        "scalar": np.array(3),
        "empty": np.empty((0, 2), np.float16),
        "swapped": np.arange(3, dtype=">i4"),
        "a.zeros": np.array([True, False]),
    }
    mg.save(tmp_path / "new" / "folder", {"a": weight(0)}, tensors=tensors)
    loaded = mg.load(tmp_path / "new" / "folder", device="cpu").tensors
    assert loaded.keys() == tensors.keys()
    for name, tensor in tensors.items():
        assert loaded[name].shape == tensor.shape
        assert_array_equal(loaded[name], tensor)


def test_files_have_ordinary_permissions(tmp_path):
    mg.save(tmp_path / "m.safetensors", {"a": weight(0)})
    (tmp_path / "other").touch()
    assert (tmp_path / "m.safetensors").stat().st_mode == (tmp_path / "other").stat().st_mode


def test_a_newer_version_is_refused_by_name(tmp_path):
    with safe_open(VERSION_1 / "model.safetensors", "numpy") as file:
        metadata = file.metadata() | {"mixgemm_version": "3"}
    save_file(load_file(VERSION_1 / "model.safetensors"), tmp_path / "new.safetensors", metadata)
    with pytest.raises(ValueError, match=r"new\.safetensors.*version 3.*upgrade"):
        mg.load(tmp_path, device="cpu")


@pytest.mark.parametrize("name", ["m.safetensors", "folder"])
def test_overwriting_needs_leave_and_a_failure_changes_nothing(tmp_path, name):
    path = tmp_path / name
    mg.save(path, {"a": weight(0)})
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(FileExistsError, match="overwrite=True"):
        mg.save(path, {"a": weight(1)})
    with pytest.raises(TypeError, match=r"weights\['b'\] is a ndarray"):
        mg.save(path, {"a": weight(1), "b": np.ones(3)}, overwrite=True)
    with pytest.raises(ValueError, match=r"'a\.scales' is taken"):
        mg.save(path, {"a": weight(1)}, tensors={"a.scales": np.ones(3)}, overwrite=True)
    assert sorted(tmp_path.rglob("*")) == before
    assert_same_bits(mg.load(path, device="cpu")["a"], weight(0))
    mg.save(path, {"a": weight(1)}, overwrite=True)
    assert_same_bits(mg.load(path, device="cpu")["a"], weight(1))


def test_saving_over_the_source_updates_its_config(tmp_path):
    folder = copy("gptq_v2_4bit_asym", tmp_path)
    original = mg.load(folder, device="cpu")["layer"]
    mg.save(folder, mg.load(folder, device="cpu"), overwrite=True)
    assert_same_bits(mg.load(folder, device="cpu")["layer"], original)
    config = json.loads((folder / "config.json").read_text())
    assert config["quantization_config"] == {"quant_method": "mixgemm", "version": 1}
