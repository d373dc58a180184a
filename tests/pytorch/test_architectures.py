"""Each architecture through each route, against transformers given the dequantized weights.

A few run by default, and all of them with MIXGEMM_ALL_ARCHITECTURES=1.
"""

import copy
import os
import re
from pathlib import Path

import pytest
import torch
import transformers
from architectures import CLASSES, as_matrices, output_of, stacks_of, tiny
from gptq_files import as_gptq, read, write
from tiny_models import assert_close

import mixgemm as mg
import mixgemm.torch as mgt
from mixgemm.cli import main

ALL = [name for names in CLASSES.values() for name in names]
QUICK = """
    BertForMaskedLM CLIPModel FalconForCausalLM Gemma3ForConditionalGeneration GPT2LMHeadModel
    GptOssForCausalLM GraniteMoeForCausalLM Llama4ForCausalLM LlavaForConditionalGeneration
    MambaForCausalLM MixtralForCausalLM NomicBertModel Qwen2_5_VLForConditionalGeneration
    Qwen3ForCausalLM T5ForConditionalGeneration ViTForImageClassification
    WhisperForConditionalGeneration""".split()  # noqa: SIM905
# In these, some of the large layers must stay float.
PARTLY_FLOAT = CLASSES["state-space"]
FORMAT = {"bits": 4, "group_size": 32}

pytestmark = pytest.mark.filterwarnings("ignore:.*(stay|expanded to) float")


@pytest.fixture(scope="module", params=ALL if os.getenv("MIXGEMM_ALL_ARCHITECTURES") else QUICK)
def saved(request, tmp_path_factory):
    """The float model, and its folder."""
    torch.manual_seed(0)
    model, folder = tiny(request.param), tmp_path_factory.mktemp("float")
    model.save_pretrained(folder)
    return model, folder


def quantized_names(model):
    modules = model.named_modules(remove_duplicate=False)
    return {name for name, module in modules if isinstance(module, mgt.QuantLinear)}


def check(model, reference):
    assert type(model) is type(reference)
    assert model.num_parameters() == reference.num_parameters()
    assert_close(output_of(model), output_of(reference), rounding_steps=2)
    in_blocks = [
        name
        for name, module in reference.named_modules()
        if re.search(r"\.\d+\.", name) and re.search("Linear|Conv1D", type(module).__name__)
        if not re.search("router|expert_gate", name)
    ]
    assert not stacks_of(model)
    left = set(in_blocks) - quantized_names(model)
    assert len(left) < len(in_blocks) if type(model).__name__ in PARTLY_FLOAT else not left


def assert_same(loaded, model):
    torch.testing.assert_close(dict(loaded.state_dict()), dict(model.state_dict()), rtol=0, atol=0)
    assert_close(output_of(loaded), output_of(model))


def test_another_tools_checkpoint(saved, tmp_path):
    source, folder = saved
    gptq, twin = as_gptq(folder, tmp_path)
    model = mgt.from_pretrained(gptq, device="cpu")
    check(model, type(source).from_pretrained(twin))
    mgt.save_pretrained(model, tmp_path / "again")
    assert_same(mgt.from_pretrained(tmp_path / "again", device="cpu"), model)


def test_the_quantize_command(saved, tmp_path):
    source, folder = saved
    assert main(["quantize", str(folder), str(tmp_path / "ours"), "--group-size=32"]) == 0
    tensors, config = read(folder)
    for name, weight in mg.load(tmp_path / "ours", device="cpu").items():
        values = torch.from_numpy(weight.dequantize())
        if f"{name}.weight" in tensors:
            tensors[f"{name}.weight"] = values.T if config["model_type"] == "gpt2" else values
        else:
            stack, _, expert = name.rpartition(".")
            stack = tensors.get(stack, tensors.get(f"{stack}.weight"))
            as_matrices(stack, config["model_type"])[int(expert)] = values
    model = mgt.from_pretrained(tmp_path / "ours", device="cpu")
    check(model, type(source).from_pretrained(write(tmp_path / "twin", tensors, config)))
    assert quantized_names(model) == quantized_names(mgt.quantize_model(copy.deepcopy(source)))


def test_quantizing_in_memory_and_while_loading(saved):
    source, folder = saved
    model, reference = mgt.quantize_model(copy.deepcopy(source), **FORMAT), copy.deepcopy(source)
    for layer in set(map(reference.get_submodule, quantized_names(model))):
        w = layer.weight.data.T if type(layer).__name__ == "Conv1D" else layer.weight.data
        w.copy_(torch.from_numpy(mg.quantize(w, **FORMAT).dequantize()))
    for stack in stacks_of(reference):
        for w in as_matrices(stack.data, reference.config.model_type):
            w.copy_(torch.from_numpy(mg.quantize(w, **FORMAT).dequantize()))
    check(model, reference)
    config = mgt.MixgemmConfig(**FORMAT)
    check(type(source).from_pretrained(folder, quantization_config=config), reference)
    check(mgt.from_pretrained(folder, device="cpu", **FORMAT), reference)

    assert not quantized_names(model.dequantize())
    torch.testing.assert_close(dict(model.state_dict()), dict(reference.state_dict()))
    assert_close(output_of(model), output_of(reference))


@pytest.mark.parametrize("skip", ["lm_head", ()], ids=["float_head", "quantized_head"])
def test_both_ways_of_saving(saved, skip, tmp_path):
    source, folder = saved
    model = mgt.from_pretrained(folder, device="cpu", skip=skip, **FORMAT)
    model.tie_weights()
    mgt.save_pretrained(model, tmp_path / "ours")
    model.save_pretrained(tmp_path / "theirs")
    loaded = mgt.from_pretrained(tmp_path / "theirs", device="cpu")
    for each in (loaded, type(source).from_pretrained(tmp_path / "ours")):
        assert_same(each, model)
    for name in ("ours", "theirs") if skip else ():
        checkpoint = mg.load(tmp_path / name, device="cpu")
        names = {*checkpoint.tensors, *checkpoint} - {*(source._keys_to_ignore_on_save or ())}
        expected = set()
        for key, tensor in read(folder)[0].items():
            layer = key.removesuffix(".weight")
            experts = {f"{layer}.{e}" for e in range(len(tensor))} if tensor.ndim == 3 else ()
            expected |= {key} if key in names else experts or {layer}
        assert names == expected


def test_the_docs_list_every_architecture():
    page = (Path(__file__).parents[2] / "docs/models.md").read_text()
    listed = re.findall(r"`([\w-]+)`", page.partition("## Architectures")[2].partition("\n\n| ")[2])
    assert {getattr(transformers, name).config_class.model_type for name in ALL} <= set(listed)
