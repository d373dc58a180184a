"""GGUF files as models, against llama.cpp's logits."""

from pathlib import Path

import numpy as np
import pytest
import torch

from mixgemm.cli import main
from mixgemm.torch import from_pretrained, save_pretrained
from mixgemm.torch.state import saved_contents

tiny_gguf = pytest.importorskip("tiny_gguf")
pytestmark = pytest.mark.filterwarnings("ignore:.*expanded to float.*(embed|wte)")

LOGITS = np.load(Path(__file__).parent / "llama_cpp/logits.npz")


@torch.no_grad()
def error_of(model, name):
    logits = model(torch.tensor([tiny_gguf.TOKENS], device=model.device)).logits[0, -1]
    return np.linalg.norm(logits.float().cpu().numpy() - LOGITS[name]) / np.linalg.norm(
        LOGITS[name]
    )


def load(file, device="cpu", **options):
    dtype = torch.float32 if device == "cpu" else torch.float16
    # Only this implementation caps Gemma 2's attention scores.
    return from_pretrained(file, device=device, dtype=dtype, attn_implementation="eager", **options)


@pytest.mark.parametrize("name", tiny_gguf.MODELS)
def test_logits_equal_llama_cpps(tmp_path, name, device):
    # llama.cpp looks GELU up in a table of float16 values.
    uses_gelu = name.startswith(("gemma", "starcoder", "gpt"))
    bound = 2e-2 if device != "cpu" else 2e-3 if uses_gelu else 1e-5
    model = load(tiny_gguf.write(tmp_path / "m.gguf", name), device)
    weights, _ = saved_contents(model.state_dict())
    assert len(weights) >= 8
    assert {weight.bits for weight in weights.values()} == {5}
    assert error_of(model, name) < bound
    save_pretrained(model, tmp_path / "saved")
    assert error_of(load(tmp_path / "saved", device), name) < bound


def test_llama_3_gets_its_own_rope_settings_back(tmp_path):
    rope = load(tiny_gguf.write(tmp_path / "m.gguf", "llama3")).config.rope_parameters
    assert (rope["rope_type"], rope["factor"]) == ("llama3", 8)


def test_a_split_model_keeps_its_own_output_layer(tmp_path):
    tiny_gguf.write(tmp_path / "m.gguf", "llama", split_max_tensors=2, small_first_shard=True)
    assert error_of(load(tmp_path), "llama") < 1e-5


@pytest.mark.parametrize("name", ["llama", "mixtral", "gpt2"])
def test_a_float_file_is_quantized_as_it_loads(tmp_path, name):
    model = load(tiny_gguf.write(tmp_path / "m.gguf", name, expanded=True), bits=8)
    assert {weight.bits for weight in saved_contents(model.state_dict())[0].values()} == {8}
    assert error_of(model, name) < 0.05


def test_options_reach_the_config_and_a_turn_ends_generation(tmp_path):
    tiny_gguf.write(tmp_path / "a.gguf", "llama"), tiny_gguf.write(tmp_path / "b.gguf", "qwen2")
    model = from_pretrained(tmp_path, gguf_file="b.gguf", device="cpu", use_cache=False)
    assert (model.config.model_type, model.config.use_cache) == ("qwen2", False)
    assert model.dtype == torch.bfloat16
    assert model.generation_config.eos_token_id == [2, tiny_gguf.VOCABULARY.index("<|im_end|>")]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"settings": {"logit_scale": 2.0}}, r"llama\.logit_scale is unknown"),
        ({"settings": {"rope.dimension_count": 8}}, "gives shape"),
        ({"settings": {"rope.scaling.type": "other"}}, r"rope\.scaling\.type is unknown"),
        ({"settings": {"attention.sliding_window": 4}}, "sliding_window is unknown"),
        ({"settings": {"context_length": None}}, r"positive integer as llama\.context_length"),
        ({"settings": {"context_length": [1, 2]}}, "differs between layers"),
        (
            {"tensors": {"blk.0.attn_q_norm.weight": np.ones(16)}},
            "attn_q_norm.weight' has no place",
        ),
        ({"tensors": {"blk.2.ffn_up.weight": np.ones((96, 64))}}, "ffn_up.weight' has no place"),
        ({"tensors": {"output_norm.bias": np.ones(64)}}, "output_norm.bias' has no place"),
    ],
)
def test_what_could_change_the_results_is_refused(tmp_path, changes, message):
    with pytest.raises(ValueError, match=message):
        load(tiny_gguf.write(tmp_path / "m.gguf", "llama", **changes))


def test_a_given_config_replaces_the_files_settings(tmp_path):
    load(tiny_gguf.write(tmp_path / "a.gguf", "llama")).config.save_pretrained(tmp_path / "config")
    file = tiny_gguf.write(tmp_path / "b.gguf", "llama", settings={"new_setting": 1})
    assert error_of(load(file, config=tmp_path / "config"), "llama") < 1e-5


def test_another_architecture_is_refused_by_name(tmp_path):
    file = tiny_gguf.write(tmp_path / "m.gguf", "llama")
    file.write_bytes(file.read_bytes().replace(b"llama", b"mamba"))
    with pytest.raises(ValueError, match="architecture 'mamba' do not run"):
        load(file)


def test_the_generate_command_takes_the_files_own_tokenizer(tmp_path, capsys):
    from tiny_models import word_tokenizer

    word_tokenizer().save_pretrained(tmp_path)  # Another model's, in the same folder.
    file = tiny_gguf.write(tmp_path / "m.gguf", "llama")
    assert main(["generate", str(file), "abc", "--max-tokens", "6", "--device", "cpu"]) == 0
    prompt = torch.tensor([[1, *map(tiny_gguf.VOCABULARY.index, ["▁a", "b", "c"])]])
    reply = from_pretrained(file, device="cpu").generate(prompt, max_new_tokens=6)[0, 4:]
    text = "".join(tiny_gguf.VOCABULARY[token] for token in reply if token > 3).replace("▁", " ")
    assert capsys.readouterr().out.strip() == text.strip() != ""
