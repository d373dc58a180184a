"""Which files `from_pretrained` reads, with which options, and what it does with odd layers."""

import importlib.metadata
import json
import shutil
import sys

import huggingface_hub
import pytest
import torch
import transformers
from architectures import output_of, tiny
from gptq_files import GPTQ, as_gptq, in_blocks, read, write
from tiny_models import assert_close, logits_of, tiny_model

import mixgemm as mg
from mixgemm.cli import main
from mixgemm.torch import MixgemmConfig, QuantLinear, from_pretrained, save_pretrained

Auto = transformers.AutoModelForCausalLM


def gptq_model(folder, source=None, **options):
    """A GPTQ folder, and the float model that it means."""
    source = source or tiny_model("llama")
    source.save_pretrained(folder / "float")
    gptq, twin = as_gptq(folder / "float", folder, **options)
    return gptq, type(source).from_pretrained(twin)


def assert_runs_as(reference, source, **options):
    model = from_pretrained(source, device="cpu", **options)
    assert_close(logits_of(model), logits_of(reference))
    return model


def test_hub_options(tmp_path, monkeypatch):
    repository, references = tmp_path / "hub/models--someone--model", {}
    (repository / "refs").mkdir(parents=True)
    for branch, commit, subfolder in (("main", "a", ""), ("g32", "b", ""), ("nested", "c", "in")):
        folder, references[branch] = gptq_model(tmp_path / branch)
        shutil.copytree(folder, repository / "snapshots" / (commit * 40) / subfolder)
        (repository / "refs" / branch).write_text(commit * 40)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    name, cache = "someone/model", {"cache_dir": tmp_path / "hub", "local_files_only": True}
    assert assert_runs_as(references["main"], name, **cache).name_or_path == name
    assert_runs_as(references["g32"], name, revision="g32", **cache)
    assert_runs_as(references["nested"], name, revision="nested", subfolder="in", **cache)
    with pytest.raises(OSError, match="absent"):
        from_pretrained(name, revision="absent", **cache)


def test_a_named_file_a_variant_and_a_subfolder(tmp_path):
    folder, first = gptq_model(tmp_path / "a")
    other, second = gptq_model(tmp_path / "b")
    shutil.copy(other / "model.safetensors", folder / "model.other.safetensors")
    assert_runs_as(first, tmp_path / "a", subfolder="gptq")
    assert_runs_as(second, folder, variant="other")
    save_pretrained(assert_runs_as(second, folder / "model.other.safetensors"), tmp_path / "saved")
    assert_runs_as(second, tmp_path / "saved")


def test_autogptqs_file_name_and_settings_file(tmp_path):
    folder, reference = gptq_model(tmp_path)
    (folder / "model.safetensors").rename(folder / "gptq_model-4bit-32g.safetensors")
    (folder / "quantize_config.json").write_text(json.dumps(GPTQ))
    shutil.copy(tmp_path / "twin/config.json", folder)
    assert_runs_as(reference, folder)


def test_config_overrides(tmp_path):
    folder, plain = gptq_model(tmp_path)
    reference = Auto.from_pretrained(tmp_path / "twin", rms_norm_eps=0.1)
    assert not torch.allclose(logits_of(reference), logits_of(plain), atol=0.01)
    model = assert_runs_as(reference, folder, rms_norm_eps=0.1, attn_implementation="eager")
    assert model.config._attn_implementation == "eager"
    assert_runs_as(reference, folder, config=reference.config)
    assert not hasattr(reference.config, "quantization_config")
    with pytest.warns(UserWarning, match="no place for 7 of the quantized layers"):
        assert len(from_pretrained(folder, num_hidden_layers=1).model.layers) == 1
    with pytest.raises(ValueError, match=r"gate_proj.* gives shape \(160, 64\)|down_proj"):
        from_pretrained(folder, intermediate_size=128)


