"""What `--to compressed-tensors` writes, read by that package and by vLLM's model loader."""

import numpy as np
import pytest
import torch
import transformers
import vllm_process
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import QuantizationConfig
from safetensors.torch import load_file
from vllm.model_executor.model_loader import get_model, get_model_loader
from vllm_integers import int8_inputs
from vllm_layers import assert_near, is_taken

import mixgemm as mg
from mixgemm.cli import main

HIDDEN = 192  # Groups of 128 do not divide it, so the checkpoint needs two schemes.
SMALL = {
    "hidden_size": HIDDEN,
    "intermediate_size": 256,
    "num_hidden_layers": 1,
    "num_attention_heads": 3,
}
OPTIONS = [
    [],
    ["--asymmetric", "--group-size", "32"],
    ["--bits", "8", "--group-size", "channel"],
    ["--bits", "8", "--asymmetric", "--skip", "o_proj"],
    ["--bits", "3", "--group-size", "64"],
    ["--format", "fp8"],
    ["--format", "mxfp4"],
    ["--format", "nvfp4"],
]


@pytest.fixture(scope="module")
def float_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("float")
    sizes = SMALL | {"num_hidden_layers": 2, "vocab_size": 64}
    config = transformers.LlamaConfig(**sizes, tie_word_embeddings=True)
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).bfloat16().save_pretrained(folder)
    return folder


@pytest.fixture(scope="module", params=OPTIONS, ids=" ".join)
def written(request, float_model, tmp_path_factory):
    """The folder, and the weights that our own format holds for the same options."""
    folder = tmp_path_factory.mktemp("written")
    for to in ("mixgemm", "compressed-tensors"):
        main(["quantize", str(float_model), str(folder / to), "--to", to, *request.param])
    # NVFP4's merged projections share a global scale only in the written checkpoint.
    ours = mg.load(folder / (to if "nvfp4" in request.param else "mixgemm"), device="cpu")
    return folder / to, {name: torch.from_numpy(ours[name].dequantize()) for name in ours}


def test_the_package_reads_the_same_values_and_writes_the_same_tensors(written):
    folder, weights = written
    settings = transformers.AutoConfig.from_pretrained(folder).quantization_config
    schemes = list(QuantizationConfig.model_validate(settings).config_groups.values())
    tensors = load_file(folder / "model.safetensors")
    for name, values in weights.items():
        scheme = next((scheme for scheme in schemes if name in scheme.targets), schemes[0])
        state = {key.rpartition(".")[2]: t for key, t in tensors.items() if key.startswith(name)}
        compressor = BaseCompressor.get_value_from_registry(scheme.format)
        if "fp4" in scheme.format:  # The package expands these in bfloat16.
            expanded = compressor.decompress(state, scheme)["weight"].float()
            torch.testing.assert_close(expanded, values, rtol=2**-8, atol=0)
            continue
        state["weight_scale"] = state["weight_scale"].float()  # so that nothing is rounded
        decompressed = compressor.decompress(state, scheme)
        np.testing.assert_array_equal(decompressed["weight"], values)
        torch.testing.assert_close(compressor.compress(decompressed, scheme), state, rtol=0, atol=0)


# compressed-tensors 0.20 gives transformers the wrong shape for packed zero points.
@pytest.mark.parametrize("written", [OPTIONS[0], OPTIONS[2]], ids=" ".join, indirect=True)
def test_transformers_loads_it_through_the_package(written):
    folder, weights = written
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True
    )
    assert not any(report.values())
    model(torch.tensor([[1, 2]]))  # The package decompresses a model as it first runs.
    for name, values in weights.items():
        assert torch.equal(model.get_submodule(name).weight, values.bfloat16())


def renamed_model():
    """transformers stores LLaVA's layers under other names than it loads them."""
    vision = transformers.CLIPVisionConfig(**SMALL, image_size=28, patch_size=14)
    text = transformers.LlamaConfig(**SMALL, vocab_size=64)
    config = transformers.LlavaConfig(vision_config=vision, text_config=text)
    return transformers.LlavaForConditionalGeneration(config)


