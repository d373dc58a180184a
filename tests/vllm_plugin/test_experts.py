"""vLLM's own layer of experts and its loader, through the plug-in, for each format."""

import pytest
from vllm_experts import EXPERT_FORMATS, check_experts, loaded_experts
from vllm_layers import is_taken


@pytest.mark.parametrize("name", EXPERT_FORMATS)
def test_experts(config, name):
    check_experts(EXPERT_FORMATS[name])


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"activation": "swigluoai"}, "activation swigluoai"),
        ({"swiglu_limit": 7.0}, "clamped"),
        ({"apply_router_weight_on_input": True}, "weight their input"),
    ],
)
def test_other_experts_stay_with_vllm(config, monkeypatch, options, reason):
    from vllm.model_executor.layers.quantization.auto_gptq import AutoGPTQMoEMethod

    repacked = []
    monkeypatch.setattr(AutoGPTQMoEMethod, "process_weights_after_loading", repacked.append)
    experts = loaded_experts(EXPERT_FORMATS["gptq-4-g128"], **options)[0].routed_experts
    assert repacked == [experts]
    assert not is_taken(experts)
    assert reason in experts.mixgemm_obstacle
