"""compressed-tensors' layers with FP8 or FP4 weights."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from mixgemm.checkpoints import float_layers
from mixgemm.checkpoints.compressed_schemes import is_scattered, strategy_of
from mixgemm.checkpoints.config import Settings
from mixgemm.checkpoints.stored import Layer, StoredTensor, sibling

# The layouts that fix their groups.
_FIXED = {
    "nvfp4-pack-quantized": float_layers.NVFP4,
    "mxfp4-pack-quantized": float_layers.MXFP4,
    "mxfp8-quantized": float_layers.MXFP8,
}
LAYOUTS = ("float-quantized", "naive-quantized", *_FIXED)


def read_layer(
    name: str, tensors: Mapping[str, StoredTensor], weights: Settings, layout: str
) -> Layer:
    format = _FIXED.get(layout) or _fp8_format(weights)
    weights.choice("num_bits", (format.bits,), 8)
    if not weights.get("symmetric", bool, True):
        raise weights.error("float weights that are not symmetric are not supported")
    if layout in _FIXED:
        weights.choice("group_size", (format.columns,))
        weights.choice("strategy", ("group", "tensor_group"), "group")
    if is_scattered(weights):
        raise weights.error("float weights with actorder by group are not supported")
    scales = tensors[f"{name}.weight_scale"]
    codes = sibling(tensors, scales, f"{name}.weight{'_packed' * (format.bits == 4)}")
    divisor = None
    if format is float_layers.NVFP4:
        divisor = sibling(tensors, codes, f"{name}.weight_global_scale")
    layer = float_layers.float_layer(format, codes, scales, divisor, global_scale_divides=True)
    zeros = tensors.get(f"{name}.weight_zero_point")
    return _with_unused_zeros(layer, zeros) if zeros else layer


def _fp8_format(weights: Settings) -> float_layers.FloatFormat:
    strategy = strategy_of(weights, ("group", "block", "channel", "tensor"))
    if strategy == "block":
        return float_layers.fp8_blocks(weights, "block_structure")
    if strategy == "group":
        return float_layers.FloatFormat("fp8_group", 8, 1, weights.get("group_size", int))
    return float_layers.FP8_CHANNEL if strategy == "channel" else float_layers.FP8_TENSOR


def _with_unused_zeros(layer: Layer, zeros: StoredTensor) -> Layer:
    """Earlier releases saved zero points even for symmetric weights."""

    def decode() -> dict[str, Any]:
        if zeros.view().astype("f4").any():
            raise zeros.error("is not all zero, but float weights have no zero points")
        return layer.decode()

    return replace(layer, parts=[*layer.parts, zeros], decode=decode)
