"""The odd widths and the float formats in layers, state dicts and saved models."""

import copy
import io
import json

import pytest
import torch
import transformers
from tiny_models import assert_close, dequantized, dtype_on, logits_of, tiny_model
from torch import nn

import mixgemm as mg
from mixgemm.torch import MixgemmConfig, QuantLinear, from_pretrained, quantize_model

SCHEMES = [{"bits": 3}, *({"format": name} for name in ("mxfp4", "nvfp4", "fp8", "fp8_block"))]


def reloaded(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
def test_a_model_keeps_its_format_through_merging_state_dicts_and_files(device, scheme, tmp_path):
    model = tiny_model().to(dtype_on(device))
    # The cast also rounded the rotary frequencies, which loading computes afresh.
    model.model.rotary_emb = type(model.model.rotary_emb)(model.config)
    other = quantize_model(copy.deepcopy(model), device=device)
    expected = logits_of(dequantized(model, **scheme))
    logits = logits_of(quantize_model(model, **scheme, device=device))
    assert_close(logits, expected, 4)
    # Every block's q, k and v are merged, and so are gate and up, whatever their global scales.
    assert sum(isinstance(module, QuantLinear) for module in model.modules()) == sum(
        isinstance(module, QuantLinear) for module in other.modules()
    )
    other.load_state_dict(reloaded(model.state_dict()))
    assert torch.equal(logits_of(other), logits)
    model.save_pretrained(tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["quantization_config"]["version"] == 2
    assert torch.equal(logits_of(from_pretrained(tmp_path, device=device)), logits)


def test_a_format_applies_while_a_model_loads(tmp_path):
    model = tiny_model()
    model.save_pretrained(tmp_path)
    expected, config = logits_of(dequantized(model, format="nvfp4")), MixgemmConfig(format="nvfp4")
    for loaded in (
        from_pretrained(tmp_path, format="nvfp4", device="cpu"),
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path, quantization_config=config),
    ):
        assert_close(logits_of(loaded), expected, 4)


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e8m0fnu"])
def test_scales_may_be_8_bit_tensors(device, dtype):
    if not hasattr(torch, dtype):
        pytest.skip(f"this PyTorch lacks {dtype}")
    codes = torch.arange(64, dtype=torch.uint8, device=device).reshape(2, 32) % 8
    scales = torch.tensor([[0.25], [4.0]])
    qw = mg.QuantizedWeight.from_codes(
        codes,
        scales.to(getattr(torch, dtype)).to(device),
        bits=4,
        group_size=32,
        code_type="e2m1",
        global_scale=torch.tensor(3.0, device=device),
    )
    expected = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6] * 4) * scales * 3
    assert torch.equal(torch.from_numpy(qw.dequantize()), expected)


def test_two_level_scales_survive_a_state_dict(device):
    scales, offsets = torch.randint(64, (2, 6, 16), device=device)
    super_scales, super_offsets = torch.rand(2, 6, 2, device=device).half()
    qw = mg.QuantizedWeight.from_codes(
        torch.randint(32, (6, 512), dtype=torch.uint8, device=device),
        scales,
        bits=5,
        group_size=32,
        offsets=offsets,
        super_scales=super_scales,
        super_offsets=super_offsets,
    )
    layer = QuantLinear.from_linear(nn.Linear(512, 6, bias=False), device=device)
    layer.load_state_dict(reloaded(QuantLinear(qw).state_dict()))
    assert layer.weight.nbytes == qw.nbytes
    assert (layer.weight.dequantize() == qw.dequantize()).all()


@pytest.mark.skipif(hasattr(torch, "float8_e8m0fnu"), reason="this PyTorch has the type")
def test_a_state_names_the_pytorch_release_that_can_hold_it():
    layer = QuantLinear.from_linear(nn.Linear(32, 4), format="mxfp4")
    with pytest.raises(TypeError, match=r"no float8_e8m0fnu; install 2\.7"):
        layer.state_dict()


def test_a_state_without_its_code_type_is_not_taken_for_integers():
    layer = QuantLinear.from_linear(nn.Linear(32, 4), format="nvfp4")
    state = layer.state_dict()
    del state["code_type"]
    with pytest.raises(RuntimeError, match=r"Missing.*code_type"):
        layer.load_state_dict(state)