def test_the_users_own_renaming(tmp_path):
    folder, reference = gptq_model(tmp_path)
    tensors, config = read(folder)
    write(folder, {key.replace(".mlp.", ".ffn."): tensors[key] for key in tensors}, config)
    assert_runs_as(reference, folder, key_mapping={r"\.ffn\.": ".mlp."})


def test_renamed_tensors_take_the_models_type(tmp_path):
    folder, _ = gptq_model(tmp_path, tiny("LlavaForConditionalGeneration"))
    model = from_pretrained(folder, device="cpu", dtype=torch.bfloat16)
    assert {parameter.dtype for parameter in model.parameters()} == {torch.bfloat16}


@pytest.mark.parametrize("tied", [False, True])
def test_a_quantized_embedding(tied, tmp_path):
    source = tiny_model("llama", tie_word_embeddings=tied)
    folder, reference = gptq_model(tmp_path, source, chosen=lambda n: in_blocks(n) or "embed" in n)
    with pytest.warns(UserWarning, match="expanded to float.*embed_tokens.*an embedding"):
        model = assert_runs_as(reference, folder)
    assert (model.lm_head.weight is model.model.embed_tokens.weight) == tied
    save_pretrained(model, tmp_path / "saved")
    assert_runs_as(reference, tmp_path / "saved")


def test_t5s_overflowing_layer_stays_in_float32(tmp_path):
    folder, _ = gptq_model(tmp_path, tiny("T5ForConditionalGeneration"))
    for source in (folder, tmp_path / "float"):
        with pytest.warns(UserWarning, match=r"\.wo' \(\d+%, the model keeps it in float32"):
            model = from_pretrained(source, device="cpu", dtype=torch.float16)
        feed_forward = model.encoder.block[0].layer[1].DenseReluDense
        assert feed_forward.wo.weight.dtype == torch.float32
        assert isinstance(feed_forward.wi, QuantLinear)
        assert output_of(model).isfinite().all()


def test_quantization_config_refuses_what_it_cannot_do(tmp_path):
    source = tiny_model("llama")
    folder, _ = gptq_model(tmp_path, source)
    (folder / "quantize_config.json").write_text(json.dumps(GPTQ))
    shutil.copy(tmp_path / "twin/config.json", folder)
    with pytest.raises(ValueError, match=r"already quantized \(gptq\)"):
        Auto.from_pretrained(folder, quantization_config=MixgemmConfig())
    source.model.layers[1].mlp.up_proj.weight.data[3, 4] = torch.nan
    source.save_pretrained(tmp_path / "broken")
    with pytest.raises(ValueError, match=r"layers\.1\.mlp\.up_proj: w holds NaN"):
        Auto.from_pretrained(tmp_path / "broken", quantization_config=MixgemmConfig())
    with pytest.raises(ValueError, match="multiple of 16"):
        MixgemmConfig(group_size=24)


def test_quantization_config_with_a_device_map(device, tmp_path):
    pytest.importorskip("accelerate")
    tiny_model("llama").half().save_pretrained(tmp_path)
    config = MixgemmConfig(bits=8, skip=["lm_head", "layers.0"], quantize_input="int8_row")
    model = Auto.from_pretrained(tmp_path, quantization_config=config, device_map=device)
    first, second = (block.mlp.down_proj for block in model.model.layers)
    assert type(first) is torch.nn.Linear
    assert (second.weight.bits, second.quantize_input) == (8, "int8_row")
    assert {tensor.device.type for tensor in (*model.parameters(), *model.buffers())} == {device}


def test_a_model_with_its_own_code(tmp_path, monkeypatch):
    folder, reference = gptq_model(tmp_path)
    (folder / "own.py").write_text(
        "import transformers\n"
        "class OwnConfig(transformers.LlamaConfig):\n    model_type = 'own'\n"
        "class OwnModel(transformers.LlamaForCausalLM):\n    config_class = OwnConfig\n"
    )
    tensors, config = read(folder)
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnModel"}
    own = {"model_type": "own", "architectures": ["OwnModel"], "auto_map": classes}
    write(folder, tensors, config | own)
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "code")
    )
    model = assert_runs_as(reference, folder, trust_remote_code=True)
    assert type(model).__name__ == "OwnModel"
    save_pretrained(model, tmp_path / "saved")
    assert (tmp_path / "saved/own.py").exists()
    assert_runs_as(reference, tmp_path / "saved", trust_remote_code=True)


