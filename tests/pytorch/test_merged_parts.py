"""Merged projections still answer to their own names."""

import copy
import pickle

import pytest
import torch
from architectures import tiny
from tiny_models import assert_close, dequantized, dtype_on, logits_of, tiny_model
from torch import nn

from mixgemm.torch import QuantLinear, quantize_model


@pytest.fixture
def pair(device):
    """A fused model and an unfused one."""
    model = tiny_model().to(dtype_on(device))
    apart = quantize_model(copy.deepcopy(model), symmetric=False, fuse=False, device=device)
    return quantize_model(model, symmetric=False, device=device), apart


def attention_of(model):
    return model.model.layers[0].self_attn


@pytest.mark.parametrize("family", ["Gemma3", "Mistral", "Qwen3", "Qwen2Moe"])
@pytest.mark.filterwarnings("ignore:.*stay float")
def test_other_families_merge_and_pickle(family):
    model = quantize_model(tiny(f"{family}ForCausalLM"))
    mlp = model.model.layers[0].mlp
    assert type(attention_of(model).qkv_proj) is QuantLinear
    assert type(getattr(mlp, "shared_expert", mlp).gate_up_proj) is QuantLinear
    assert torch.equal(logits_of(pickle.loads(pickle.dumps(model))), logits_of(model))


def test_parts_are_listed_and_answer_as_the_original_layers(pair):
    fused, apart = (
        {name: m for name, m in model.named_modules() if isinstance(m, nn.Linear)} for model in pair
    )
    assert list(fused) == list(apart)
    part, layer = (layers["model.layers.0.self_attn.k_proj"] for layers in (fused, apart))
    x = torch.randn(3, 64).to(layer.bias)
    assert (part.weight.dequantize() == layer.weight.dequantize()).all()
    assert torch.equal(part.bias, layer.bias)
    assert part.extra_repr() == layer.extra_repr()
    assert_close(part(x), layer(x))
    assert_close(part(x, activation="silu"), layer(x, activation="silu"))
    assert attention_of(pair[0]).widths == (64, 32, 32)
    assert pair[0].get_memory_footprint() <= pair[1].get_memory_footprint()


CHANGES = {
    "wrap": lambda a: setattr(a, "k_proj", nn.Sequential(a.k_proj, nn.Tanh())),
    "weight": lambda a: setattr(a.k_proj, "weight", a.v_proj.weight),
    "option": lambda a: setattr(a.k_proj, "quantize_input", "int8_row"),
    "part_state": lambda a: a.k_proj.load_state_dict(a.v_proj.state_dict()),
    "partial_state": lambda a: a.load_state_dict(a.v_proj.state_dict(prefix="k_proj."), False),
}


@pytest.mark.parametrize("change", CHANGES)
def test_changing_a_part_splits_its_owner(pair, change):
    before = logits_of(pair[0])
    for model in pair:
        CHANGES[change](attention_of(model))
    assert not torch.equal(logits_of(pair[0]), before)
    assert_close(*map(logits_of, pair), rounding_steps=4)
    assert not hasattr(attention_of(pair[0]), "qkv_proj")
    torch.testing.assert_close(*(dict(model.state_dict()) for model in pair), rtol=0, atol=0)


def test_the_merged_layer_can_be_wrapped(pair):
    attention = attention_of(pair[0])
    attention.qkv_proj = nn.Sequential(attention.qkv_proj)
    assert_close(*map(logits_of, pair), rounding_steps=4)


def test_a_merged_layer_follows_its_model(device):
    source = tiny_model().half()
    reference = dequantized(source)
    model = quantize_model(source.float()).to(device, dtype_on(device))
    assert attention_of(model).q_proj.bias.dtype == dtype_on(device)
    assert_close(logits_of(model), logits_of(reference), rounding_steps=4)