def model_with_a_tied_decoder():
    return transformers.BertForMaskedLM(transformers.BertConfig(**SMALL, vocab_size=64))


@pytest.mark.parametrize("command", ["quantize", "convert"])
@pytest.mark.parametrize("make", [renamed_model, model_with_a_tied_decoder])
def test_transformers_finds_layers_under_its_own_names(make, command, tmp_path):
    torch.manual_seed(0)
    source, ours, written = (str(tmp_path / name) for name in ("float", "ours", "written"))
    (model := make().bfloat16().eval()).save_pretrained(source)
    options = ["--bits", "8", "--skip", "q_proj" if make is renamed_model else "query"]
    main(["quantize", source, ours, *options])
    inputs = [source, written, *options] if command == "quantize" else [ours, written]
    main([command, *inputs, "--to", "compressed-tensors"])
    loaded, report = type(model).from_pretrained(written, output_loading_info=True)
    assert not any(report.values())
    tokens = torch.tensor([[1, 2, 3]])
    assert_near(loaded(tokens).logits, model(tokens).logits.float(), 3e-2)


def engine_config(folder):
    return vllm_process.configured(model_config=vllm_process.model_config(folder))


def test_vllm_loads_it_with_the_plugin(config, written, log):
    folder, weights = written
    with engine_config(folder) as config:
        block = get_model(vllm_config=config).model.layers[1]
    count = len(weights) - 2 * 3  # Each block merges five projections into two.
    assert log() == [f"mixgemm {mg.__version__} runs {count} of {count} quantized layers"]
    gate, up, down = (weights[f"model.layers.1.mlp.{part}_proj"] for part in ("gate", "up", "down"))
    x = torch.randn(5, HIDDEN).bfloat16()
    expected = torch.nn.functional.silu(x.float() @ gate.T) * (x.float() @ up.T) @ down.T
    assert is_taken(block.mlp.down_proj)
    assert_near(block.mlp(x), expected, 1e-2)


def test_gpt2_is_for_vllm_and_says_so(config, tmp_path):
    sizes = transformers.GPT2Config(n_embd=128, n_layer=1, n_head=2, activation_function="relu")
    (model := transformers.GPT2LMHeadModel(sizes).bfloat16()).save_pretrained(tmp_path / "float")
    folders = [str(tmp_path / name) for name in ("float", "written")]
    with pytest.warns(UserWarning, match="transformers cannot load this model's Conv1D"):
        main(["quantize", *folders, "--bits", "8", "--to", "compressed-tensors"])
    with engine_config(folders[1]) as config:
        layer = get_model(vllm_config=config).transformer.h[0].attn.c_proj
    x = torch.randn(5, 128).bfloat16()
    assert is_taken(layer)
    assert_near(layer(x)[0], model.transformer.h[0].attn.c_proj(x).float(), 3e-2)


def test_vllms_own_methods_load_every_tensor(config, written):
    """This stops short of repacking, which needs a GPU."""
    with engine_config(written[0]) as config:
        loader = get_model_loader(config.load_config)
        model = loader.create_model(config, config.model_config)
        loaded = model.load_weights(loader.get_all_weights(config.model_config, model))
    projections = {name for name, p in model.named_parameters() if "_proj" in name and p.numel()}
    assert len(projections) > 8
    assert loaded >= projections


def test_the_log_line_says_why_layers_were_left(config, float_model, tmp_path, log, repacked):
    main(["quantize", str(float_model), str(tmp_path), "--to", "compressed-tensors"])
    config = transformers.AutoConfig.from_pretrained(tmp_path)
    down_projections = config.quantization_config["config_groups"]["group_1"]
    down_projections["input_activations"] = int8_inputs(64)
    config.save_pretrained(tmp_path)
    with engine_config(tmp_path) as config:
        blocks = get_model(vllm_config=config).model.layers
    assert repacked == [block.mlp.down_proj for block in blocks]
    assert log() == [
        f"mixgemm {mg.__version__} runs 6 of 8 quantized layers; "
        "vLLM keeps 2: activations in groups of 64 are not supported"
    ]
