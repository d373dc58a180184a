"""Recognizing quantized tensors that no reader has taken, so that none is ever ignored.

To support one of the schemes below, add its reader to `safetensors_models` and delete its row.
"""

import re
from collections.abc import Callable, Collection, Mapping

import numpy as np

from mixgemm.checkpoints.stored import Layer, StoredTensor

# The endings of tensor names by which an unsupported scheme is known. The first match names it.
_SCHEMES = {
    "ModelOpt's AWQ": (".pre_quant_scale",),
    "ModelOpt's training": ("_quantizer._amax",),
    "bitsandbytes": (".weight.absmax", ".SCB"),
    "HQQ": (".W_q",),
    "Quanto": (".weight._data",),
    "torchao": ("._weight_qdata",),
    "ExLlama": (".q_weight", ".trellis"),
}
# Schemes that are read only where a config names them.
_FLOAT_SCHEMES = {
    "ModelOpt": ("weight_scale_2",),
    "NVFP4": (".weight_global_scale",),
    "FP8": ("_scale_inv",),
    "MXFP4": ("_proj_blocks", "_weight.blocks"),
}
_PARTS = (".qweight", ".qzeros", ".weight_packed", ".weight_scale", "_proj_weight_scale")
_SCALES = ("weight_scales", "scale_weight", "scale", "scales")


def refuse_unsupported_schemes(tensors: Mapping[str, StoredTensor]) -> None:
    """Goes by the tensors, because many of these tools write a config that others could have."""
    for tensor in tensors.values():
        scheme = _known_by_name(tensor, _SCHEMES)
        if tensor.dtype == np.uint32 and _has_scales(tensor, tensors):
            scheme = "MLX"
        layer, _, part = tensor.name.rpartition(".")
        if part == "codebooks" and f"{layer}.codes" in tensors:
            scheme = "AQLM"
        if scheme:
            raise tensor.error(f"belongs to a layer in {scheme} format, which is not supported")


def refuse_unread_floats(tensors: Mapping[str, StoredTensor], cause: str) -> None:
    """FP8 and FP4 codes must not be used without their scales."""
    for tensor in tensors.values():
        scheme = _known_by_name(tensor, _FLOAT_SCHEMES)
        if is_float8(tensor) and _has_scales(tensor, tensors):
            scheme = "FP8"
        if scheme:
            raise tensor.error(f"belongs to a layer in {scheme} format, but {cause}")


def _known_by_name(tensor: StoredTensor, schemes: Mapping[str, tuple[str, ...]]) -> str | None:
    return next((name for name, endings in schemes.items() if tensor.name.endswith(endings)), None)


def _has_scales(tensor: StoredTensor, tensors: Collection[str]) -> bool:
    layer, _, part = tensor.name.rpartition(".")
    scales = (f"{part}_scale", *_SCALES) if part == "weight" else (f"{part}_scale",)
    return any(f"{layer}.{scale}" in tensors for scale in scales)


def is_float8(tensor: StoredTensor) -> bool:
    return tensor.dtype.name.startswith("float8")


def is_quantized_part(tensor: StoredTensor) -> bool:
    is_codes = tensor.name.endswith(".weight") and np.issubdtype(tensor.dtype, np.integer)
    return is_codes or tensor.name.endswith(_PARTS)


def refuse_unread_layers(tensors: Mapping[str, StoredTensor], cause: str) -> None:
    """Quantized weights must not pass for plain tensors."""
    refuse_unread_floats(tensors, cause)
    for tensor in filter(is_quantized_part, tensors.values()):
        raise tensor.error(f"belongs to a quantized layer, but {cause}")


def refuse_unknown_parts(
    tensors: Mapping[str, StoredTensor],
    layers: Mapping[str, Layer],
    owners_of: Callable[[str], list[str]],
) -> None:
    """Refuses a tensor that belongs to a quantized layer and that its reader does not know."""
    stacks = {layer.stack: layer for layer in layers.values() if layer.stack}
    for name, tensor in tensors.items():
        owners = [(owner, layers.get(owner) or stacks.get(owner)) for owner in owners_of(name)]
        if stacks:  # A stack is a parameter, so its companions are named STACK_bias and the like.
            owners += [(owner, stacks.get(owner)) for owner in _prefixes(name, "_")]
        owner, layer = next((pair for pair in owners if pair[1]), ("", None))
        if layer and name[len(owner) + 1 :] not in layer.companions:
            raise tensor.error(
                f"is no part of a {layer.format} layer that mixgemm knows, and ignoring "
                f"it could change the results of {owner!r}"
            )


def enclosing_modules(name: str) -> list[str]:
    """The names of the modules that hold a tensor, from the innermost outwards."""
    return _prefixes(name, ".")


def _prefixes(name: str, separator: str) -> list[str]:
    return [name[: found.start()] for found in re.finditer(f"[{separator}]", name[:1000])][::-1]
