"""FP8 and FP4 checkpoints, against the files and the values of each format's own tool."""

import json
import shutil
import warnings
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from checkpoint_samples import DEVICES, change_settings, settings_of, write_model, write_settings
from numpy.testing import assert_allclose

import mixgemm as mg
from mixgemm.checkpoints.shards import open_shard
from mixgemm.cli import main

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*does not quantize activations")

MODELS = Path(__file__).parent / "models"
NAMES = sorted(config.parent.name for config in MODELS.glob("*/config.json"))
DOWN = "model.layers.0.mlp.down_proj"
ONE = np.ones(1, np.float32)


def assert_tools_values(folder, name, device="cpu"):
    checkpoint, expected = (
        mg.load(folder, device=device),
        dict(np.load(MODELS / name / "expected.npz")),
    )
    del expected["logits"]
    assert len(expected) >= 2
    for layer, values in expected.items():
        weight = checkpoint[layer]
        # NVFP4's tools apply the global scale to the scales first, which rounds differently.
        is_nvfp4 = weight.code_type == "e2m1" and weight.group_size == 16
        assert_allclose(weight.dequantize(), values, rtol=2.4e-7 * is_nvfp4)


def altered(name, tmp_path, change=None):
    """A copy of a model. `change` edits its tensors in place."""
    folder = Path(shutil.copytree(MODELS / name, tmp_path / name))
    if change:
        stored = open_shard(folder / "model.safetensors").tensors
        change(tensors := {key: np.array(tensor.view()) for key, tensor in stored.items()})
        write_model(folder, tensors)
    return folder


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", NAMES)
def test_values_equal_the_tools(name, device):
    assert_tools_values(MODELS / name, name, device)


@pytest.mark.parametrize("name", NAMES)
def test_convert_keeps_the_values_and_drops_the_activations_scales(tmp_path, name):
    folder = altered(name, tmp_path)
    assert main(["convert", str(folder), str(folder), "--overwrite"]) == 0
    assert_tools_values(folder, name)
    mg.load(folder, device="cpu").refuse_stray_tensors()


def test_each_layer_keeps_its_own_format():
    def formats(name):
        weights = mg.load(MODELS / name, device="cpu").items()
        return {layer.split(".")[-1][:-5]: f"{w.code_type}/{w.bits}" for layer, w in weights}

    fp8 = dict.fromkeys("qkvo", "e4m3/8")
    assert formats("ct_mixed") == fp8 | {"gate": "e2m1/4", "up": "e2m1/4", "down": "int/4"}
    assert formats("modelopt_mixed") == fp8 | dict.fromkeys(("gate", "up", "down"), "e2m1/4")
    widths = {"k": 2, "gate": 3, "down": 5, "q": 6, "up": 8}
    assert formats("ct_widths") == {layer: f"int/{bits}" for layer, bits in widths.items()}


@pytest.mark.parametrize("kept", ["config.json", "hf_quant_config.json"])
@pytest.mark.parametrize("name", ["modelopt_fp8", "modelopt_nvfp4", "modelopt_mixed"])
def test_either_of_modelopts_configs_is_enough(tmp_path, name, kept):
    for file in (folder := altered(name, tmp_path)).glob("*.json"):
        if file.name != kept:
            file.unlink()
    assert_tools_values(folder, name)


@pytest.mark.parametrize("spelling", ["weight_scale", "scale", "qscale_weight"])
def test_other_names_of_fp8s_scales(tmp_path, spelling):
    def rename(tensors):
        tensors[f"{DOWN}.{spelling}"] = tensors.pop(f"{DOWN}.weight_scale_inv").reshape(())
        tensors[f"{DOWN}.input_scale"] = ONE

    change_settings(folder := altered("fp8_tensor", tmp_path, rename), activation_scheme="static")
    assert_tools_values(folder, "fp8_tensor")


def test_blocks_need_not_divide_the_matrix(tmp_path):
    """DeepSeek's own files have such layers, which transformers runs but does not write."""

    def rename(tensors):
        for key in [key for key in tensors if key.endswith("weight_scale")]:
            tensors[f"{key}_inv"] = tensors.pop(key).astype(np.float32)

    folder = altered("ct_fp8_block", tmp_path, rename)
    write_settings(folder, {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]})
    assert_tools_values(folder, "ct_fp8_block")


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("fp8_block", "fp8_block128"),
        ("fp8_tensor", "fp8_row"),
        ("ct_fp8_block", "fp8_block128"),
        ("ct_fp8_dynamic", "fp8_row"),
        ("modelopt_fp8_channel", "fp8_row"),
        *[(name, "other") for name in ("ct_fp8", "ct_nvfp4", "modelopt_fp8", "modelopt_nvfp4")],
        *[(name, None) for name in ("ct_mxfp4a16", "ct_widths", "modelopt_fp8_block")],
    ],
)
def test_the_rounding_of_activations_is_offered_or_warned_of(name, mode):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        layer = mg.load(MODELS / name, device="cpu").layers[DOWN]
    assert layer.quantize_input == (None if mode == "other" else mode)
    assert len(caught) == (mode != layer.quantize_input)


