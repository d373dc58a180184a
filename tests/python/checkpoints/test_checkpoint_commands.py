"""mixgemm inspect, convert and quantize."""

import json
import re
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from checkpoint_samples import SAMPLES, copy, expected, values, write_model
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file

import mixgemm as mg
from mixgemm.cli import main

LAYERS = ["model.layers.0.mlp.gate_proj", "model.layers.0.mlp.down_proj"]
KEPT = ["model.embed_tokens", "lm_head", "model.layers.0.mlp.gate"]


def run(*arguments):
    return main([str(argument) for argument in arguments])


@pytest.fixture
def model(tmp_path):
    random = np.random.default_rng(0)
    tensors = {
        f"{name}.weight": random.normal(size=(24, 200)).astype(ml_dtypes.bfloat16)
        for name in LAYERS + KEPT
    }
    folder = write_model(tmp_path / "float", tensors | {"norm.weight": np.ones(200, np.float32)})
    (folder / "config.json").write_text('{"model_type": "llama"}')
    (folder / "tokenizer.json").write_text('{"vocab": {}}')
    return folder


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        run("--version")
    assert capsys.readouterr().out == f"mixgemm {mg.__version__}\n"


def test_inspect(capsys):
    assert run("inspect", SAMPLES / "gptq_v1_4bit_sym") == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["layer", "gptq", "64x384", "4", "128", "14.3kB"] in rows
    assert ["layer.bias", "float16", "64", "128", "B"] in rows


def test_control_characters_in_names_are_escaped(tmp_path, capsys):
    name = "a\x1b[2J\x9b\u202e\nb"
    mg.save(tmp_path / "m", {name: mg.quantize(np.ones((4, 32)), device="cpu")})
    assert run("inspect", tmp_path / "m") == 0
    assert r"a\x1b[2J\x9b\u202e\nb  mixgemm" in capsys.readouterr().out
    assert run("inspect", tmp_path / name) == 1
    assert capsys.readouterr().err[:-1].isprintable()


def test_convert_keeps_values_config_and_tokenizer(tmp_path, capsys):
    source, out = copy("gptq_v1_4bit_ragged_desc_act", tmp_path), tmp_path / "out"
    config = json.loads((source / "config.json").read_text())
    (source / "config.json").write_text(json.dumps(config | {"model_type": "llama"}))
    (source / "quantize_config.json").write_text(json.dumps(config["quantization_config"]))
    (source / "tokenizer.model").write_bytes(b"pieces")
    assert run("convert", source, out) == 0
    assert "%|" in capsys.readouterr().err
    assert_array_equal(values(out), expected(source.name))
    assert list(mg.load(out, device="cpu").tensors) == ["layer.bias"]
    assert {f.name for f in out.iterdir()} == {
        "config.json",
        "model.safetensors",
        "tokenizer.model",
    }
    assert json.loads((out / "config.json").read_text()) == {
        "model_type": "llama",
        "quantization_config": {"quant_method": "mixgemm", "version": 1},
    }

    assert run("convert", source, out) == 1
    assert re.fullmatch(r"mixgemm convert: .*--overwrite.*\n", capsys.readouterr().err)
    assert run("convert", source, out, "--overwrite") == 0


def true_errors(model, out):
    originals, errors = mg.load(model, device="cpu").tensors, {}
    for name, weight in mg.load(out, device="cpu").items():
        w = originals[f"{name}.weight"].astype(np.float64)
        errors[name] = np.linalg.norm(weight.dequantize() - w) / np.linalg.norm(w)
    return errors


def test_quantize_takes_the_linear_layers_and_reports_their_errors(model, tmp_path, capsys):
    out = tmp_path / "out"
    assert run("quantize", model, out, "--bits", 8, "--group-size", 64, "--asymmetric") == 0
    report = dict(re.findall(r"(\S+) +error (\S+)%\n", capsys.readouterr().out))
    assert report == {name: f"{100 * error:.3f}" for name, error in true_errors(model, out).items()}
    originals, result = mg.load(model, device="cpu").tensors, mg.load(out, device="cpu")
    assert sorted(result) == sorted(LAYERS)
    for name, weight in result.items():
        w = originals[f"{name}.weight"]
        wanted = mg.quantize(w, bits=8, group_size=64, symmetric=False, device="cpu")
        assert_array_equal(weight.dequantize(), wanted.dequantize())
    for name in [*KEPT, "norm"]:
        assert_array_equal(result.tensors[f"{name}.weight"], originals[f"{name}.weight"])
    assert (out / "tokenizer.json").read_text() == '{"vocab": {}}'


@pytest.mark.parametrize(
    "options",
    [[], ["--asymmetric"], ["--group-size=channel"], ["--bits=8"], ["--bits=2"], ["--bits=6"]],
)
def test_the_clipping_search_lessens_every_layers_error(model, tmp_path, options):
    assert run("quantize", model, tmp_path / "plain", *options) == 0
    assert run("quantize", model, tmp_path / "searched", *options, "--search-clipping") == 0
    plain, searched = (true_errors(model, tmp_path / name) for name in ("plain", "searched"))
    assert all(searched[name] < 0.99 * plain[name] for name in LAYERS)


