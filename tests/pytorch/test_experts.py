"""Models with experts, beyond the routes that test_architectures.py takes them through."""

import copy
import io
import warnings

import pytest
import torch
import transformers
from architectures import as_matrices, output_of, stacks_of, tiny
from gptq_files import as_gptq, read, write
from tiny_models import assert_close, prompts

import mixgemm as mg
import mixgemm.torch as mgt
from mixgemm.cli import main
from mixgemm.torch import quantizing

FORMAT = {"bits": 4, "group_size": 32}
# One of each kind of module. Granite's is a kind of its own in older releases of transformers.
KINDS = ["GptOssForCausalLM", "GraniteMoeForCausalLM", "Llama4ForCausalLM"]


def quantized_and_reference(name, device="cpu", **format):
    """Only the experts are quantized."""
    reference, format = tiny(name, num_hidden_layers=1), format or FORMAT
    skip = ["lm_head", "self_attn", *["shared_expert"] * ("Llama4" in name)]
    model = mgt.quantize_model(copy.deepcopy(reference), **format, skip=skip, device=device)
    for stack in stacks_of(reference):
        for w in as_matrices(stack.data, reference.config.model_type):
            w.copy_(torch.from_numpy(mg.quantize(w, **format).dequantize()))
    assert not stacks_of(model)
    return model, reference


@pytest.mark.parametrize("name", KINDS)
def test_gradients_reach_the_input_the_router_and_the_biases(name, device):
    model, reference = quantized_and_reference(name, device)
    for each in model, reference:
        tokens = prompts().to(each.device)
        each(tokens, labels=tokens).loss.backward()
    for key, parameter in model.named_parameters():
        steps = 4 if device == "cpu" else 10
        assert_close(parameter.grad, reference.get_parameter(key).grad, rounding_steps=steps)


@pytest.mark.parametrize("name", KINDS)
def test_a_layer_compiles_to_one_graph(name, device):
    model, _ = quantized_and_reference(name, device)
    children = dict(model.model.layers[0].named_children())
    block = children.get("mlp") or children.get("feed_forward") or children["block_sparse_moe"]
    x = torch.randn(2, 3, 64, device=device)
    compiled = torch.compile(block, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(x), block(x))


@pytest.mark.parametrize("name", KINDS)
def test_copies_states_and_moves(name, device):
    model, reference = quantized_and_reference(name, device)
    torch.save(model, saved := io.BytesIO())
    saved.seek(0)
    other, _ = quantized_and_reference(name, bits=8, group_size=None)
    other.load_state_dict(model.state_dict())
    unpickled = torch.load(saved, weights_only=False, map_location="cpu")
    for each in other, unpickled, copy.deepcopy(model).cpu():
        assert not stacks_of(each)
        assert_close(output_of(each), output_of(reference), rounding_steps=2)


def test_a_state_with_float_experts_loads_whole():
    model, _ = quantized_and_reference("MixtralForCausalLM")
    source = tiny("MixtralForCausalLM", num_hidden_layers=1)
    model.load_state_dict(source.state_dict())
    assert_close(output_of(model), output_of(source))


def test_a_damaged_state_is_reported():
    model, _ = quantized_and_reference("MixtralForCausalLM")
    state, stack = model.state_dict(), "model.layers.0.mlp.experts.down_proj"
    state[f"{stack}.4.codes"] = state.pop(f"{stack}.2.codes")
    result = model.load_state_dict(state, strict=False)
    assert result.missing_keys == [f"{stack}.2.codes"]
    assert result.unexpected_keys == [f"{stack}.4.codes"]


@pytest.mark.parametrize("format", ["mxfp4", "nvfp4", "fp8"])
def test_float_formats(format, tmp_path):
    model, reference = quantized_and_reference("GptOssForCausalLM", format=format)
    mgt.save_pretrained(model, tmp_path / "saved")
    loaded = mgt.from_pretrained(tmp_path / "saved", device="cpu")
    assert not stacks_of(loaded)
    assert_close(output_of(loaded), output_of(reference), rounding_steps=2)


@pytest.mark.parametrize("pattern", ["experts", "layers.1", "1.*.down_proj"])
def test_skipping_one_stack_skips_its_partner(pattern, tmp_path):
    tiny("Qwen3MoeForCausalLM").save_pretrained(tmp_path / "float")
    assert (
        main(["quantize", str(tmp_path / "float"), str(tmp_path / "out"), "--skip", pattern]) == 0
    )
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        direct = mgt.from_pretrained(tmp_path / "float", device="cpu", skip=["lm_head", pattern])
        for model in direct, mgt.from_pretrained(tmp_path / "out", device="cpu"):
            assert len(stacks_of(model)) == (4 if pattern == "experts" else 2)


def test_a_nan_is_refused_by_name_before_anything_changes():
    model = tiny("MixtralForCausalLM")
    model.model.layers[1].mlp.experts.down_proj.data[2, 0, 0] = torch.nan
    with pytest.raises(ValueError, match=r"layers.1.mlp.experts.down_proj.2: w holds NaN"):
        mgt.quantize_model(model)
    assert len(stacks_of(model)) == 4


def test_experts_that_are_partly_float_are_expanded_with_a_warning(tmp_path):
    tiny("Qwen3MoeForCausalLM").save_pretrained(tmp_path / "float")
    gptq, twin = as_gptq(
        tmp_path / "float",
        tmp_path,
        lambda name: "experts" in name and "1.mlp.experts.2.up" not in name,
    )
    with pytest.warns(UserWarning, match="expanded to float.*experts differ in format"):
        model = mgt.from_pretrained(gptq, device="cpu")
    assert len(stacks_of(model)) == 2
    assert_close(output_of(model), output_of(type(model).from_pretrained(twin)), rounding_steps=2)


@pytest.mark.parametrize("name", ["Llama4ForCausalLM", "Qwen3MoeForCausalLM"])
@pytest.mark.parametrize("lost", ["experts.1.", "experts.3.", "experts.2.up"])
def test_a_missing_expert_is_an_error(name, lost, tmp_path):
    tiny(name).save_pretrained(tmp_path / "float")
    tensors, config = read(as_gptq(tmp_path / "float", tmp_path)[0])
    write(tmp_path / "cut", {key: t for key, t in tensors.items() if lost not in key}, config)
    with pytest.raises(ValueError, match="expert"):
        mgt.from_pretrained(tmp_path / "cut", device="cpu")


def test_float_stacks_are_read_on_the_host_whatever_the_device_map(device, tmp_path, monkeypatch):
    tiny("MixtralForCausalLM").save_pretrained(tmp_path)
    original, seen = quantizing._quantized_stack, []

    def watched(key, values, *options):
        seen.append((values.device.type, type(values)))
        return original(key, values, *options)

    monkeypatch.setattr(quantizing, "_quantized_stack", watched)
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path,
        quantization_config=mgt.MixgemmConfig(),
        device_map=device,
        output_loading_info=True,
    )
    assert seen == [("cpu", torch.Tensor)] * 4  # They never were the model's parameters.
    assert {buffer.device.type for buffer in model.buffers()} == {device}
    assert not report["unexpected_keys"]
