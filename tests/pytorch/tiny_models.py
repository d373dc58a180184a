"""Small random models, and the float models that their quantized forms must match."""

import copy

import tokenizers
import torch
import transformers
from torch import nn

import mixgemm as mg

FAMILIES = ("llama", "qwen2")
VOCABULARY = 96


def dtype_on(device):
    """float32 shows the smallest slip on the CPU; the GPU's kernels are 16 bits wide."""
    return torch.float32 if device == "cpu" else torch.float16


def assert_close(actual, expected, rounding_steps=1):
    """Within a few roundings of `actual`'s type, measured against the largest value."""
    step = {torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}[actual.dtype]
    if actual.is_cuda:
        step = max(step, 2e-3)
    expected = expected.detach().cpu().float()
    tolerance = rounding_steps * step * expected.abs().max().item()
    torch.testing.assert_close(actual.detach().cpu().float(), expected, rtol=0, atol=tolerance)


def tiny_model(family="qwen2", **changes):
    sizes = {
        "vocab_size": VOCABULARY,
        "hidden_size": 64,
        "intermediate_size": 160,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "initializer_range": 0.1,
        "eos_token_id": None,
    }
    config = transformers.AutoConfig.for_model(family, **sizes | changes)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for name, parameter in model.named_parameters():  # they start as zeros and ones
        if name.endswith(("bias", "norm.weight")):
            parameter.data += 0.2 * torch.randn_like(parameter)
    return model


def dequantized(model, skip=("lm_head",), **format):
    """A copy of the float `model` whose weights are those that quantizing it gives."""
    model = copy.deepcopy(model)
    for name, layer in model.named_modules():
        if isinstance(layer, nn.Linear) and not name.endswith(skip):
            values = mg.quantize(layer.weight.detach().cpu(), **format).dequantize()
            layer.weight = nn.Parameter(torch.from_numpy(values))
    return model.float()


def prompts(batch=2, length=7):
    return torch.randint(VOCABULARY, (batch, length), generator=torch.Generator().manual_seed(1))


@torch.no_grad()
def logits_of(model):
    return model(prompts().to(model.device)).logits


def word_tokenizer(**options):
    """Token 7 is the word "w07"."""
    vocabulary = {f"w{i:02}": i for i in range(VOCABULARY)}
    vocabulary["abcdef"] = VOCABULARY  # transformers' stop strings probe a tokenizer with it.
    words = tokenizers.models.WordLevel(vocabulary, "w00")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **options)