@pytest.mark.parametrize("format", ["mxfp4", "nvfp4", "fp8", "fp8_block"])
def test_quantize_takes_the_float_formats(model, tmp_path, format):
    assert run("quantize", model, tmp_path / "out", "--format", format) == 0
    originals, result = (
        mg.load(model, device="cpu").tensors,
        mg.load(tmp_path / "out", device="cpu"),
    )
    for name in LAYERS:
        wanted = mg.quantize(originals[f"{name}.weight"], format=format, device="cpu")
        assert_array_equal(result[name].dequantize(), wanted.dequantize())


def test_quantize_skips_by_pattern(model, tmp_path):
    assert run("quantize", model, tmp_path / "out", "--skip", "down_proj") == 0
    assert list(mg.load(tmp_path / "out", device="cpu")) == LAYERS[:1]


def test_quantize_transposes_gpt2s_layers(tmp_path):
    folder = write_model(tmp_path / "gpt2", {"h.0.mlp.c_fc.weight": np.ones((32, 128), np.float32)})
    (folder / "config.json").write_text('{"model_type": "gpt2"}')
    assert run("quantize", folder, tmp_path / "out") == 0
    assert_array_equal(values(tmp_path / "out"), np.ones((128, 32)))


def test_mistakes_get_one_line_and_leave_nothing(model, tmp_path, capsys):
    broken = write_model(tmp_path / "broken", {"up.weight": np.full((4, 32), np.nan)})
    for arguments, message in [
        (["convert", model], "use mixgemm quantize"),
        (["quantize", SAMPLES / "ct_w8a16_sym"], "use mixgemm convert"),
        (["quantize", "--group-size=24", model], "multiple of 16"),
        (["quantize", "--format=fp8", "--bits=4", model], "fixes bits=8"),
        (["quantize", "--format=fp8", "--search-clipping", model], "is for integers"),
        (["quantize", "--skip=dwon_proj", model], "matches no layer"),
        (["quantize", broken], r"up\.weight.*NaN"),
    ]:
        assert run(*arguments, tmp_path / "out") == 1
        assert re.fullmatch(f"mixgemm .*{message}.*\n", capsys.readouterr().err.split("\r")[-1])
    assert sorted(tmp_path.iterdir()) == [broken, model]


def test_memory_follows_the_shard(tmp_path):
    def peak_bytes(*arguments):
        tracemalloc.start()
        assert run(*arguments) == 0
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    peaks = []
    for shards in (2, 20):
        source = tmp_path / f"float{shards}"
        source.mkdir()
        for i in range(shards):
            layer = {f"layers.{i}.weight": np.ones((256, 1024), np.float32)}
            save_file(layer, source / f"part{i}.safetensors")
        quantized, converted = tmp_path / f"quantized{shards}", tmp_path / f"converted{shards}"
        quantizing = peak_bytes("quantize", source, quantized, "--bits=8")
        peaks.append(np.array([quantizing, peak_bytes("convert", quantized, converted)]))
    assert (peaks[1] < 1.5 * peaks[0]).all()


@pytest.mark.parametrize("name", ["model-00001-of-00002.safetensors", "layers-0.safetensors"])
def test_one_shard_does_not_replace_its_model(name, model, capsys):
    (model / "model.safetensors").rename(model / name)
    if name.startswith("layers"):
        index = {"weight_map": {"norm.weight": name, "rest": "layers-1.safetensors"}}
        (model / "model.safetensors.index.json").write_text(json.dumps(index))
    before = sorted(model.iterdir())
    assert run("quantize", model / name, model, "--overwrite") == 1
    assert "one shard of a model" in capsys.readouterr().err
    assert sorted(model.iterdir()) == before


def test_a_destination_that_promises_another_format_is_refused(model, tmp_path, capsys):
    assert run("quantize", model, tmp_path / "out.gguf") == 1
    assert "only safetensors" in capsys.readouterr().err


def test_an_adapter_beside_the_source_is_not_dropped_in_silence(model, tmp_path):
    (model / "adapter_config.json").write_text("{}")
    with pytest.warns(UserWarning, match="adapter there is left out"):
        assert run("quantize", model, tmp_path / "out") == 0


def test_names_tell_what_is_no_layer(tmp_path, recwarn):
    names = ["fc.weight", "skipped.weight", "blk.0.ffn_gate_inp.weight", "q.lora_A.weight"]
    tensors = dict.fromkeys(names, np.ones((8, 32), np.float32))
    folder = write_model(tmp_path / "in", tensors | {"attn.bias": np.ones((1, 1, 64, 64), "f4")})
    assert run("quantize", folder, tmp_path / "out", "--skip", "skipped.weight") == 0
    assert list(mg.load(tmp_path / "out", device="cpu")) == ["fc"]
    assert not recwarn