def test_a_float_layer_that_is_saved_joined_to_a_quantized_one(tmp_path):
    tiny("NomicBertModel").save_pretrained(tmp_path / "float")
    model = from_pretrained(tmp_path / "float", device="cpu", skip="k_proj")
    model.save_pretrained(tmp_path / "saved")
    assert torch.equal(
        output_of(from_pretrained(tmp_path / "saved", device="cpu")), output_of(model)
    )


@pytest.mark.parametrize("pattern", ["layers.0", "layers.*.mlp", "*.down_proj", "self_attn"])
def test_the_command_skips_as_python_does(pattern, tmp_path):
    tiny_model().save_pretrained(tmp_path / "float")
    assert (
        main(["quantize", str(tmp_path / "float"), str(tmp_path / "out"), "--skip", pattern]) == 0
    )
    model = from_pretrained(tmp_path / "float", device="cpu", skip=["lm_head", pattern])
    names = {name for name, module in model.named_modules() if isinstance(module, QuantLinear)}
    assert 0 < len(names) < 14
    assert set(mg.load(tmp_path / "out", device="cpu")) == names


@pytest.mark.parametrize("to", ["mixgemm", "compressed-tensors"])
@pytest.mark.parametrize("release", ["4.57.1", "5.2.0"])
def test_the_command_does_without_an_old_transformers(release, to, tmp_path, monkeypatch):
    tiny_model().save_pretrained(tmp_path / "float")
    version = importlib.metadata.version
    monkeypatch.setattr(
        importlib.metadata,
        "version",
        lambda name: release if name == "transformers" else version(name),
    )
    monkeypatch.setitem(sys.modules, "mixgemm.torch.skeleton", None)  # Importing it now fails.
    main(["quantize", str(tmp_path / "float"), str(tmp_path / "out"), "--to", to])
    assert len(mg.load(tmp_path / "out", device="cpu")) == 14


def test_the_command_names_the_stacks_of_an_unknown_model(tmp_path, capsys):
    tiny("GraniteMoeForCausalLM").save_pretrained(tmp_path / "float")
    tensors, config = read(tmp_path / "float")
    write(tmp_path / "float", tensors, config | {"model_type": "unknown_to_transformers"})
    with pytest.warns(UserWarning, match="stay float.*block_sparse_moe"):
        assert main(["quantize", str(tmp_path / "float"), str(tmp_path / "out")]) == 0
    assert all("self_attn" in name for name in mg.load(tmp_path / "out", device="cpu"))
    assert "quantized 8 layers" in capsys.readouterr().out


def test_layers_that_the_checkpoint_lacks_stay_trainable(tmp_path):
    tiny("BertForMaskedLM").save_pretrained(tmp_path)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        tmp_path, quantization_config=MixgemmConfig()
    )
    floats = {name for name, module in model.named_modules() if type(module) is torch.nn.Linear}
    assert floats == {"bert.pooler.dense", "classifier"}


def test_a_bias_that_the_float_layer_lacks_is_used_or_refused(tmp_path):
    folder, reference = gptq_model(tmp_path)
    (tensors, config), bias = read(folder), torch.randn(64)
    reference.model.layers[0].mlp.down_proj.bias = torch.nn.Parameter(bias)
    write(folder, tensors | {"model.layers.0.mlp.down_proj.bias": bias}, config)
    assert_runs_as(reference, folder)

    folder, _ = gptq_model(tmp_path / "mamba", tiny("MambaForCausalLM"))
    tensors, config = read(folder)
    write(folder, tensors | {"backbone.layers.0.mixer.out_proj.bias": bias}, config)
    with pytest.raises(ValueError, match=r"no place for .*out_proj\.bias"):
        from_pretrained(folder, device="cpu")


