"""A save replaces all of the old checkpoint, and touches nothing else."""

import json
import shutil
import stat

import numpy as np
import pytest
from checkpoint_samples import copy, expected, settings_of, values
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file

import mixgemm as mg
from mixgemm.checkpoints.writer import CheckpointWriter
from mixgemm.cli import main

GPTQ, AWQ = "gptq_v2_4bit_asym", "awq_gemm_4bit_g128"
WEIGHT = mg.quantize(np.ones((4, 32)), device="cpu")


def convert(source, destination):
    return main(["convert", str(source), str(destination), "--overwrite"])


def contents(folder):
    files = filter(lambda path: path.is_file(), folder.rglob("*"))
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def add(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("gguf_q4_0", "model.gguf"),
        ("nbits_4bit_zp_external", "model.onnx"),
        ("nbits_4bit_zp_external", "model.onnx.data"),
        (GPTQ, "model.safetensors"),
        (GPTQ, "config.json"),
    ],
)
def test_converting_onto_a_file_of_the_source_is_refused(tmp_path, capsys, name, file):
    folder = copy(name, tmp_path)
    before = contents(folder)
    assert convert(folder, folder / ".." / name / file) == 1
    assert "name a folder or a new file" in capsys.readouterr().err
    assert contents(folder) == before


def test_no_file_of_the_old_model_describes_the_new(tmp_path):
    old, new, out = copy(GPTQ, tmp_path), copy(AWQ, tmp_path), tmp_path / "out"
    described = ["chat_template.jinja", "additional_chat_templates/tools.jinja", "vocab.txt"]
    add(old, dict.fromkeys([*described, "tokenizer.json", "generation_config.json"], "{}"))
    add(new, {"tokenizer.json": "new"})
    assert convert(old, out) == 0
    assert set(described) < contents(out).keys()
    unrelated = {"notes.txt": "mine", "runs/config.json": "{}", "model-best-of-3.safetensors": ""}
    add(out, unrelated)
    assert convert(new, out) == 0
    assert contents(out).keys() == {
        "config.json",
        "model.safetensors",
        "tokenizer.json",
        *unrelated,
    }
    assert contents(out)["tokenizer.json"] == b"new"


def test_a_save_without_a_tokenizer_keeps_only_the_same_models(tmp_path):
    def save(**config):
        with CheckpointWriter(tmp_path, config=config, overwrite=True) as writer:
            writer.add_weight("layer", WEIGHT)

    add(tmp_path, {"tokenizer.json": "saved ahead of its model"})
    save(model_type="llama", hidden_size=64)
    save(model_type="llama", hidden_size=64, dtype="float16")
    assert (tmp_path / "tokenizer.json").exists()
    with pytest.warns(UserWarning, match="removing the replaced model's 'tokenizer.json'"):
        save(model_type="llama", hidden_size=128)
    assert not (tmp_path / "tokenizer.json").exists()


def test_a_source_without_a_config_never_cuts_the_folders_config(tmp_path, capsys):
    source, out = copy("gguf_q4_0", tmp_path), tmp_path / "out"
    assert convert(source, out) == convert(source, out) == 0
    add(out, {"config.json": '{"model_type": "llama"}'})
    before = contents(out)
    assert convert(source, out) == 1
    assert "another model's config.json" in capsys.readouterr().err
    assert contents(out) == before


@pytest.fixture
def autogptq(tmp_path):
    folder = copy(GPTQ, tmp_path)
    add(folder, {"quantize_config.json": json.dumps(settings_of(folder)), "tokenizer.json": "{}"})
    (folder / "model.safetensors").rename(folder / "gptq_model-4bit-64g.safetensors")
    return folder


def test_an_autogptq_folder_converts_in_place(autogptq):
    assert convert(autogptq, autogptq) == 0
    names = {"config.json", "model.safetensors", "tokenizer.json", "expected.npz"}
    assert contents(autogptq).keys() == names
    assert_array_equal(values(autogptq), expected(GPTQ))


@pytest.mark.parametrize("other", ["model.safetensors", "b.safetensors", "gptq_model-4bit.bin"])
def test_a_second_model_that_needs_the_settings_stops_the_save(autogptq, capsys, other):
    source = autogptq / "gptq_model-4bit-64g.safetensors"
    shutil.copy(source, autogptq / other)
    before = contents(autogptq)
    assert convert(source, autogptq) == 1
    assert "needs the quantization settings" in capsys.readouterr().err
    assert contents(autogptq) == before


def test_an_unrelated_float_file_stays_readable(tmp_path):
    folder = copy(GPTQ, tmp_path)
    save_file({"w": np.ones(3)}, folder / "mine.safetensors")
    assert convert(folder, folder) == 0
    assert_array_equal(mg.load(folder / "mine.safetensors", device="cpu").tensors["w"], np.ones(3))


def test_modes_are_kept(tmp_path):
    def mode(path):
        return stat.S_IMODE(path.stat().st_mode)

    folder = copy(GPTQ, tmp_path)
    for name, bits in {"model.safetensors": 0o600, "config.json": 0o640, "": 0o700}.items():
        (folder / name).chmod(bits)
    with CheckpointWriter(folder, overwrite=True, shard_bytes=1) as writer:
        writer.add_weight("a", WEIGHT), writer.add_weight("b", WEIGHT)
        assert mode(writer.staging.parent) == 0o700
    assert [mode(file) for file in folder.glob("model*")] == [0o600] * 3
    assert (mode(folder), mode(folder / "config.json")) == (0o700, 0o640)

    (file := tmp_path / "m.safetensors").touch(0o600)
    mg.save(file, {"a": WEIGHT}, overwrite=True)
    assert mode(file) == 0o600
    mg.save(tmp_path / "new", {"a": WEIGHT}), (tmp_path / "usual").mkdir()
    assert mode(tmp_path / "new") == mode(tmp_path / "usual")


def test_only_known_files_and_the_models_code_are_copied(tmp_path):
    downloads = copy("gguf_q4_0", tmp_path)
    wanted = {
        "config.json": '{"auto_map": {"AutoModel": "modeling_x.X", "AutoConfig": "a/b--c.C"}}',
        "tokenizer_config.json": '{"auto_map": {"AutoTokenizer": ["tokenization_x.T", null]}}',
        "modeling_x.py": "from .layers import Block\nfrom . import rope",
        "layers.py": "from .modeling_x import X",
        **dict.fromkeys(["rope.py", "tokenization_x.py", "merges.txt", "qwen.tiktoken"], ""),
    }
    add(downloads, wanted | dict.fromkeys(["passwords.txt", "key.json", "taxes.py", "c.py"], ""))
    assert convert(downloads / "model.gguf", tmp_path / "out") == 0
    assert contents(tmp_path / "out").keys() == {"model.safetensors", "gguf_metadata.json", *wanted}


def test_converting_a_folder_of_links_leaves_their_targets_alone(tmp_path):
    blobs, snapshot = copy(GPTQ, tmp_path), tmp_path / "snapshot"
    snapshot.mkdir()
    for file in blobs.iterdir():
        (snapshot / file.name).symlink_to(f"../{blobs.name}/{file.name}")
    before = contents(blobs)
    assert convert(snapshot, snapshot) == 0
    assert contents(blobs) == before
    assert mg.load(snapshot, device="cpu").format == "mixgemm"
