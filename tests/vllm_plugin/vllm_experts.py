"""Builds and loads vLLM's layer of experts, and checks it on any number of ranks."""

import torch
import vllm_process
from torch.nn import functional
from vllm.distributed import get_tensor_model_parallel_world_size
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.fused_moe import FusedMoEFactory
from vllm_formats import DTYPE, FORMATS
from vllm_layers import assert_near, finish, is_taken

EXPERTS, TOP_K, HIDDEN, INNER = 4, 2, 256, 256
SHAPES = {"gate_proj": (INNER, HIDDEN), "up_proj": (INNER, HIDDEN), "down_proj": (HIDDEN, INNER)}
_NAMES = [
    *(
        "gptq-4-g128",
        "gptq-8-g32",
        "awq-g128",
        "w4a16-g128",
        "w4a16-g32-asymmetric",
        "mxfp4",
        "nvfp4",
    ),
    *("fp8-w8a8-channel", "fp8-w8a8-block", "fp8-native-tensor", "fp8-native-block"),
]
EXPERT_FORMATS = {name: FORMATS[name] for name in _NAMES}


def route(hidden_states, gating_output, topk, renormalize):
    """vLLM's own routers are compiled for GPUs."""
    weights, ids = gating_output.float().softmax(-1).topk(topk)
    return weights, ids.int()


def loaded_experts(format, **options):
    """vLLM's layer, and each expert's three weights."""
    layer = FusedMoEFactory(
        EXPERTS,
        TOP_K,
        HIDDEN,
        INNER,
        params_dtype=DTYPE,
        quant_config=format.quant_config(),
        prefix="model.layers.0.mlp.experts",
        custom_routing_function=route,
        **options,
    )
    weights, checkpoint = [], []
    for expert in range(EXPERTS):
        samples = {name: format.sample(*shape) for name, shape in SHAPES.items()}
        weights.append([values for _, values in samples.values()])
        for name, (tensors, _) in samples.items():
            checkpoint += [(f"{expert}.{name}.{part}", tensor) for part, tensor in tensors.items()]
    assert list(layer.load_weights(checkpoint))
    finish(layer.routed_experts)
    return layer, weights


def check_experts(format, expert_parallel=False):
    with vllm_process.configured() as config:
        config.parallel_config.enable_expert_parallel = expert_parallel
        layer, weights = loaded_experts(format)
        experts, ranks = layer.routed_experts, get_tensor_model_parallel_world_size()
        assert is_taken(experts), experts.mixgemm_obstacle
        assert experts.local_num_experts == EXPERTS // (ranks if expert_parallel else 1)
        assert [parameter.dtype for parameter in experts.parameters()] == [torch.uint8] * 2
        x, logits = torch.randn(7, HIDDEN).to(DTYPE), torch.randn(7, EXPERTS).to(DTYPE)
        with set_forward_context(None, config):
            result = layer(x, logits)
    outputs = [reference(format, x, *three, 1 if expert_parallel else ranks) for three in weights]
    shares, ids = route(x, logits, TOP_K, False)
    chosen = torch.stack(outputs, dim=1).take_along_dim(ids.long()[..., None], dim=1)
    assert_near(result, (shares[..., None] * chosen).sum(1), 1e-2)


def reference(format, x, gate, up, down, shards):
    """One expert. Each shard quantizes its own part of the second product's input."""
    x = format.round_input(x)
    hidden = (functional.silu(x @ gate.T) * (x @ up.T)).to(DTYPE)
    return torch.cat([format.round_input(part) for part in hidden.chunk(shards, -1)], -1) @ down.T
