"""vLLM's own layer of experts and its loader, through the plug-in, for each format."""

import pytest
import torch
from vllm.forward_context import set_forward_context
from vllm.model_executor.model_loader import reload
from vllm_experts import (
    EXPERTS,
    HIDDEN,
    build_experts,
    check_experts,
    check_layer,
    load_experts,
)
from vllm_formats import EXPERT_FORMATS, FORMATS, WITH_BIASES
from vllm_gpt_oss import check_gpt_oss, write_gpt_oss
from vllm_integers import DTYPE
from vllm_layers import finish, is_taken


@pytest.mark.parametrize("name", EXPERT_FORMATS)
def test_experts(config, name):
    check_experts(EXPERT_FORMATS[name])


def test_mxfp4_experts_whose_sizes_newer_releases_pad(config):
    check_experts(EXPERT_FORMATS["mxfp4"], sizes=(192, 160))


@pytest.mark.parametrize("activation", ["silu", "swigluoai"])
@pytest.mark.parametrize("name", WITH_BIASES)
def test_experts_with_biases(config, name, activation):
    check_experts(EXPERT_FORMATS[name], has_bias=True, activation=activation)


def test_gpt_oss(config, tmp_path, log):
    check_gpt_oss(tmp_path, write_gpt_oss(tmp_path))
    (line,) = log()
    assert line.endswith("runs 1 of 1 quantized layers")


def test_shared_experts_are_added_once(config):
    format, shared = EXPERT_FORMATS["w4a16-g128"], torch.nn.Linear(HIDDEN, HIDDEN, dtype=DTYPE)
    layer = build_experts(format, shared_experts=shared)
    load_experts(layer, format)
    routed = finish(layer.routed_experts)
    x, logits = torch.randn(7, HIDDEN).to(DTYPE), torch.randn(7, EXPERTS).to(DTYPE)
    with set_forward_context(None, config), torch.inference_mode():
        alone = routed.forward_modular(x, *layer.router.select_experts(x, logits))
        assert torch.equal(layer(x, logits), alone + shared(x))


@pytest.mark.parametrize("name", ["w4a16-g128", "modelopt-nvfp4", "mxfp4-native"])
def test_reloading_keeps_the_buffers_addresses(config, name):
    """vLLM's loader transposes the first, and finds the second's scales, by its method's name."""
    format = EXPERT_FORMATS[name]
    layer = build_experts(format, has_bias=name in WITH_BIASES)
    reload.record_metadata_for_reloading(layer)
    load_experts(layer, format)
    addresses = [parameter.data_ptr() for parameter in finish(layer.routed_experts).parameters()]
    reload.initialize_layerwise_reload(layer)
    experts = load_experts(layer, format)
    reload.finalize_layerwise_reload(layer, None)
    assert [parameter.data_ptr() for parameter in layer.routed_experts.parameters()] == addresses
    check_layer(config, layer, experts)


@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        ("gptq-4-g128", {"activation": "swiglustep"}, "activation swiglustep"),
        ("gptq-4-g128", {"swiglu_limit": 7.0}, "clamped"),
        ("gptq-4-g128", {"apply_router_weight_on_input": True}, "weight their input"),
        ("fp8-native-static", {}, "static activation scales"),
        ("modelopt-fp8", {}, "static activation scales"),
    ],
)
def test_other_experts_stay_with_vllm(config, monkeypatch, log, name, options, reason):
    from vllm.model_executor.layers.quantization import auto_gptq, fp8, modelopt

    repacked = []
    for method in (auto_gptq.AutoGPTQMoEMethod, fp8.Fp8MoEMethod, modelopt.ModelOptFp8MoEMethod):
        monkeypatch.setattr(method, "process_weights_after_loading", repacked.append)
    experts = finish(build_experts(FORMATS[name], **options).routed_experts)
    assert repacked == [experts]
    assert not is_taken(experts)
    assert reason in experts.mixgemm_obstacle
    assert log() == []