def test_inspect_names_the_rounding_that_is_asked_for(capsys):
    assert main(["inspect", str(MODELS / "ct_fp8_block")]) == 0
    assert "asks for quantize_input: fp8_block128\n" in capsys.readouterr().out


def put(part, value):
    return lambda tensors: tensors.update({f"{DOWN}.{part}": value})


def drop(part):
    return lambda tensors: tensors.pop(f"{DOWN}.{part}")


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        *[(name, put("gain", ONE), "gain' is no part of") for name in NAMES],
        ("fp8_block", drop("weight_scale_inv"), "has no scales"),
        ("ct_fp8", drop("weight_scale"), "has no scales"),
        ("modelopt_nvfp4", drop("weight_scale"), "ModelOpt format|quantized layer"),
        ("modelopt_nvfp4", drop("weight_scale_2"), "weight_scale_2', which is missing"),
        ("ct_nvfp4", drop("weight_global_scale"), "global_scale', which is missing"),
        ("fp8_block", put("weight_scale_inv", np.ones((2, 1), "f4")), r"needs shape \[1, 2\]"),
        ("fp8_block", put("weight_scale", ONE), "weight_scale' belongs to a quantized layer"),
        ("fp8_block", put("input_scale", ONE), "input_scale' is no part of"),
        ("ct_fp8", put("weight", np.ones((64, 160), ml_dtypes.float8_e5m2)), "type float8_e5m2"),
        ("ct_fp8", put("weight_zero_point", ONE), "not all zero"),
        ("ct_nvfp4", put("weight_global_scale", 0 * ONE), "holds 0.0"),
        ("ct_mxfp4a16", put("weight_global_scale", ONE), "NVFP4 format"),
        ("ct_mxfp4a16", put("weight_scale", np.full((64, 5), 255, "u1")), "nan"),
        ("modelopt_fp8", put("weight_scale_2", ONE), "ModelOpt format"),
        ("modelopt_nvfp4", put("pre_quant_scale", ONE), "AWQ format"),
    ],
)
def test_tensors_that_do_not_fit_are_refused(tmp_path, name, change, message):
    with pytest.raises(ValueError, match=f"down_proj.*({message})"):
        dict(mg.load(altered(name, tmp_path, change), device="cpu"))


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("fp8_block", {"rotation": "hadamard"}, "rotation"),
        ("fp8_block", {"fmt": "e5m2"}, "fmt 'e5m2'"),
        ("fp8_block", {"weight_block_size": [128]}, "two positive integers"),
        ("fp8_block", {"weight_block_size": [64, 128]}, r"needs shape \[2, 2\]"),
        ("modelopt_nvfp4", {"pre_quant_scale": True}, "inputs would have to be scaled"),
        ("modelopt_nvfp4", {"lora_rank": 32}, "'lora_rank' is unknown"),
        ("ct_nvfp4", {"format": "mxfp6-pack-quantized"}, "mxfp6"),
    ],
)
def test_settings_that_do_not_fit_are_refused(tmp_path, name, changes, message):
    change_settings(folder := altered(name, tmp_path), **changes)
    with pytest.raises(ValueError, match=message):
        mg.load(folder, device="cpu")


@pytest.mark.parametrize(
    "change", [{"symmetric": False}, {"actorder": "group"}, {"group_size": 32}, {"num_bits": 8}]
)
def test_float_schemes_that_do_not_fit_are_refused(tmp_path, change):
    settings = settings_of(folder := altered("ct_nvfp4", tmp_path))
    settings["config_groups"]["group_0"]["weights"] |= change
    write_settings(folder, settings)
    with pytest.raises(ValueError, match=next(iter(change))):
        mg.load(folder, device="cpu")


def test_modelopts_file_may_describe_only_the_cache(tmp_path):
    write_model(tmp_path, {"a.weight": np.ones((4, 4), np.float16)})
    settings = {"quantization": {"quant_algo": None, "kv_cache_quant_algo": "FP8"}}
    (tmp_path / "hf_quant_config.json").write_text(json.dumps(settings))
    assert mg.load(tmp_path, device="cpu").format == "float"


def test_autorounds_fp8_export(tmp_path):
    folder = altered("fp8_block", tmp_path)
    inputs = {"act_bits": 8, "act_data_type": "fp", "act_dynamic": True, "act_group_size": 128}
    change_settings(folder, bits=8, data_type="fp", group_size=[128, 128], sym=True, **inputs)
    with pytest.raises(ValueError, match="unknown to mixgemm"):
        mg.load(folder)
    change_settings(folder, autoround_version="0.16.1", block_name_to_quantize="model.layers")
    assert_tools_values(folder, "fp8_block")


def test_a_cache_with_zero_points_per_head(tmp_path):
    zeros = {"model.layers.0.self_attn.k_zero_point": np.zeros((2, 1, 1), ml_dtypes.float8_e4m3fn)}
    folder = altered("ct_fp8_dynamic", tmp_path, lambda tensors: tensors.update(zeros))
    change_settings(folder, kv_cache_scheme={"type": "float", "strategy": "attn_head"})
    assert_tools_values(folder, "ct_fp8_dynamic")
