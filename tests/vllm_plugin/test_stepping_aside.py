"""When the plug-in is off, and which layers it leaves to vLLM."""

import importlib
import subprocess
import sys

import pytest
import torch
import vllm_process
from vllm.config import KernelConfig, LoadConfig, OffloadConfig
from vllm.model_executor.layers import linear
from vllm.model_executor.model_loader import base_loader
from vllm_formats import FORMATS
from vllm_integers import int8_inputs, int_quantized, pack_quantized
from vllm_layers import HIDDEN, INNER, assert_near, build, finish, is_taken, load, loaded

import mixgemm.vllm
from mixgemm.vllm import internals, takeover

W4A16 = FORMATS["w4a16-g128"]


@pytest.fixture
def unhooked(config, monkeypatch):
    """vLLM as it is before the plug-in registers."""
    from vllm.model_executor.layers.quantization.base_config import resolve_quant_method
    from vllm.model_executor.model_loader.utils import process_weights_after_loading

    for name in internals._LAYER_MODULES:
        monkeypatch.setattr(
            importlib.import_module(name), "resolve_quant_method", resolve_quant_method
        )
    monkeypatch.setattr(base_loader, "process_weights_after_loading", process_weights_after_loading)
    takeover.install.cache_clear()
    return resolve_quant_method


@pytest.mark.parametrize(
    ("setting", "generation", "is_on"),
    [("", 9, True), ("", 8, False), ("", 10, False), ("", None, False), ("0", 9, False),
     ("1", 8, True), ("False", 9, False), ("maybe", 8, False)],
)  # fmt: skip
def test_it_is_on_for_hopper_or_on_request(
    unhooked, repacked, log, monkeypatch, setting, generation, is_on
):
    monkeypatch.setenv("MIXGEMM_VLLM", setting)
    monkeypatch.setattr(internals, "cuda_generation", lambda: generation)
    mixgemm.vllm.register()
    layer, _ = loaded(W4A16)
    assert is_taken(layer) == is_on
    assert repacked == ([] if is_on else [layer])
    assert log() == (["MIXGEMM_VLLM='maybe' is ignored: use 1 or 0"] if setting == "maybe" else [])


def test_only_static_fp8_waits_for_a_request_on_hopper(unhooked, monkeypatch):
    monkeypatch.delenv("MIXGEMM_VLLM")
    monkeypatch.setattr(internals, "cuda_generation", lambda: 9)
    monkeypatch.setattr(internals, "rounds_inputs_to_fp8", lambda: True)
    mixgemm.vllm.register()
    for name in "w2a16-g128", "mxfp4", "modelopt-fp8-block":
        assert is_taken(loaded(FORMATS[name])[0]), name
    layer, _ = loaded(FORMATS["modelopt-fp8"])
    assert not is_taken(layer)
    assert "only with MIXGEMM_VLLM=1" in layer.mixgemm_obstacle


def test_a_layer_that_neither_can_run_is_refused_with_our_reason(config):
    with pytest.raises(ValueError, match=r"neither vLLM nor mixgemm.*groups of 8"):
        loaded(pack_quantized(2, 8))


def test_registering_again_changes_nothing(unhooked):
    mixgemm.vllm.register()
    hook = linear.resolve_quant_method
    mixgemm.vllm.register()
    assert linear.resolve_quant_method is hook is not unhooked


@pytest.mark.parametrize(
    "hook",
    [
        "vllm.model_executor.layers.fused_moe.routed_experts.resolve_quant_method",
        "vllm.model_executor.model_loader.base_loader.process_weights_after_loading",
        "vllm.envs.compile_factors",
    ],
)
def test_a_missing_hook_turns_it_off_with_a_warning(unhooked, log, monkeypatch, hook):
    monkeypatch.delattr(hook)
    mixgemm.vllm.register()
    (warning,) = log()
    assert warning.startswith("mixgemm is off")
    assert hook.rpartition(".")[2] in warning
    assert linear.resolve_quant_method is unhooked


@pytest.mark.parametrize(
    ("format", "reason"),
    [
        (int_quantized(8, -1, int8_inputs(dynamic=False, strategy="tensor")), "static activation"),
        (int_quantized(8, -1, int8_inputs(symmetric=False)), "asymmetric activations"),
        (pack_quantized(4, 128, inputs=int8_inputs(64)), "activations in groups of 64"),
        (pack_quantized(4, 128, inputs=int8_inputs(num_bits=4)), "CompressedTensorsWNA4Int"),
        (pack_quantized(4, 8), "groups of 8"),
    ],
)
def test_other_schemes_stay_with_vllm(config, repacked, log, format, reason):
    layer, _ = loaded(format)
    assert repacked == [layer]
    assert not is_taken(layer)
    assert reason in layer.mixgemm_obstacle
    assert log() == []


@pytest.mark.parametrize(
    ("parts", "reason"),
    [
        ({"kernel_config": KernelConfig(linear_backend="marlin")}, "--linear-backend"),
        ({"offload_config": OffloadConfig(uva={"cpu_offload_gb": 1})}, "offloaded"),
        ({"load_config": LoadConfig(load_format="sharded_state")}, "layout of vLLM's kernels"),
    ],
)
def test_some_engines_keep_vllms_kernels(config, repacked, parts, reason):
    with vllm_process.configured(**parts):
        layer, _ = loaded(W4A16)
    assert repacked == [layer]
    assert reason in layer.mixgemm_obstacle


def test_latent_attention_never_reads_a_weight_through_a_static_scale(config):
    """vLLM passes the layer an identity matrix, whose ones would be rounded or saturate."""
    from vllm.model_executor.layers.quantization.utils import quant_utils

    def loaded_projection(format):
        layer = build(format, linear.ColumnParallelLinear, prefix="self_attn.kv_b_proj")
        tensors, values = format.sample(INNER, HIDDEN)
        load(layer, tensors)
        return finish(layer), values

    layer, values = loaded_projection(FORMATS["fp8-native-block"])
    assert_near(quant_utils.get_and_maybe_dequant_weights(layer, torch.bfloat16), values)
    layer, _ = loaded_projection(FORMATS["fp8-w8a8-static"])
    assert not is_taken(layer)
    assert "latent attention" in layer.mixgemm_obstacle


def test_an_unknown_tensor_keeps_a_layer_with_vllm(config, repacked):
    layer = build(W4A16)
    load(layer, W4A16.sample(INNER, HIDDEN)[0])
    layer.weight_g_idx = torch.nn.Parameter(torch.zeros(HIDDEN))
    assert repacked == [finish(layer)]
    assert layer.mixgemm_obstacle == "weight_g_idx is not supported"


def test_a_failure_to_pack_leaves_the_layer_whole(config, repacked, log):
    layer, (tensors, _) = build(W4A16), W4A16.sample(INNER, HIDDEN)
    tensors["weight_scale"][3, 1] = torch.inf
    load(layer, tensors)
    assert repacked == [finish(layer)]
    assert all(torch.equal(getattr(layer, name), tensor) for name, tensor in tensors.items())
    (warning,) = log()
    assert "stays with vLLM: ValueError: scales holds inf" in warning


def test_the_entry_point_imports_no_framework():
    script = "import sys, mixgemm.vllm; sys.exit(bool({'torch', 'vllm'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", script], check=True)
