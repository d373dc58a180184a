"""GPTQ, AWQ and compressed-tensors, in the settings that the samples lack."""

import numpy as np
import pytest
from checkpoint_samples import (
    DAMAGED,
    DEVICES,
    SAMPLES,
    RandomLayer,
    change_settings,
    change_tensors,
    copy,
    expected,
    settings_of,
    values,
    write_model,
    write_settings,
)
from numpy.testing import assert_array_equal

import mixgemm as mg

pytestmark = pytest.mark.filterwarnings("error")


def gptq_settings(bits, group_size, version=2, **more):
    return {
        "quant_method": "gptq",
        "bits": bits,
        "group_size": group_size,
        "checkpoint_format": "gptq_v2" if version == 2 else "gptq",
        "meta": {"quantizer": ["gptqmodel:2.2.0"]},
        **more,
    }


def scheme(targets, bits, group_size, **more):
    strategy = "channel" if group_size == -1 else "group"
    weights = {"num_bits": bits, "group_size": group_size, "strategy": strategy, "symmetric": False}
    return {"targets": targets, "weights": weights, **more}


def compressed_settings(layout, *schemes):
    groups = {f"group_{i}": group for i, group in enumerate(schemes)}
    return {"quant_method": "compressed-tensors", "format": layout, "config_groups": groups}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize(
    ("n", "k", "group_size", "act_order"),
    [(32, 288, -1, False), (32, 96, 128, False), (64, 160, 64, True), (21, 75, 32, False)],
)
def test_gptq(tmp_path, n, k, group_size, act_order, bits, version, device):
    layer = RandomLayer(n, k, bits, group_size, act_order)
    write_model(tmp_path, layer.gptq(version=version), gptq_settings(bits, group_size, version))
    assert_array_equal(values(tmp_path, device), layer.values())


def test_gptq_dynamic_rules(tmp_path):
    layers = {
        "model.0.up": RandomLayer(32, 64, 8, 16),  # The first of two matching rules.
        "model.1.up": RandomLayer(32, 64, 2, 32),
        "model.0.Down": RandomLayer(32, 64, 4, -1),
        "other.model.0.up": RandomLayer(32, 64, 4, 32),  # Patterns match from the start.
    }
    rules = {
        r"+:model\.0\.up": {"bits": 8, "group_size": 16},
        r"model\..*up": {"bits": 2},
        r".*Down": {"group_size": -1},
        r"-:head": {},
    }
    tensors = {k: v for name, layer in layers.items() for k, v in layer.gptq(name).items()}
    tensors["head.weight"] = np.ones((4, 4), np.float16)
    write_model(tmp_path, tensors, gptq_settings(4, 32, dynamic=rules))
    checkpoint = mg.load(tmp_path, device="cpu")
    assert list(checkpoint.tensors) == ["head.weight"]
    for name, layer in layers.items():
        assert_array_equal(checkpoint[name].dequantize(), layer.values())

    change_settings(tmp_path, dynamic=rules | {"-:model.1": {}})
    with pytest.raises(ValueError, match=r"model\.1\.up\.qweight.*excludes"):
        mg.load(tmp_path, device="cpu")


def test_gptq_trusts_g_idx_over_desc_act(tmp_path):
    folder = copy("gptq_v1_4bit_asym_desc_act", tmp_path)
    change_settings(folder, desc_act=False)
    assert_array_equal(values(folder), expected(folder.name))


def test_gptq_without_g_idx(tmp_path):
    folder = copy("gptq_v1_3bit_asym", tmp_path)
    change_tensors(folder, {"layer.g_idx": None})
    assert_array_equal(values(folder), expected(folder.name))


def test_zeros_that_autogptq_lost_get_a_warning():
    with pytest.warns(UserWarning, match=r"model\.safetensors.*layer\.qzeros.*damaged"):
        values(SAMPLES / DAMAGED)


def test_borrowed_zeros_from_an_unnamed_writer_are_recovered_with_a_warning(tmp_path):
    folder = copy("gptq_v1_4bit_asym_zero_borrow", tmp_path)
    change_settings(folder, meta=None)
    with pytest.warns(UserWarning, match="names no writer"):
        assert_array_equal(values(folder), expected(folder.name))


def test_symmetric_zeros_of_the_wrong_version_get_a_warning(tmp_path):
    folder = copy("gptq_v1_4bit_sym", tmp_path)
    change_settings(folder, checkpoint_format="gptq_v2")
    with pytest.warns(UserWarning, match="not all 8"):
        values(folder)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("n", "k", "group_size"), [(8, 272, -1), (40, 96, 32)])
