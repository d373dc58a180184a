"""A saved float model as another tool would quantize it, with no help from mixgemm."""

import json
import re

import safetensors.torch
import torch
from architectures import as_matrices

GROUP = 32
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": GROUP, "sym": True, "desc_act": False}


def read(folder):
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    return tensors, json.loads((folder / "config.json").read_text())


def write(folder, tensors, config):
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {key: tensor.contiguous().clone() for key, tensor in tensors.items()}
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def words(codes, order=range(8)):
    """Eight 4-bit codes to an int32, along the last dimension."""
    nibbles = codes.reshape(*codes.shape[:-1], -1, 8)[..., list(order)].long()
    return (nibbles << 4 * torch.arange(8)).sum(-1).int()


def in_blocks(name):
    return any(part.isdigit() for part in name.split(".")) and "bias" not in name


def one_by_one(tensors, model_type):
    """Views of the tensors, in which each expert has layers of its own, as quantizers give it."""
    views = {}
    for key, tensor in tensors.items():
        stack = re.fullmatch(r"(.*experts)\.(gate_up|down)_proj(_bias)?", key)
        if key.endswith("put_linear.weight") and tensor.ndim == 3:
            views |= {key.replace("weight", f"{e}.weight"): w for e, w in enumerate(tensor)}
        elif stack:
            for e, expert in enumerate(tensor):
                rows = expert if stack[3] else as_matrices(expert, model_type)
                halves = (rows[::2], rows[1::2]) if model_type == "gpt_oss" else rows.chunk(2)
                parts = zip(("gate", "up"), halves, strict=True)
                for part, view in [("down", rows)] if stack[2] == "down" else parts:
                    views[f"{stack[1]}.{e}.{part}_proj.{'bias' if stack[3] else 'weight'}"] = view
        else:
            views[key] = tensor
    return views


def as_gptq(source, destination, chosen=in_blocks):
    """Writes the folders `destination`/gptq and /twin, the float model with the same values."""
    tensors, config = read(source)
    packed, plain = one_by_one(tensors, config["model_type"]), tensors
    for key, stored in list(packed.items()):
        name = key.removesuffix(".weight")
        if name == key or stored.ndim != 2 or not chosen(name):
            continue
        transposed = config["model_type"] == "gpt2"
        w = stored.T if transposed else stored
        n, k = w.shape
        if n % 8 or k % GROUP:
            continue
        scales = (w.reshape(n, -1, GROUP).abs().amax(2) / 7 + 1e-4).half()
        steps = scales.float().repeat_interleave(GROUP, 1)
        codes = (w / steps).round()
        w.copy_(codes * steps)
        del packed[key]
        packed[f"{name}.qweight"] = words(codes + 8).T
        packed[f"{name}.qzeros"] = words(torch.full((k // GROUP, n), 7))
        packed[f"{name}.scales"] = scales.T
    return (
        write(destination / "gptq", packed, config | {"quantization_config": GPTQ}),
        write(destination / "twin", plain, config),
    )
