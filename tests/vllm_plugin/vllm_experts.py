"""Builds and loads vLLM's layer of experts, and checks it on any number of ranks."""

from typing import NamedTuple

import torch
import vllm_process
from vllm.distributed import get_tensor_model_parallel_world_size
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.activation import SiluAndMul, SwigluOAIAndMul
from vllm.model_executor.layers.fused_moe import FusedMoEFactory
from vllm_integers import DTYPE
from vllm_layers import assert_near, finish, is_taken

EXPERTS, TOP_K, HIDDEN, INNER = 4, 2, 256, 256


class Expert(NamedTuple):
    gate_up: torch.Tensor
    down: torch.Tensor
    gate_up_bias: torch.Tensor
    down_bias: torch.Tensor


def route(hidden_states, gating_output, topk, renormalize):
    """vLLM's own routers are compiled for GPUs."""
    weights, ids = gating_output.float().softmax(-1).topk(topk)
    return weights, ids.int()


def build_experts(format, sizes=(HIDDEN, INNER), **options):
    return FusedMoEFactory(
        EXPERTS,
        TOP_K,
        *sizes,
        params_dtype=DTYPE,
        quant_config=format.quant_config(),
        prefix="model.layers.0.mlp.experts",
        custom_routing_function=route,
        **options,
    )


def load_experts(layer, format, sizes=(HIDDEN, INNER)):
    """Loads random experts, and returns their values."""
    shapes = {"gate_proj": sizes[::-1], "up_proj": sizes[::-1], "down_proj": sizes}
    experts, checkpoint, has_bias = [], [], layer.moe_config.has_bias
    for index in range(EXPERTS):
        weights, biases = [], []
        for name, (n, k) in shapes.items():
            (tensors, values), bias = format.sample(n, k), has_bias * 4 * torch.randn(n).to(DTYPE)
            tensors |= {"bias": bias} if has_bias else {}
            checkpoint += [(f"{index}.{name}.{part}", tensor) for part, tensor in tensors.items()]
            weights.append(values)
            biases.append(bias)
        experts.append(Expert(torch.cat(weights[:2]), weights[2], torch.cat(biases[:2]), biases[2]))
    assert list(layer.load_weights(checkpoint))
    return experts


def check_experts(format, expert_parallel=False, sizes=(HIDDEN, INNER), **options):
    with vllm_process.configured() as config:
        config.parallel_config.enable_expert_parallel = expert_parallel
        layer = build_experts(format, sizes, **options)
        experts = load_experts(layer, format, sizes)
        finish(layer.routed_experts)
        check_layer(config, layer, experts, format.round_input)


def check_layer(config, layer, experts, round_input=torch.Tensor.float):
    routed, ranks = layer.routed_experts, get_tensor_model_parallel_world_size()
    expert_parallel = config.parallel_config.enable_expert_parallel
    assert is_taken(routed), routed.mixgemm_obstacle
    assert routed.local_num_experts == EXPERTS // (ranks if expert_parallel else 1)
    weights = [parameter for name, parameter in routed.named_parameters() if "bias" not in name]
    assert [weight.dtype for weight in weights] == [torch.uint8] * 2
    x, logits = torch.randn(7, len(experts[0].down)).to(DTYPE), torch.randn(7, EXPERTS).to(DTYPE)
    with set_forward_context(None, config):
        result = layer(x, logits)
    gate = SiluAndMul if routed.activation.value == "silu" else SwigluOAIAndMul(1.702, 7)
    shards = 1 if expert_parallel else ranks
    outputs = [reference(x, expert, gate.forward_native, round_input, shards) for expert in experts]
    shares, ids = route(x, logits, TOP_K, False)
    chosen = torch.stack(outputs, dim=1).take_along_dim(ids.long()[..., None], dim=1)
    assert_near(result, (shares[..., None] * chosen).sum(1), 1e-2)


def reference(x, expert, gate, round_input, shards):
    """Each shard quantizes its own part of the second product's input."""
    hidden = gate(round_input(x) @ expert.gate_up.T + expert.gate_up_bias).to(DTYPE)
    rounded = torch.cat([round_input(part) for part in hidden.chunk(shards, -1)], -1)
    return rounded @ expert.down.T + expert.down_bias