@pytest.mark.skipif(not hasattr(transformers, "LaraMiniForCausalLM"), reason="a recent model")
def test_a_stored_layer_that_transformers_splits_unevenly(tmp_path):
    folder, reference = gptq_model(tmp_path, tiny("LaraMiniForCausalLM"))
    model = assert_runs_as(reference, folder)
    assert isinstance(model.model.layers[0].linear_attn.in_proj_z, QuantLinear)


def test_a_variant_in_shards(tmp_path):
    folder, reference = gptq_model(tmp_path)
    model = from_pretrained(folder, device="cpu")
    model.save_pretrained(tmp_path / "out", variant="int4", max_shard_size="40KB")
    assert_runs_as(reference, tmp_path / "out")
    shutil.copy(tmp_path / "float/model.safetensors", tmp_path / "out")
    assert_runs_as(reference, tmp_path / "out", variant="int4")
    assert_close(
        logits_of(Auto.from_pretrained(tmp_path / "out", variant="int4")), logits_of(model)
    )


@pytest.mark.parametrize("size", [{"intermediate_size": 128}, {"vocab_size": 100}])
def test_a_float_tensor_of_another_shape_is_refused(size, tmp_path):
    tiny_model("llama").save_pretrained(tmp_path)
    with pytest.raises((RuntimeError, ValueError), match=r"mismatched_sizes|has shape"):
        from_pretrained(tmp_path, device="cpu", **size)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_config_without_a_type_does_not_get_that_of_the_scales(dtype, tmp_path):
    # T5's first tensors belong to a quantized layer, and float16 makes it overflow.
    tiny("T5ForConditionalGeneration").to(dtype).save_pretrained(tmp_path / "float")
    tensors, config = read(tmp_path / "float")
    del config["dtype"]
    folder = write(tmp_path / "float", tensors, config)
    assert main(["quantize", str(folder), str(tmp_path / "ours")]) == 0
    assert transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "ours").dtype == dtype
    assert from_pretrained(as_gptq(folder, tmp_path)[0], device="cpu").dtype == dtype


def test_a_format_in_a_config_is_refused_for_a_quantized_model(tmp_path):
    with pytest.raises(ValueError, match=r"already quantized .* leave out quantization_config"):
        from_pretrained(gptq_model(tmp_path)[0], quantization_config=MixgemmConfig(bits=8))


def test_a_model_needs_no_name_to_be_saved_or_counted(tmp_path):
    folder, reference = gptq_model(tmp_path)
    from_pretrained(folder, device="cpu").save_pretrained(tmp_path / "out")
    assert_runs_as(reference, tmp_path / "out")
    count = from_pretrained(folder, device="cpu").num_parameters()
    assert count == reference.num_parameters()


def test_a_part_of_a_model_saves_itself(tmp_path):
    folder, reference = gptq_model(tmp_path, tiny("LlavaForConditionalGeneration"))
    part = from_pretrained(folder, device="cpu").model.language_model
    part.save_pretrained(tmp_path / "part")
    assert not hasattr(part.config, "quantization_config")
    loaded = transformers.AutoModel.from_pretrained(tmp_path / "part")
    assert_close(output_of(loaded), output_of(reference.model.language_model))


def test_a_compiled_wrapper_is_not_saved_under_its_own_names(tmp_path):
    model = from_pretrained(gptq_model(tmp_path)[0], device="cpu")
    with pytest.raises(TypeError, match="OptimizedModule"):
        save_pretrained(torch.compile(model, backend="eager"), tmp_path / "out")


def test_a_quantized_head_can_be_resized(tmp_path):
    tiny_model("llama").save_pretrained(tmp_path)
    model = from_pretrained(tmp_path, device="cpu", skip=())
    before = logits_of(model)
    model.resize_token_embeddings(100, mean_resizing=False)
    assert logits_of(model).shape[-1] == 100
    assert_close(logits_of(model)[..., :96], before)
