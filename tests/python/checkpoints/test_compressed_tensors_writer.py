"""`--to compressed-tensors`. tests/vllm_plugin reads its output with the format's own package."""

import json

import numpy as np
import pytest
from checkpoint_samples import SAMPLES, expected, need_reader
from safetensors.numpy import save_file

import mixgemm as mg
from mixgemm.checkpoints.compressed_tensors_writer import CompressedTensorsWriter
from mixgemm.cli import main


def write(folder, weights, tensors=()):
    with CompressedTensorsWriter(folder, config={}) as writer:
        for name, weight in weights.items():
            writer.add_weight(name, weight)
        for name in tensors:
            writer.add_tensor(name, np.ones((2, 2), np.float16))
    return json.loads((folder / "config.json").read_text())["quantization_config"]


def weight_of(k=128, group_size=64, n=5, **parts):
    rng = np.random.default_rng(0)
    codes = rng.integers(16, size=(n, k), dtype=np.uint8)
    scales = rng.normal(size=(n, -(-k // (group_size or k)))).astype(np.float16)
    parts = {"scales": scales} | parts
    return mg.QuantizedWeight.from_codes(
        codes, bits=4, group_size=group_size, device="cpu", **parts
    )


@pytest.mark.parametrize(
    "name",
    ["awq_gemm_4bit_g128", "gptq_v1_3bit_asym", "gptq_v1_4bit_sym", "gptq_v1_8bit_sym",
     "gptq_v2_4bit_asym", "gguf_q4_0", "gguf_q6_k", "nbits_4bit_zp"],
)  # fmt: skip
def test_converting_keeps_the_values(name, tmp_path):
    need_reader(name)
    main(["convert", str(SAMPLES / name), str(tmp_path), "--to", "compressed-tensors"])
    converted = mg.load(tmp_path, device="cpu")
    (weight,) = converted.values()
    assert converted.format == "compressed-tensors"
    np.testing.assert_array_equal(weight.dequantize(), expected(name))


@pytest.mark.parametrize(
    ("weight", "group_size"),
    [
        (weight_of(576, 128), 64),
        (weight_of(576, 128, zeros=np.arange(25).reshape(5, 5) % 16), 64),
        (weight_of(37, None, zeros=np.arange(5).reshape(5, 1)), None),
        (weight_of(64, 128), None),
        (weight_of(scales=None), None),
    ],
)
def test_any_shape_keeps_its_values(weight, group_size, tmp_path):
    config = write(tmp_path, {"layer": weight})
    assert config["config_groups"]["group_0"]["weights"]["group_size"] == group_size
    np.testing.assert_array_equal(
        mg.load(tmp_path, device="cpu")["layer"].dequantize(), weight.dequantize()
    )


@pytest.mark.parametrize("format", ["fp8", "fp8_block", "mxfp4", "nvfp4"])
def test_float_formats_keep_their_values(format, tmp_path):
    w = np.random.default_rng(0).normal(size=(200, 320)).astype(np.float32)
    weight = mg.quantize(w, format=format, device="cpu")
    write(tmp_path, {"layer": weight})
    values = mg.load(tmp_path, device="cpu")["layer"].dequantize()
    # NVFP4's global scale is stored as its reciprocal.
    np.testing.assert_allclose(values, weight.dequantize(), 3e-7 if format == "nvfp4" else 0)


def test_merged_nvfp4_projections_share_a_global_scale(tmp_path):
    w = np.random.default_rng(0).normal(size=(8, 64)).astype(np.float32)
    floats = {"mlp.gate_proj": w, "mlp.up_proj": 3 * w, "mlp.down_proj": 9 * w}
    save_file({f"{name}.weight": w for name, w in floats.items()}, tmp_path / "w.safetensors")
    options = ["--format", "nvfp4", "--to", "compressed-tensors"]
    main(["quantize", str(tmp_path / "w.safetensors"), str(tmp_path / "shared"), *options])
    written = mg.load(tmp_path / "shared", device="cpu")
    gate, up, down = (written[name].to_codes()["global_scale"] for name in floats)
    assert gate == up == pytest.approx(down / 3)
    for name, w in floats.items():
        assert np.linalg.norm(written[name].dequantize() - w) < 0.12 * np.linalg.norm(w)

    apart = {name: mg.quantize(w, format="nvfp4", device="cpu") for name, w in floats.items()}
    with pytest.warns(UserWarning, match="different NVFP4 global scales"):
        write(tmp_path / "apart", apart)


def test_the_config_names_other_schemes_and_float_layers(tmp_path):
    weights = {"a": weight_of(group_size=32), "b": weight_of(), "embed_tokens": weight_of()}
    config = write(tmp_path, weights, ["router.weight", "b.input_scale"])
    targets = [group["targets"] for group in config["config_groups"].values()]
    assert targets == [["Linear", "embed_tokens"], ["a"]]
    assert config["ignore"] == ["lm_head", "router"]
    assert list(mg.load(tmp_path, device="cpu").tensors) == ["router.weight"]


@pytest.mark.parametrize(
    ("weight", "cause"),
    [
        (weight_of(offsets=np.ones((5, 2), np.float16)), "offsets"),
        (weight_of(group_index=np.arange(128) % 2), "act-order"),
        (weight_of(zeros=np.full((5, 2), 7.5, np.float16)), "zero points"),
        (weight_of(zeros=np.full((5, 2), 16)), "zero points"),
        (weight_of(100), "K of 100"),
    ],
)
def test_what_the_format_cannot_hold_is_refused(weight, cause, tmp_path):
    with pytest.raises(ValueError, match=f"cannot hold 'layer'.*{cause}"):
        write(tmp_path / "model", {"layer": weight})
    assert not (tmp_path / "model").exists()


def test_a_single_file_is_refused(tmp_path):
    with pytest.raises(ValueError, match="needs a folder"):
        CompressedTensorsWriter(tmp_path / "model.safetensors")
