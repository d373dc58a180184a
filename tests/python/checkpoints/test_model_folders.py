"""Files as people have them: other spellings, shards, caches, and downloads gone wrong."""

import json
import shutil

import pytest
from checkpoint_samples import change_tensors, copy, expected, settings_of, values
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file, save_file

import mixgemm as mg

pytestmark = pytest.mark.filterwarnings("error")

GPTQ, AWQ = "gptq_v1_4bit_asym_desc_act", "awq_gemm_4bit_g128"
CONFIGURED = [GPTQ, AWQ, "gptq_v2_4bit_asym", "ct_w4a16_asym"]


@pytest.mark.parametrize("name", CONFIGURED)
@pytest.mark.parametrize(
    "respell",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace('"gptq', '"GPTQ').replace('"awq"', '"AWQ"').encode(),
        lambda text: text.replace("bits", "Bits").replace("gemm", "GEMM").encode(),
        lambda text: text.replace(": 4,", ': "4",').replace(": 128", ": 128.0").encode(),
        lambda text: f'{{"text_config": {text}}}'.encode(),
    ],
    ids=["bom", "utf16", "crlf", "method-case", "key-case", "quoted", "nested"],
)
def test_spellings_of_the_config(tmp_path, name, respell):
    config = copy(name, tmp_path) / "config.json"
    config.write_bytes(respell(json.dumps(json.loads(config.read_text()), indent=1)))
    assert_array_equal(values(config.parent), expected(name))


@pytest.mark.parametrize(
    ("name", "file", "settings"),
    [
        (GPTQ, "quantize_config.json", {"bits": 4, "group_size": 32, "desc_act": True}),
        (GPTQ, "Quantize_Config.JSON", {"wbits": 4, "groupsize": 32, "method": "gptq"}),
        (AWQ, "quant_config.json", {"w_bit": 4, "q_group_size": 128, "zero_point": True}),
    ],
)
def test_older_files_and_keys(tmp_path, name, file, settings):
    folder = copy(name, tmp_path)
    (folder / "config.json").write_text('{"model_type": "llama"}')
    (folder / file).write_text(json.dumps(settings))
    (folder / "model.safetensors").rename(folder / "model-4bit.safetensors")
    assert_array_equal(values(folder), expected(name))


def test_quantize_config_wins_with_a_warning(tmp_path):
    folder = copy("gptq_v2_4bit_asym", tmp_path)
    (folder / "quantize_config.json").write_text(json.dumps(settings_of(folder)))
    config = folder / "config.json"
    config.write_text(config.read_text().replace("gptq_v2", "gptq"))
    with pytest.warns(UserWarning, match="overrides 'gptq' in config.json"):
        assert_array_equal(values(folder), expected(folder.name))


@pytest.mark.parametrize(
    ("text", "message"),
    [("{}", "no quantization config"), ('{"a": ', "invalid JSON"), ("[]", "a JSON object")],
)
def test_an_unusable_config_is_refused(tmp_path, text, message):
    folder = copy(GPTQ, tmp_path)
    (folder / "config.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        mg.load(folder, device="cpu")


@pytest.mark.parametrize("name", [GPTQ, "nbits_4bit_zp_external", "gguf_q4_k"])
def test_a_cache_of_links(tmp_path, name):
    blobs, snapshot = copy(name, tmp_path), tmp_path / "snapshot"
    snapshot.mkdir()
    for number, file in enumerate(sorted(blobs.iterdir())):
        (snapshot / file.name).symlink_to(file.rename(blobs / str(number)))
    assert_array_equal(values(snapshot), expected(name))
    assert_array_equal(values(min(snapshot.glob("model.*"))), expected(name))


@pytest.fixture
def sharded(tmp_path):
    """A layer whose tensors lie in different shards."""
    folder = copy(GPTQ, tmp_path)
    tensors = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    files = {name: f"model-0000{i}-of-00005.safetensors" for i, name in enumerate(tensors, 1)}
    for name, file in files.items():
        save_file({name: tensors[name]}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    return folder


@pytest.mark.parametrize("indexed", [True, False])
def test_shards(sharded, indexed):
    if not indexed:
        (sharded / "model.safetensors.index.json").unlink()
    assert_array_equal(values(sharded), expected(GPTQ))
    (sharded / "model-00002-of-00005.safetensors").unlink()
    with pytest.raises(ValueError, match="missing"):
        mg.load(sharded, device="cpu")


def test_an_index_stays_in_its_folder(sharded):
    index = sharded / "model.safetensors.index.json"
    index.write_text(index.read_text().replace('"model-00001', '"../model-00001'))
    with pytest.raises(ValueError, match="outside the model's folder"):
        mg.load(sharded, device="cpu")


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        (GPTQ, lambda data: data[:-10], r"truncated.*tensor 'layer\."),
        (GPTQ, lambda data: b"\xff" * 8 + data[8:], "header claims"),
        (GPTQ, lambda data: data.replace(b"[32,96]", b"[99,99]"), r"layer\.qweight.*\[99, 99\]"),
        (GPTQ, lambda data: b"", "truncated"),
        (GPTQ, lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("gguf_q4_0", lambda data: data[:-40], r"blk\.0\.ffn_up\.weight.*truncated"),
        ("gguf_q4_0", lambda data: data[:50], "truncated"),
        ("gguf_q4_0", lambda data: data[:8] + b"\xff" * 8 + data[16:], "claims .* tensors"),
        ("nbits_4bit_zp", lambda data: data[:-40], "truncated"),
    ],
)
def test_broken_files_are_refused_on_opening(tmp_path, name, damage, message):
    (file,) = copy(name, tmp_path).glob("model.*")
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(ValueError, match=f"{file.name}: .*{message}"):
        mg.load(file, device="cpu")


def test_layers_are_read_on_look_up_from_the_file_that_was_opened(tmp_path):
    folder = copy(GPTQ, tmp_path)
    checkpoint = mg.load(folder, device="cpu")
    weight = checkpoint["layer"]
    (folder / "model.safetensors").write_bytes(b"")
    assert_array_equal(weight.dequantize(), expected(GPTQ))
    assert "layer" in checkpoint
    with pytest.raises(ValueError, match="changed since it was opened"):
        checkpoint["layer"]


def test_pickles_and_unclear_paths_are_refused(tmp_path):
    with pytest.raises(ValueError, match="found no safetensors"):
        mg.load(tmp_path, device="cpu")
    (tmp_path / "pytorch_model.bin").write_bytes(b"\x80\x04N.")
    for path in (tmp_path, tmp_path / "pytorch_model.bin"):
        with pytest.raises(ValueError, match=r"pytorch_model\.bin.*pickle"):
            mg.load(path, device="cpu")
    for name in ("a.gguf", "b.gguf"):
        (tmp_path / name).touch()
    with pytest.raises(ValueError, match=r"several models \(a\.gguf, b\.gguf\)"):
        mg.load(tmp_path, device="cpu")
    with pytest.raises(FileNotFoundError, match="absent"):
        mg.load(tmp_path / "absent", device="cpu")


def test_a_named_file_is_read_instead_of_the_folders_model(tmp_path):
    folder = copy(GPTQ, tmp_path)
    shutil.copy(folder / "model.safetensors", folder / "other.safetensors")
    change_tensors(folder, {"layer.scales": lambda scales: 2 * scales})
    assert_array_equal(values(folder / "other.safetensors"), expected(GPTQ))
    named = mg.load(tmp_path, device="cpu", subfolder=GPTQ, filename="other.safetensors")
    assert named.files == [folder / "other.safetensors"]
    assert_array_equal(values(folder), 2 * expected(GPTQ))
