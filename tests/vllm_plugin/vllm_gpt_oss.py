"""A gpt-oss checkpoint's experts, through vLLM's own model and loader."""

import torch
import transformers
import vllm_process
from safetensors.torch import save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors
from vllm.model_executor.model_loader import get_model
from vllm_experts import EXPERTS, TOP_K, Expert, check_layer, route
from vllm_integers import DTYPE

# vLLM pads both, and two ranks take three and two of the five blocks of scales.
HIDDEN, INNER = 192, 160


def write_gpt_oss(folder):
    """Returns the experts' values, as transformers reads them."""
    transformers.GptOssConfig(
        architectures=["GptOssForCausalLM"],
        hidden_size=HIDDEN,
        intermediate_size=INNER,
        num_local_experts=EXPERTS,
        num_experts_per_tok=TOP_K,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=2,
        vocab_size=64,
        quantization_config={"quant_method": "mxfp4"},
    ).save_pretrained(folder)
    tensors, weights, biases = {}, [], []
    for name, (n, k) in {"gate_up": (2 * INNER, HIDDEN), "down": (HIDDEN, INNER)}.items():
        # The gate's sums deviate by about 6, so its clamps at 7 matter.
        blocks = torch.randint(256, (EXPERTS, n, k // 32, 16), dtype=torch.uint8)
        scales = torch.randint(122, 126, blocks.shape[:-1], dtype=torch.uint8)
        weights.append(convert_moe_packed_tensors(blocks, scales).mT.float())
        biases.append((4 * torch.randn(EXPERTS, n)).to(DTYPE))
        for part, tensor in {"blocks": blocks, "scales": scales, "bias": biases[-1]}.items():
            tensors[f"model.layers.0.mlp.experts.{name}_proj_{part}"] = tensor
    save_file(tensors, folder / "model.safetensors")
    return list(map(Expert, *weights, *biases))


def check_gpt_oss(folder, experts, expert_parallel=False):
    model_config = vllm_process.model_config(folder)
    with vllm_process.configured(model_config=model_config) as config:
        config.parallel_config.enable_expert_parallel = expert_parallel
        layer = get_model(vllm_config=config).model.layers[0].mlp.experts
        layer.router.select_experts = lambda hidden_states, router_logits, **_: route(
            hidden_states, router_logits, TOP_K, False
        )
        assert layer.moe_config.hidden_dim > HIDDEN
        check_layer(config, layer, experts)
