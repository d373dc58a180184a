"""Recognizing quantized tensors that no reader has taken, so that none is ever ignored.

To support one of the schemes below, add its reader to `safetensors_models` and delete its row.
"""

import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

import numpy as np

from mixgemm.checkpoints.config import find_file
from mixgemm.checkpoints.messages import file_error
from mixgemm.checkpoints.stored import Layer, StoredTensor

MODELOPT_FILE = "hf_quant_config.json"

# The endings of tensor names by which an unsupported scheme is known. The first match names it.
_SCHEMES = {
    "NVIDIA ModelOpt": (".weight_scale_2", ".pre_quant_scale", "_quantizer._amax"),
    "NVFP4": (".weight_global_scale",),
    "FP8": ("_scale_inv",),
    "MXFP4": ("_proj_blocks", "_weight.blocks"),
    "bitsandbytes": (".weight.absmax", ".SCB"),
    "HQQ": (".W_q",),
    "Quanto": (".weight._data",),
    "torchao": ("._weight_qdata",),
    "ExLlama": (".q_weight", ".trellis"),
}
_PARTS = (".qweight", ".qzeros", ".weight_packed", ".weight_scale")
_SCALES = ("weight_scales", "scale_weight", "scale", "scales")


def refuse_unsupported_schemes(tensors: Mapping[str, StoredTensor], folder: Path) -> None:
    """Goes by the tensors, because many of these tools write a config that others could have."""
    is_quantized = any(map(is_quantized_part, tensors.values()))
    if is_quantized and (file := find_file(folder, MODELOPT_FILE)):
        raise file_error(file, "this is an NVIDIA ModelOpt export, which is not supported")
    for tensor in tensors.values():
        if scheme := _scheme_of(tensor, tensors):
            raise tensor.error(f"belongs to a layer in {scheme} format, which is not supported")


def _scheme_of(tensor: StoredTensor, tensors: Collection[str]) -> str | None:
    for scheme, endings in _SCHEMES.items():
        if tensor.name.endswith(endings):
            return scheme
    layer, _, part = tensor.name.rpartition(".")
    scales = (f"{part}_scale", *_SCALES) if part == "weight" else (f"{part}_scale",)
    if any(f"{layer}.{scale}" in tensors for scale in scales):
        if tensor.dtype == np.uint32:
            return "MLX"
        if tensor.dtype.name.startswith("float8"):
            return "FP8"
    if part == "codebooks" and f"{layer}.codes" in tensors:
        return "AQLM"
    return None


def is_quantized_part(tensor: StoredTensor) -> bool:
    is_codes = tensor.name.endswith(".weight") and np.issubdtype(tensor.dtype, np.integer)
    return is_codes or tensor.name.endswith(_PARTS)


def refuse_unread_layers(tensors: Mapping[str, StoredTensor], cause: str) -> None:
    """Quantized weights must not pass for plain tensors."""
    for tensor in filter(is_quantized_part, tensors.values()):
        raise tensor.error(f"belongs to a quantized layer, but {cause}")


def refuse_unknown_parts(
    tensors: Mapping[str, StoredTensor],
    layers: Mapping[str, Layer],
    owners_of: Callable[[str], list[str]],
) -> None:
    """Refuses a tensor that belongs to a quantized layer and that its reader does not know."""
    for name, tensor in tensors.items():
        owner = next((owner for owner in owners_of(name) if owner in layers), None)
        if owner is not None and name[len(owner) + 1 :] not in layers[owner].companions:
            raise tensor.error(
                f"is no part of a {layers[owner].format} layer that mixgemm knows, and ignoring "
                f"it could change the results of {owner!r}"
            )


def enclosing_modules(name: str) -> list[str]:
    """The names of the modules that hold a tensor, from the innermost outwards."""
    return [name[: dot.start()] for dot in re.finditer(r"\.", name[:1000])][::-1]
