"""A saved float model as another tool would quantize it, with no help from mixgemm."""

import json

import safetensors.torch
import torch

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


def as_gptq(source, destination, chosen=in_blocks):
    """Writes the folders `destination`/gptq and /twin, the float model with the same values."""
    tensors, config = read(source)
    packed, plain = dict(tensors), dict(tensors)
    for key, stored in tensors.items():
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
        plain[key] = (codes * steps).T if transposed else codes * steps
        del packed[key]
        packed[f"{name}.qweight"] = words(codes + 8).T
        packed[f"{name}.qzeros"] = words(torch.full((k // GROUP, n), 7))
        packed[f"{name}.scales"] = scales.T
    return (
        write(destination / "gptq", packed, config | {"quantization_config": GPTQ}),
        write(destination / "twin", plain, config),
    )
