import copy
import pickle

import pytest
import torch
from tiny_models import (
    FAMILIES,
    assert_close,
    dequantized,
    dtype_on,
    logits_of,
    prompts,
    tiny_model,
)
from torch import nn

import mixgemm as mg
from mixgemm.torch import QuantLinear, quantize_model


def names_of(model, kind):
    return {name for name, module in model.named_modules() if type(module) is kind}


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("family", [*FAMILIES, "mistral"])
def test_logits_match_the_dequantized_model(device, family, fuse):
    model = tiny_model(family).to(dtype_on(device))
    reference = dequantized(model, group_size=32)
    assert quantize_model(model, group_size=32, fuse=fuse, device=device) is model
    assert names_of(model, nn.Linear) == {"lm_head"}
    assert_close(logits_of(model), logits_of(reference), rounding_steps=4)


@pytest.mark.parametrize("activation", ["gelu", "gelu_pytorch_tanh", "relu"])
def test_other_activations_and_biases(activation):
    model = tiny_model("llama", hidden_act=activation, mlp_bias=True, attention_bias=True)
    reference = dequantized(model)
    assert_close(logits_of(quantize_model(model)), logits_of(reference))


def test_a_fused_block_is_four_products_with_their_epilogues(monkeypatch):
    calls, linear = [], mg.linear

    def spy(x, weight, bias, **options):
        calls.append((weight.shape[0], options["gated"], options["residual"] is not None))
        return linear(x, weight, bias, **options)

    monkeypatch.setattr("mixgemm.ops.linear.linear", spy)
    logits_of(quantize_model(tiny_model(num_hidden_layers=1)))
    assert calls == [(128, False, False), (64, False, True), (320, True, False), (64, False, True)]


@pytest.mark.parametrize("skip", ["k_proj", "up_proj", "down_proj", "o_proj"])
def test_skipped_layers_stay_float(skip):
    model = tiny_model()
    reference = dequantized(model, skip=(skip,))
    quantize_model(model, skip=skip)
    assert {name.rpartition(".")[2] for name in names_of(model, nn.Linear)} == {skip}
    assert_close(logits_of(model), logits_of(reference))


def test_skip_matches_whole_parts_of_names():
    model = nn.ModuleDict({name: nn.Sequential(nn.Linear(16, 4)) for name in ("a1", "a10", "b")})
    with pytest.warns(UserWarning, match="'a'"):
        quantize_model(model, skip=["a1", "b.*", "a"])
    assert names_of(model, QuantLinear) == {"a10.0"}


def test_a_shared_layer_stays_shared_and_subclasses_stay_float():
    shared = nn.Linear(16, 16)
    model = quantize_model(nn.ModuleList([shared, shared, nn.MultiheadAttention(16, 2)]))
    assert model[0] is model[1]
    assert names_of(model, QuantLinear) == {"0"}


def test_errors_name_the_layer():
    model = nn.Sequential(nn.Linear(16, 4))
    model[0].weight.data[1, 2] = torch.nan
    with pytest.raises(ValueError, match=r"^0: w holds NaN"):
        quantize_model(model)
    with pytest.raises(TypeError, match="from_linear"):
        quantize_model(model[0])


def test_state_dict_keeps_the_original_names():
    model = tiny_model()
    apart = quantize_model(copy.deepcopy(model), symmetric=False, fuse=False)
    fused = quantize_model(model, symmetric=False)
    assert "model.layers.0.self_attn.k_proj.codes" in fused.state_dict()
    torch.testing.assert_close(dict(fused.state_dict()), dict(apart.state_dict()), rtol=0, atol=0)

    other = quantize_model(tiny_model())
    other.load_state_dict(apart.state_dict())
    assert torch.equal(logits_of(other), logits_of(fused))


def test_unlike_parts_cannot_fill_a_merged_layer():
    model = quantize_model(tiny_model())
    state = model.state_dict() | {"model.layers.0.mlp.up_proj.bits": torch.tensor(8)}
    with pytest.raises(RuntimeError, match="fuse=False"):
        model.load_state_dict(state)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_fused_model_can_be_copied(duplicate):
    model = quantize_model(tiny_model())
    assert torch.equal(logits_of(duplicate(model)), logits_of(model))


def test_transformers_features_still_work():
    model = tiny_model(attn_implementation="eager")
    reference = dequantized(model)
    quantize_model(model)
    mask = torch.ones_like(prompts())
    mask[0, :3] = 0
    options = {"output_hidden_states": True, "output_attentions": True, "attention_mask": mask}
    got, expected = model(prompts(), **options), reference(prompts(), **options)
    for key in ("hidden_states", "attentions"):
        assert_close(torch.stack(got[key]), torch.stack(expected[key]))
    got, expected = (
        m.generate(prompts(), attention_mask=mask, max_new_tokens=4, pad_token_id=0)
        for m in (model, reference)
    )
    assert torch.equal(got, expected)


@pytest.mark.skipif(torch.__version__ < "2.7", reason="it cannot trace transformers' decorators")
def test_a_fused_model_compiles_whole():
    model = quantize_model(tiny_model(num_hidden_layers=1))
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    assert torch.equal(logits_of(compiled), logits_of(model))


class Adapted(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base = base
        self.update = nn.Parameter(torch.zeros(base.in_features, base.out_features))

    def forward(self, x):
        return self.base(x) + x @ self.update


def test_an_adapter_trains_over_frozen_weights():
    model = tiny_model()
    gradients = []
    for version in (dequantized(model), quantize_model(model)):
        attention = version.requires_grad_(False).model.layers[0].self_attn
        attention.o_proj = Adapted(attention.o_proj)
        version(prompts(), labels=prompts()).loss.backward()
        gradients.append(attention.o_proj.update.grad)
    assert_close(*gradients)
