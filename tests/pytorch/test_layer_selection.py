"""What `quantize_model` leaves float, what it says about that, and what survives it."""

import copy
import gc
import re
import warnings
import weakref

import pytest
import torch
from architectures import tiny
from tiny_models import assert_close, dequantized, logits_of, tiny_model
from torch import nn
from tqdm import tqdm

from mixgemm.torch import QuantLinear, from_pretrained, quantize_model, quantizing


def float_names(model):
    return {name for name, module in model.named_modules() if type(module) is nn.Linear}


def test_reports_the_sizes_and_does_not_warn_of_what_is_expected(capsys):
    model = tiny_model()
    before = tqdm.format_sizeof(model.get_memory_footprint(), "B")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        quantize_model(model, skip=["lm_head", "mlp"], fuse=False)
    after = tqdm.format_sizeof(model.get_memory_footprint(), "B")
    report = capsys.readouterr().err
    assert f"quantized 8 layers, 25% of the weights: {before} to {after}" in report
    assert re.search(r"'model.layers.\*.mlp.up_proj' \(21%, skipped\)", report)


def test_warns_of_experts_whose_gate_the_kernels_lack():
    model = tiny("MixtralForCausalLM", hidden_act="relu")
    expected = r"8\d% of the weights .* float.*B to .*B.*experts.gate_up_proj' \(5\d%, stacked"
    with pytest.warns(UserWarning, match=expected):
        quantize_model(model)


def test_routers_stay_float_but_other_gates_do_not():
    def layer():
        return nn.Linear(16, 16)

    mixture = nn.ModuleDict({"gate": layer(), "experts": nn.ModuleList([layer()])})
    model = nn.ModuleDict({"moe": mixture, "router": nn.Sequential(layer()), "gate": layer()})
    assert float_names(quantize_model(model)) == {"moe.gate", "router.0"}


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.read, self.called, self.typed = (nn.Linear(16, 16) for _ in range(3))
        self.inner = nn.ModuleDict({"read": nn.Linear(16, 16), "deep": nn.Linear(16, 16)})
        nn.init.eye_(self.called.weight)

    def helper(self, x):
        return x @ self.read.weight.T @ self.inner.deep.weight

    def forward(self, x):
        return self.typed(self.helper(self.called(x)).to(self.typed.weight.dtype)) + self.typed.bias


def test_a_layer_whose_owner_reads_its_weight_stays_float():
    with pytest.warns(UserWarning, match="'read' .*its owner reads the weight"):
        model = quantize_model(Reader())
    assert float_names(model) == {"read", "inner.deep"}
    assert model(torch.ones(2, 16)).shape == (2, 16)


def without_wraps(method):
    def wrapper(self, *args):
        return method(self, *args)

    return wrapper


def test_a_read_is_found_under_decorators_that_hide_the_method():
    class Decorated(nn.Module):
        def __init__(self):
            super().__init__()
            self.read, self.called = nn.Linear(16, 16), nn.Linear(16, 16)

        @without_wraps
        @torch.no_grad()
        @without_wraps
        def forward(self, x):
            return self.called(x) @ self.read.weight

    with pytest.warns(UserWarning, match="'read' .*its owner reads the weight"):
        assert float_names(quantize_model(Decorated())) == {"read"}


@torch.no_grad()
def test_pytorchs_encoder_layer_still_runs():
    model = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True).eval()
    x = torch.randn(2, 5, 32)
    expected = model(x)
    with pytest.warns(UserWarning, match="linear1"):
        quantize_model(model)
    assert torch.equal(model(x), expected)


def test_a_nan_in_a_late_layer_leaves_the_model_untouched():
    model = tiny_model()
    model.model.layers[1].mlp.down_proj.weight.data[0, 0] = torch.nan
    classes = [type(module) for module in model.modules()]
    with pytest.raises(ValueError, match=r"layers\.1\.mlp\.down_proj: w holds NaN"):
        quantize_model(model)
    assert [type(module) for module in model.modules()] == classes
    assert not hasattr(model.config, "quantization_config")


def test_an_interrupted_model_is_still_whole(monkeypatch, tmp_path):
    quantize, allowed = quantizing.quantize, iter(range(5))

    def running_out(*args, **options):
        if next(allowed, None) is None:
            raise MemoryError
        return quantize(*args, **options)

    monkeypatch.setattr(quantizing, "quantize", running_out)
    model = tiny_model()
    with pytest.raises(MemoryError):
        quantize_model(model)
    model.save_pretrained(tmp_path)
    assert_close(logits_of(from_pretrained(tmp_path, device="cpu")), logits_of(model))


HOOKED = ["self_attn.k_proj", "self_attn.o_proj", "self_attn", "mlp.up_proj", "mlp.act_fn", "mlp"]


@pytest.mark.parametrize("early", [True, False], ids=["before", "after"])
@pytest.mark.parametrize("name", HOOKED)
def test_hooks_see_what_they_see_in_the_float_model(name, early):
    model, seen = tiny_model(), []
    reference = dequantized(model)

    def hook(version):
        module = version.model.layers[0].get_submodule(name)
        return module.register_forward_hook(lambda _, x, y: seen.append(y[0]))

    hook(reference)
    handle = hook(model if early else quantize_model(model))
    assert_close(logits_of(quantize_model(model) if early else model), logits_of(reference))
    assert_close(*seen)
    handle.remove()
    logits_of(model)
    assert len(seen) == 2


def test_counting_parameters():
    model = tiny_model()
    counts = model.num_parameters(), model.model.num_parameters(exclude_embeddings=True)
    model = copy.deepcopy(quantize_model(model))
    assert (model.num_parameters(), model.model.num_parameters(exclude_embeddings=True)) == counts
    assert model.num_parameters(only_trainable=True) == sum(p.numel() for p in model.parameters())


def test_a_dequantized_model_saves_as_a_float_one(device, tmp_path):
    source = tiny_model("gpt2").half()
    model = quantize_model(copy.deepcopy(source), bits=8, device=device)
    expected = logits_of(model)
    model.dequantize().save_pretrained(tmp_path)
    loaded = type(source).from_pretrained(tmp_path).to(device)
    assert not any(isinstance(module, QuantLinear) for module in loaded.modules())
    assert_close(logits_of(loaded), expected, rounding_steps=4)


def test_deleting_a_model_frees_it_at_once():
    model = quantize_model(tiny_model())
    packed = weakref.ref(model.model.layers[0].self_attn.qkv_proj.packed)
    gc.collect()
    del model
    assert packed() is None
