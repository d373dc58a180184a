"""Each setting, and each tensor beside a quantized layer, is understood, harmless or refused."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from checkpoint_samples import (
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

GPTQ, AWQ = "gptq_v2_4bit_asym", "awq_gemm_4bit_g128"
PACKED, W8A8 = "ct_w4a16_asym", "ct_w8a8_channel"
ONE = np.ones((1, 1), np.float32)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        (GPTQ, {"rotation": "hadamard"}, "rotation 'hadamard'.*rotated"),
        (GPTQ, {"adapter": {"name": "lora", "rank": 32}}, "adapter"),
        (GPTQ, {"activation": "w4afp8"}, "activation 'w4afp8'"),
        (GPTQ, {"dynamic": {"layer": {"rotation": "random"}}}, "rotation"),
        (GPTQ, {"data_type": "mx_fp"}, "data_type 'mx_fp'"),
        (GPTQ, {"act_bits": 8}, "act_bits 8"),
        (AWQ, {"rotation": "hadamard"}, "rotation"),
        (PACKED, {"moe_sparsity_config": {"method": "novice"}}, "moe_sparsity_config"),
        *[(name, {"input_gain": 2}, "'input_gain' is unknown") for name in (GPTQ, AWQ, PACKED)],
    ],
)
def test_settings_that_could_change_the_results_are_refused(tmp_path, name, changes, message):
    change_settings(folder := copy(name, tmp_path), **changes)
    with pytest.raises(ValueError, match=rf"config\.json: .*{message}"):
        mg.load(folder, device="cpu")


@pytest.mark.parametrize(("key", "value"), [("codebook", "nf4"), ("actorder", "random")])
def test_unknown_settings_of_a_scheme_are_refused(tmp_path, key, value):
    settings = settings_of(folder := copy(PACKED, tmp_path))
    settings["config_groups"]["group_0"]["weights"][key] = value
    write_settings(folder, settings)
    with pytest.raises(ValueError, match=key):
        mg.load(folder, device="cpu")


def test_a_setting_in_the_config_that_loses_is_seen_too(tmp_path):
    folder = copy(GPTQ, tmp_path)
    (folder / "quantize_config.json").write_text(json.dumps(settings_of(folder)))
    change_settings(folder, rotation="hadamard")
    with pytest.raises(ValueError, match="rotation"):
        mg.load(folder, device="cpu")


def test_gptqs_version_can_name_its_format(tmp_path):
    folder = copy(GPTQ, tmp_path)
    change_settings(folder, format=None, checkpoint_format=None, version="gptq_v2")
    assert_array_equal(values(folder), expected(GPTQ))


def test_an_unknown_setting_of_our_own_format_is_refused(tmp_path):
    mg.save(folder := copy(GPTQ, tmp_path), mg.load(folder, device="cpu"), overwrite=True)
    change_settings(folder, rotation="hadamard")
    with pytest.raises(ValueError, match="rotation"):
        mg.load(folder, device="cpu")


def test_harmless_settings_and_features_that_are_off_are_accepted(tmp_path):
    harmless = {"damp_percent": 0.01, "true_sequential": True, "model_file_base_name": "model"}
    off = {"rotation": None, "adapter": {}, "future_feature": False}
    change_settings(folder := copy(GPTQ, tmp_path), **harmless, **off)
    assert_array_equal(values(folder), expected(GPTQ))


def test_every_setting_that_transformers_writes_is_known(tmp_path):
    transformers = pytest.importorskip("transformers")
    gptq = transformers.GPTQConfig(4, dataset="c4", group_size=64, sym=False, format="gptq_v2")
    for name, config in {GPTQ: gptq, AWQ: transformers.AwqConfig()}.items():
        write_settings(folder := copy(name, tmp_path), config.to_dict())
        assert_array_equal(values(folder), expected(name))


@pytest.mark.parametrize("name", [GPTQ, AWQ, PACKED, W8A8])
@pytest.mark.parametrize("part", ["input_scale", "had_K", "lora_A.weight", "smooth_scale"])
def test_an_unknown_tensor_beside_a_layer_is_refused(tmp_path, name, part):
    change_tensors(folder := copy(name, tmp_path), {f"layer.{part}": lambda _: ONE})
    with pytest.raises(ValueError, match=f"'layer.{part}' is no part of"):
        mg.load(folder, device="cpu")


def test_static_activation_scales_load_with_a_warning(tmp_path):
    settings = settings_of(folder := copy(W8A8, tmp_path))
    settings["config_groups"]["group_0"]["input_activations"] = {"strategy": "tensor"}
    write_settings(folder, settings | {"kv_cache_scheme": {"type": "float"}})
    change_tensors(folder, {"layer.input_scale": lambda _: ONE})
    with pytest.warns(UserWarning, match="input_activations and kv_cache_scheme"):
        assert_array_equal(values(folder), expected(W8A8))


FP8 = np.ones((4, 32), ml_dtypes.float8_e4m3fn)
BYTES = np.ones((4, 32), np.uint8)


@pytest.mark.parametrize("beside_gptq", [False, True])
@pytest.mark.parametrize(
    ("parts", "scheme"),
    [
        ({"weight": FP8, "weight_scale_inv": ONE}, "FP8"),
        ({"weight": FP8, "weight_scale": ONE}, "FP8"),
        ({"weight": FP8, "scale": ONE}, "FP8"),
        ({"gate_up_proj": FP8, "gate_up_proj_scale": ONE}, "FP8"),
        ({"codes": BYTES, "codebooks": ONE}, "AQLM"),
        ({"weight": BYTES.view(np.uint32), "scales": ONE, "biases": ONE}, "MLX"),
        ({"weight": BYTES, "weight_scale": FP8, "weight_scale_2": ONE}, "ModelOpt"),
        ({"weight_packed": BYTES, "weight_scale": FP8, "weight_global_scale": ONE}, "NVFP4"),
        ({"down_proj_blocks": BYTES, "down_proj_scales": BYTES}, "MXFP4"),
        ({"weight": BYTES, "weight.absmax": ONE}, "bitsandbytes"),
    ],
)
def test_other_schemes_are_refused_by_name(tmp_path, parts, scheme, beside_gptq):
    tensors = {f"other.{part}": tensor for part, tensor in parts.items()}
    tensors |= RandomLayer(32, 64, 4, 32).gptq() if beside_gptq else {}
    write_model(tmp_path, tensors, {"bits": 4, "group_size": 32} if beside_gptq else None)
    with pytest.raises(ValueError, match=f"'other.* {scheme} format"):
        mg.load(tmp_path, device="cpu")


@pytest.mark.parametrize(
    ("file", "key"),
    [("hf_quant_config.json", "quantization"), ("config.json", "quantization_config")],
)
def test_modelopts_integer_formats_are_refused(tmp_path, file, key):
    write_model(tmp_path, {"a.weight": BYTES.view(np.int8), "a.weight_scale": ONE})
    (tmp_path / file).write_text(json.dumps({key: {"quant_algo": "W8A8_SQ_PER_CHANNEL"}}))
    with pytest.raises(ValueError, match="quant_algo 'w8a8_sq_per_channel' is not supported"):
        mg.load(tmp_path, device="cpu")


@pytest.mark.parametrize("stray", ["model.layers.0.mlp.up_proj.gain", "lm_head.weight_scale_inv"])
def test_a_model_in_our_format_may_not_hold_stray_tensors(tmp_path, stray):
    pytest.importorskip("transformers")
    from mixgemm.torch import from_pretrained

    source = mg.load(Path(__file__).parents[2] / "releases/1d9c82c/llama", device="cpu")
    mg.save(tmp_path, source, tensors={**source.tensors, stray: ONE})
    (tmp_path / "config.json").write_text(json.dumps(source.config))
    assert stray in mg.load(tmp_path, device="cpu").tensors
    with pytest.raises(ValueError, match=stray):
        from_pretrained(tmp_path, device="cpu")


AUTOROUND = {"quant_method": "auto-round", "bits": 4, "group_size": 32, "data_type": "int"}


@pytest.mark.parametrize(
    ("packing", "pack"),
    [
        ("auto_round:auto_gptq", lambda layer, name: layer.gptq(name, version=1)),
        ("auto_round", RandomLayer.gptq),
        ("auto_round:auto_awq", RandomLayer.awq),
    ],
)
def test_autoround_with_settings_for_single_layers(tmp_path, packing, pack):
    sizes = {"m.0.up": 32, "m.1.up": 16, "m.0.down": 64}
    layers = {name: RandomLayer(32, 128, 4, size) for name, size in sizes.items()}
    tensors = {}
    for name, layer in layers.items():
        layer.zeros |= 1
        tensors |= pack(layer, name)
    extra = {"m.1.up": {"group_size": 16}, "down": {"group_size": 64}, "head": {"bits": 16}}
    write_model(tmp_path, tensors, AUTOROUND | {"packing_format": packing, "extra_config": extra})
    checkpoint = mg.load(tmp_path, device="cpu")
    for name, layer in layers.items():
        assert_array_equal(checkpoint[name].dequantize(), layer.values())


@pytest.mark.parametrize(
    "changes",
    [
        {"packing_format": "auto_round:llm_compressor"},
        {"rotation_config": {"block_size": 32}},
        {"static_kv_dtype": "fp8"},
        {"extra_config": {"layer": {"act_bits": 4}}},
    ],
)
def test_other_autoround_exports_are_refused(tmp_path, changes):
    write_model(tmp_path, RandomLayer(32, 64, 4, 32).gptq(), AUTOROUND | changes)
    with pytest.raises(ValueError, match=f"{next(iter(changes))}|act_bits 4"):
        mg.load(tmp_path, device="cpu")


@pytest.mark.parametrize("embedding", ["model.embed_tokens", "transformer.wte"])
def test_a_quantized_embedding_takes_its_own_scheme(tmp_path, embedding):
    def scheme(target, bits):
        weights = {"num_bits": bits, "group_size": 32, "symmetric": False}
        return {"targets": [target], "weights": weights}

    layers = {embedding: RandomLayer(24, 64, 8, 32), "up": RandomLayer(8, 64, 4, 32)}
    tensors = {
        k: v for name, layer in layers.items() for k, v in layer.pack_quantized(name).items()
    }
    groups = {"a": scheme("Linear", 4), "b": scheme("Embedding", 8)}
    write_model(tmp_path, tensors, {"format": "pack-quantized", "config_groups": groups})
    for name, layer in layers.items():
        assert_array_equal(mg.load(tmp_path, device="cpu")[name].dequantize(), layer.values())
