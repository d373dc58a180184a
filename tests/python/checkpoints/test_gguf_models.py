"""GGUF files, against the gguf package's own writer and dequantizer."""

import json
import struct

import ml_dtypes
import numpy as np
import pytest
from checkpoint_samples import DEVICES
from numpy.testing import assert_array_equal

import mixgemm as mg
from mixgemm.cli import main

gguf = pytest.importorskip("gguf")
Type = gguf.GGMLQuantizationType

FLOAT16_FIELDS = {"Q4_0": [0], "Q4_1": [0, 2], "Q5_0": [0], "Q5_1": [0, 2], "Q8_0": [0]}
FLOAT16_FIELDS |= {"Q2_K": [80, 82], "Q3_K": [108], "Q4_K": [0, 2], "Q5_K": [0, 2], "Q6_K": [208]}


def random_blocks(kind, n=5, k=512):
    """Arbitrary bytes, but for finite scales; those that are subnormal or negative stay."""
    width, size = gguf.GGML_QUANT_SIZES[Type[kind]]
    blocks = np.random.default_rng(size).integers(0, 256, (n, k // width, size), np.uint8)
    for field in FLOAT16_FIELDS.get(kind, []):
        blocks[..., field + 1] &= 0x9F
    return blocks.reshape(n, -1)


def write(path, tensors, alignment=None, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    writer.add_token_list(["a", "é"])
    if alignment:
        writer.add_custom_alignment(alignment)
    for name, (kind, data) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=Type[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("alignment", [None, 256])
def test_each_tensor_has_its_own_type(tmp_path, alignment, device):
    layers = {f"blk.{kind}.weight": (kind, random_blocks(kind)) for kind in FLOAT16_FIELDS}
    norm = np.arange(6, dtype=np.float32)
    table = norm.reshape(2, 3).astype(ml_dtypes.bfloat16)
    plain = {"norm.weight": ("F32", norm), "table.weight": ("BF16", table.view(np.uint8))}
    checkpoint = mg.load(write(tmp_path / "m.gguf", layers | plain, alignment), device=device)
    for name, (kind, blocks) in layers.items():
        weight = checkpoint[name.removesuffix(".weight")]
        assert_array_equal(weight.dequantize(), gguf.dequantize(blocks, Type[kind]))
    assert_array_equal(checkpoint.tensors["norm.weight"], norm)
    assert_array_equal(checkpoint.tensors["table.weight"], table, strict=True)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", FLOAT16_FIELDS)
def test_a_layer_keeps_its_width_and_its_size(tmp_path, kind, device):
    blocks = random_blocks(kind, 128, 2048)
    weight = mg.load(write(tmp_path / "m.gguf", {"w.weight": (kind, blocks)}), device=device)["w"]
    assert weight.bits == int(kind[1])
    assert ("super_scales" in weight.to_codes()) == kind.endswith("K")
    assert weight.nbytes <= 1.03 * blocks.nbytes


@pytest.mark.parametrize(
    ("kind", "shape"),
    [(kind, (4, -1)) for kind in ("IQ4_NL", "IQ4_XS", "IQ2_XXS", "TQ1_0", "MXFP4")]
    + [("Q4_0", (-1,)), ("Q4_0", (2, 2, -1))],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # Random bytes make some scales infinite.
def test_other_types_and_shapes_are_floats_with_a_notice(tmp_path, kind, shape):
    if kind not in Type.__members__:
        pytest.skip(f"this release of gguf cannot write {kind}")
    blocks = random_blocks(kind, 4).reshape(shape)
    tensors = {"a.weight": (kind, blocks), "b.weight": ("Q4_0", random_blocks("Q4_0"))}
    with pytest.warns(UserWarning, match=f"1 of type {kind}.*as floats"):
        checkpoint = mg.load(write(tmp_path / "m.gguf", tensors), device="cpu")
    assert list(checkpoint) == ["b"]
    assert_array_equal(checkpoint.tensors["a.weight"], gguf.dequantize(blocks, Type[kind]))


def test_stacked_experts_are_one_layer_each(tmp_path):
    blocks, name = random_blocks("Q4_K", 12).reshape(3, 4, -1), "blk.0.ffn_up_exps"
    tensors = {f"{name}.weight": ("Q4_K", blocks), f"{name}.bias": ("F32", np.ones((3, 4), "f4"))}
    checkpoint = mg.load(write(tmp_path / "m.gguf", tensors), device="cpu")
    assert list(checkpoint) == [f"{name}.{expert}" for expert in range(3)]
    values = [weight.dequantize() for weight in checkpoint.values()]
    assert_array_equal(values, gguf.dequantize(blocks, Type.Q4_K))
    tensors[f"{name}.scale"] = "F32", np.ones(3, np.float32)
    with pytest.raises(ValueError, match=r"exps\.scale' is no part of a Q4_K layer"):
        mg.load(write(tmp_path / "scaled.gguf", tensors), device="cpu")


def test_a_split_model_loads_from_its_folder_or_any_part(tmp_path):
    layers = {f"{name}.weight": ("Q4_0", random_blocks("Q4_0")) for name in "abc"}
    write(tmp_path / "m.gguf", layers, split_max_tensors=2)
    for path in (tmp_path, tmp_path / "m-00002-of-00002.gguf"):
        assert list(mg.load(path, device="cpu")) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("renames", "opened", "message"),
    [
        ({1: "whole.gguf"}, "whole.gguf", "split into 3 files"),
        ({1: "m-00001-of-00001.gguf"}, "m-00001-of-00001.gguf", "split into 3 files"),
        ({3: "elsewhere"}, "m-00001-of-00003.gguf", "part 3 of the 3 .* missing"),
        ({3: "m-00002-of-00003.gguf"}, "m-00001-of-00003.gguf", "not part 2 of 3"),
    ],
)
def test_an_incomplete_split_model_is_refused(tmp_path, renames, opened, message):
    layers = {f"{name}.weight": ("Q4_0", random_blocks("Q4_0")) for name in "abc"}
    write(tmp_path / "m.gguf", layers, split_max_tensors=1)
    for part, name in renames.items():
        (tmp_path / f"m-{part:05}-of-00003.gguf").replace(tmp_path / name)
    with pytest.raises(ValueError, match=message):
        mg.load(tmp_path / opened, device="cpu")


def test_a_scale_beside_a_layer_is_refused(tmp_path):
    one = ("F32", np.ones(1, np.float32))
    tensors = {"w.weight": ("Q4_0", random_blocks("Q4_0")), "w.bias": one, "w.norm.weight": one}
    assert list(mg.load(write(tmp_path / "a.gguf", tensors), device="cpu")) == ["w"]
    with pytest.raises(ValueError, match=r"'w\.scale' is no part of a Q4_0 layer"):
        mg.load(write(tmp_path / "b.gguf", tensors | {"w.scale": one}), device="cpu")


def test_metadata_of_every_type_is_read_as_the_gguf_package_reads_it(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama")
    for kind in gguf.GGUFValueType:
        if kind.name != "ARRAY":
            value = {"S": "é", "B": True, "F": -0.5, "I": -3, "U": 200}[kind.name[0]]
            writer.add_key_value(kind.name, value, kind)
            writer.add_key_value(f"{kind.name}s", [value] * 3, gguf.GGUFValueType.ARRAY, kind)
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.close()
    fields = gguf.GGUFReader(tmp_path / "m.gguf").fields
    wanted = {key: field.contents() for key, field in fields.items() if key[:5] != "GGUF."}
    assert len(wanted) == 25
    assert mg.load(tmp_path, device="cpu").container_metadata() == wanted


@pytest.mark.parametrize(
    ("kind", "data", "options", "message"),
    [
        ("Q8_K", random_blocks("Q8_K"), {}, r"'w\.weight' has type Q8_K"),
        ("F32", np.ones(4, np.float32), {"endianess": gguf.GGUFEndian.BIG}, "big-endian"),
    ],
)
def test_other_layouts_are_refused(tmp_path, kind, data, options, message):
    path = write(tmp_path / "m.gguf", {"w.weight": (kind, data)}, **options)
    with pytest.raises(ValueError, match=rf"m\.gguf.*{message}"):
        mg.load(path, device="cpu")


@pytest.mark.parametrize(
    ("original", "absurd"),
    [
        (struct.pack("<IIQ", 9, 8, 2), struct.pack("<IIQ", 9, 0, 1 << 60)),
        (struct.pack("<QQ", 512, 5), struct.pack("<QQ", 1 << 62, 1 << 62)),
    ],
    ids=["array", "shape"],
)
def test_absurd_sizes_are_refused(tmp_path, original, absurd):
    path = write(tmp_path / "m.gguf", {"w.weight": ("Q4_0", random_blocks("Q4_0"))})
    path.write_bytes(path.read_bytes().replace(original, absurd))
    with pytest.raises(ValueError, match="corrupt"):
        mg.load(path, device="cpu")


def test_convert_keeps_the_embedded_config_and_tokenizer(tmp_path):
    path = write(tmp_path / "m.gguf", {"w.weight": ("Q4_1", random_blocks("Q4_1"))})
    assert main(["convert", str(path), str(tmp_path / "out")]) == 0
    metadata = json.loads((tmp_path / "out" / "gguf_metadata.json").read_text())
    assert metadata == {"general.architecture": "llama", "tokenizer.ggml.tokens": ["a", "é"]}
