"""Models named on the Hugging Face hub, through its real client and a cache made for the test."""

import shutil
from fnmatch import fnmatch

import pytest
from checkpoint_samples import SAMPLES, expected, need_reader
from numpy.testing import assert_array_equal

import mixgemm as mg
from mixgemm.cli import main

hub = pytest.importorskip("huggingface_hub")

GPTQ, AWQ, ONNX = "gptq_v2_4bit_asym", "awq_gemm_4bit_g128", "nbits_4bit_zp_external"


@pytest.fixture
def cache(tmp_path):
    for repository in ("models--owner--model", "models--gpt2"):
        (tmp_path / repository / "refs").mkdir(parents=True)
        for branch, commit, sample in ("main", "a" * 40, GPTQ), ("awq", "b" * 40, AWQ):
            shutil.copytree(SAMPLES / sample, tmp_path / repository / "snapshots" / commit)
            (tmp_path / repository / "refs" / branch).write_text(commit)
    return tmp_path


@pytest.mark.parametrize("name", ["owner/model", "gpt2"])
def test_the_revision_chooses_the_branch(cache, name):
    options = {"device": "cpu", "cache_dir": cache, "local_files_only": True}
    assert_array_equal(mg.load(name, **options)["layer"].dequantize(), expected(GPTQ))
    branch = mg.load(name, revision="awq", **options)
    assert_array_equal(branch["layer"].dequantize(), expected(AWQ))
    with pytest.raises(FileNotFoundError, match=f"{name} at revision 'absent'"):
        mg.load(name, revision="absent", **options)


def test_the_commands_take_the_hubs_options(cache, capsys):
    options = ["--revision=awq", f"--cache-dir={cache}", "--local-files-only"]
    assert main(["inspect", "owner/model", *options]) == 0
    assert "format: awq" in capsys.readouterr().out
    assert main(["convert", "owner/model", str(cache / "out"), *options]) == 0
    assert_array_equal(mg.load(cache / "out", device="cpu")["layer"].dequantize(), expected(AWQ))


REPOSITORY = {
    "config.json": f"{GPTQ}/config.json",
    "tokenizer.json": None,
    "results.json": None,
    "pytorch_model.bin": None,
    "onnx/model.onnx": None,
    "onnx/model_q4.onnx": "nbits_4bit_zp/model.onnx",
    "onnx/model_q4f16.onnx": "nbits_4bit_sym/model.onnx",
    "external/model.onnx": f"{ONNX}/model.onnx",
    "external/model.onnx.data": f"{ONNX}/model.onnx.data",
    "gguf/a.gguf": "gguf_q4_0/model.gguf",
    "gguf/b.gguf": "gguf_q8_0/model.gguf",
}
WEIGHTS = {"model.safetensors": f"{GPTQ}/model.safetensors", "consolidated.safetensors": None}
DESCRIBED = ["config.json", "tokenizer.json"]


@pytest.mark.parametrize(
    ("more", "options", "sample", "fetched"),
    [
        (WEIGHTS, {}, GPTQ, [*DESCRIBED, "model.safetensors"]),
        ({}, {}, "nbits_4bit_zp", [*DESCRIBED, "onnx/model_q4.onnx"]),
        (WEIGHTS, {"subfolder": "onnx"}, "nbits_4bit_zp", [*DESCRIBED, "onnx/model_q4.onnx"]),
        ({}, {"subfolder": "external"}, ONNX, ["external/model.onnx", "external/model.onnx.data"]),
        ({}, {"filename": "gguf/b.gguf"}, "gguf_q8_0", [*DESCRIBED, "gguf/b.gguf"]),
    ],
)
def test_only_what_is_needed_is_downloaded(tmp_path, monkeypatch, more, options, sample, fetched):
    need_reader(sample)
    files = REPOSITORY | more

    def list_repo_files(name, revision, token):
        assert (name, revision, token) == ("owner/model", "v2", "secret")
        return list(files)

    def snapshot_download(name, allow_patterns, revision, token, **_):
        for file in list_repo_files(name, revision, token):
            if any(fnmatch(file, pattern) for pattern in allow_patterns):
                (tmp_path / file).parent.mkdir(exist_ok=True)
                data = (SAMPLES / files[file]).read_bytes() if files[file] else b"{}"
                (tmp_path / file).write_bytes(data)
        return str(tmp_path)

    monkeypatch.setattr(hub, "list_repo_files", list_repo_files)
    monkeypatch.setattr(hub, "snapshot_download", snapshot_download)
    checkpoint = mg.load("owner/model", device="cpu", revision="v2", token="secret", **options)
    (weight,) = checkpoint.values()
    assert_array_equal(weight.dequantize(), expected(sample))
    found = [file.relative_to(tmp_path) for file in tmp_path.rglob("*") if file.is_file()]
    assert sorted(file.as_posix() for file in found) == sorted(fetched)
    assert mg.load(tmp_path, device="cpu", **options).files == checkpoint.files
    if sample == "nbits_4bit_zp":
        assert checkpoint.config  # It lies above the onnx folder.
