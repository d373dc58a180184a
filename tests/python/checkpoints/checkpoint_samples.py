"""The stored samples, ways to alter them, and writers of each layout for other settings."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import mixgemm as mg

SAMPLES = Path(__file__).parent / "samples"
NAMES = sorted(folder.name for folder in SAMPLES.iterdir() if folder.is_dir())
DAMAGED = "gptq_v1_4bit_asym_damaged"
DEVICES = ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.emulated])]


def expected(name):
    return np.load(SAMPLES / name / "expected.npz")["weight"]


def need_reader(name):
    if package := {"gguf": "gguf", "nbits": "onnx"}.get(name.partition("_")[0]):
        pytest.importorskip(package)


def copy(name, tmp_path):
    need_reader(name)
    return Path(shutil.copytree(SAMPLES / name, tmp_path / name))


def values(path, device="cpu"):
    (weight,) = mg.load(path, device=device).values()
    return weight.dequantize()


def settings_of(folder):
    return json.loads((folder / "config.json").read_text())["quantization_config"]


def write_settings(folder, settings):
    (folder / "config.json").write_text(json.dumps({"quantization_config": settings}))


def change_settings(folder, **changes):
    write_settings(folder, settings_of(folder) | changes)


def change_tensors(folder, changes):
    """Replaces each named tensor with a function of it, or drops it for None."""
    tensors = load_file(folder / "model.safetensors")
    for name, change in changes.items():
        old = tensors.pop(name, None)
        if change:
            tensors[name] = np.ascontiguousarray(change(old))
    save_file(tensors, folder / "model.safetensors")


def write_model(folder, tensors, settings=None):
    folder.mkdir(exist_ok=True)
    dense = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    save_file(dense, folder / "model.safetensors")
    if settings:
        write_settings(folder, settings)
    return folder


def bit_stream(fields, bits, word=np.int32):
    """Each row's fields, bit by bit, in whole words."""
    single_bits = (fields[..., None].astype(np.int64) >> np.arange(bits)) & 1
    rows = single_bits.reshape(len(fields), -1).astype(np.uint8)
    rows = np.pad(rows, ((0, 0), (0, -rows.shape[1] % (8 * np.dtype(word).itemsize))))
    return np.ascontiguousarray(np.packbits(rows, axis=1, bitorder="little")).view(word)


class RandomLayer:
    """Random codes, zeros and scales, their values, and their tensors in each layout."""

    def __init__(self, n, k, bits, group_size, act_order=False):
        random = np.random.default_rng([n, k, bits])
        self.bits = bits
        self.index = np.arange(k, dtype=np.int32) // (k if group_size == -1 else group_size)
        tables = (n, self.index[-1] + 1)
        if act_order:
            random.shuffle(self.index)
        self.codes = random.integers(0, 1 << bits, (n, k))
        self.zeros = random.integers(0, 1 << bits, tables)
        self.scales = random.normal(0, 0.01, tables).astype(np.float16)

    def values(self):
        steps = (self.codes - self.zeros[:, self.index]).astype(np.float32)
        return steps * self.scales[:, self.index].astype(np.float32)

    def gptq(self, name="layer", version=2):
        zeros = bit_stream(self.zeros.T, self.bits)
        if version == 1 and self.bits == 3:
            zeros = bit_stream((self.zeros.T - 1) % 8, 3)
        elif version == 1:
            zeros = zeros - bit_stream(np.ones_like(self.zeros.T), self.bits)
        return {
            f"{name}.qweight": bit_stream(self.codes, self.bits).T,
            f"{name}.qzeros": zeros,
            f"{name}.scales": self.scales.T,
            f"{name}.g_idx": self.index,
        }

    def awq(self, name="layer"):
        order = np.arange(len(self.codes)).reshape(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].ravel()
        return {
            f"{name}.qweight": bit_stream(self.codes[order].T, 4),
            f"{name}.qzeros": bit_stream(self.zeros[order].T, 4),
            f"{name}.scales": self.scales.T,
        }

    def pack_quantized(self, name="layer"):
        return {
            f"{name}.weight_packed": bit_stream(self.codes, self.bits),
            f"{name}.weight_zero_point": bit_stream(self.zeros.T, self.bits).T,
            f"{name}.weight_scale": self.scales,
            f"{name}.weight_shape": np.array(self.codes.shape),
        }

    def int_quantized(self, name="layer"):
        half = 1 << (self.bits - 1)
        return {
            f"{name}.weight": (self.codes - half).astype(np.int8),
            f"{name}.weight_zero_point": (self.zeros - half).astype(np.int8),
            f"{name}.weight_scale": self.scales,
        }