def test_awq(tmp_path, n, k, group_size, device):
    layer = RandomLayer(n, k, 4, group_size)
    tensors = layer.awq() | {"act.scales": np.ones(k, np.float16)}
    write_model(tmp_path, tensors, {"quant_method": "awq", "bits": 4, "group_size": group_size})
    assert_array_equal(values(tmp_path, device), layer.values())
    assert list(mg.load(tmp_path, device="cpu").tensors) == ["act.scales"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("layout", ["pack-quantized", "int-quantized"])
@pytest.mark.parametrize("bits", [2, 3, 4, 5, 6, 7, 8])
@pytest.mark.parametrize("group_size", [-1, 64])
def test_compressed_tensors(tmp_path, group_size, bits, layout, device):
    layer = RandomLayer(19, 301, bits, group_size)
    tensors = getattr(layer, layout.replace("-", "_"))()
    settings = compressed_settings(layout, scheme(["Linear"], bits, group_size))
    assert_array_equal(values(write_model(tmp_path, tensors, settings), device), layer.values())


def test_compressed_tensors_targets_go_by_name_then_pattern_then_class(tmp_path):
    layers = {
        "a.up": RandomLayer(8, 64, 8, 32),
        "b.up": RandomLayer(8, 64, 2, 16),
        "b.down": RandomLayer(8, 64, 4, -1),
    }
    settings = compressed_settings(
        "mixed-precision",
        scheme(["Linear"], 4, -1, format="int-quantized"),
        scheme(["re:.*up$"], 2, 16, format="pack-quantized"),
        scheme(["a.up"], 8, 32, format="pack-quantized"),
    )
    tensors = layers["b.down"].int_quantized("b.down")
    tensors |= layers["a.up"].pack_quantized("a.up") | layers["b.up"].pack_quantized("b.up")
    checkpoint = mg.load(write_model(tmp_path, tensors, settings), device="cpu")
    for name, layer in layers.items():
        assert_array_equal(checkpoint[name].dequantize(), layer.values())


@pytest.mark.parametrize("device", DEVICES)
def test_compressed_tensors_with_one_scale(tmp_path, device):
    codes = np.arange(-128, 128, dtype=np.int8).reshape(8, 32)
    tensors = {"layer.weight": codes, "layer.weight_scale": np.float32([0.5])}
    group = {"targets": ["Linear"], "weights": {"num_bits": 8, "strategy": "tensor"}}
    write_model(tmp_path, tensors, compressed_settings("int-quantized", group))
    assert_array_equal(values(tmp_path, device), codes / 2)


def test_compressed_tensors_words_with_padding_are_refused(tmp_path):
    tensors = RandomLayer(8, 320, 3, -1).pack_quantized()
    tensors["layer.weight_packed"] = np.zeros((8, 32), np.int32)
    write_model(tmp_path, tensors, compressed_settings("pack-quantized", scheme(["Linear"], 3, -1)))
    with pytest.raises(ValueError, match=r"weight_packed.*pad each word"):
        values(tmp_path)


GPTQ, AWQ, PACKED = "gptq_v1_4bit_asym_desc_act", "awq_gemm_4bit_g128", "ct_w4a16_asym"


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        (GPTQ, {"checkpoint_format": "marlin"}, "config.json.*marlin"),
        (GPTQ, {"format": "gptq_p"}, "gptq_p"),
        (GPTQ, {"format": "gptq", "checkpoint_format": "gptq_v2"}, "both 'gptq' and 'gptq_v2'"),
        (GPTQ, {"is_marlin_format": True}, "marlin"),
        (GPTQ, {"pack_dtype": "int16"}, "pack_dtype 'int16'"),
        (GPTQ, {"bits": 5}, "bits 5"),
        (GPTQ, {"bits": None}, "no bits"),
        (GPTQ, {"bits": 8}, r"safetensors.*layer\.qweight.*\[32, 96\].*bits=8"),
        (GPTQ, {"group_size": 64}, r"layer\.scales.*group_size=64"),
        (GPTQ, {"group_size": 8}, "multiple of 16"),
        (GPTQ, {"dynamic": {"(": {}}}, "dynamic rule"),
        (GPTQ, {"quant_method": "bitsandbytes"}, "bitsandbytes"),
        (GPTQ, {"quant_method": "awq"}, r"layer\.scales"),
        (AWQ, {"version": "GEMV"}, "gemv"),
        (AWQ, {"format": "marlin"}, "marlin"),
        (AWQ, {"backend": "llm-awq"}, "llm-awq"),
        (AWQ, {"bits": 8}, "bits 8"),
        (PACKED, {"format": "float-quantized"}, "float-quantized"),
        (PACKED, {"format": "int-quantized"}, "'layer.weight', which is missing"),
        (PACKED, {"ignore": ["re:lay"]}, "ignores"),
        (PACKED, {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24"),
        (PACKED, {"transform_config": {"config_groups": {"u": {}}}}, "transform_config"),
        (
            PACKED,
            {"quant_method": "gptq"}
            | dict.fromkeys(["format", "config_groups", "quantization_status"]),
            "not to one in the gptq layout",
        ),
    ],
)
def test_settings_that_do_not_fit_are_refused_on_opening(tmp_path, name, changes, message):
    folder = copy(name, tmp_path)
    change_settings(folder, **changes)
    with pytest.raises(ValueError, match=message):
        mg.load(folder, device="cpu")


@pytest.mark.parametrize(
    ("key", "value"),
    [("type", "float"), ("strategy", "block"), ("num_bits", 8), ("group_size", 64)],
)
def test_compressed_tensors_schemes_that_do_not_fit_are_refused(tmp_path, key, value):
    folder = copy(PACKED, tmp_path)
    settings = settings_of(folder)
    settings["config_groups"]["group_0"]["weights"][key] = value
    write_settings(folder, settings)
    with pytest.raises(ValueError, match=f"{key}.*{value}"):
        mg.load(folder, device="cpu")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("name", "tensor", "change", "message"),
    [
        (GPTQ, "layer.qzeros", None, "qzeros', which is missing"),
        (GPTQ, "layer.g_idx", None, "g_idx', which is missing"),
        (GPTQ, "layer.g_idx", lambda index: index + 1, "group_index holds 8"),
        (GPTQ, "layer.scales", lambda scales: scales * np.nan, "scales holds nan"),
        (GPTQ, "layer.qweight", lambda codes: codes.astype(np.int16), "type int16"),
        (PACKED, "layer.weight_zero_point", None, "weight_zero_point', which is missing"),
        (PACKED, "layer.weight_shape", lambda shape: shape << 40, "needs shape"),
    ],
)
def test_tensors_that_do_not_fit_are_refused(tmp_path, name, tensor, change, message, device):
    folder = copy(name, tmp_path)
    change_tensors(folder, {tensor: change})
    with pytest.raises(ValueError, match=rf"model\.safetensors: tensor 'layer\..*{message}"):
        values(folder, device)
