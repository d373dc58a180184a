"""FP8, MXFP4 and NVFP4 layers in the form that compressed-tensors gives them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from mixgemm.arrays import CPU, NUMPY, HostArray, numpy_dtype
from mixgemm.ops.quantization import quantize
from mixgemm.weights.bit_streams import pack_rows
from mixgemm.weights.plain import PlainWeight, rows_repeat
from mixgemm.weights.weight import QuantizedWeight, pack_weight, plain_on_host

Encoded = tuple[dict[str, Any], dict[str, HostArray]]

_BLOCK = 128
# vLLM merges these projections, and its NVFP4 kernels then use one global scale for all of them.
_MERGED = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"), ("w1", "w3"))


def merged_layers(name: str) -> list[str]:
    """The names of the layers that vLLM would merge with this one, its own included."""
    parent, dot, last = name.rpartition(".")
    group = next((group for group in _MERGED if last in group), (last,))
    return [parent + dot + member for member in group]


def quantize_nvfp4(w: HostArray, merged: Iterable[HostArray]) -> QuantizedWeight:
    """With the global scale of all the `merged` matrices, which an extra row brings about."""
    largest = max(np.abs(matrix).max() for matrix in (w, *merged))
    extended = np.vstack([w, np.full((1, w.shape[1]), largest, w.dtype)])
    plain = plain_on_host(quantize(extended, format="nvfp4", device="cpu"))
    return pack_weight(plain.slice_rows(slice(len(w))), CPU, NUMPY)


def encode(plain: PlainWeight) -> Encoded:
    """A layer's scheme and tensors."""
    assert plain.global_scale is not None
    if plain.code_type == "e4m3":
        return _fp8(plain, plain.global_scale)
    kind = plain.group_size, plain.scales is not None and plain.scales.dtype.name
    k, factors = plain.codes.shape[1], np.unique(plain.global_scale)
    if plain.scales is None or k % (plain.group_size or k):
        raise ValueError("its FP4 codes do not come in whole groups with scales")
    tensors = {"weight_packed": pack_rows(plain.codes, 4)}
    if kind == (32, "float8_e8m0fnu") and factors.tolist() == [1]:
        weights = {"strategy": "group", "group_size": 32, "scale_dtype": "torch.uint8"}
        tensors["weight_scale"] = plain.scales.view(np.uint8)
        return _scheme("mxfp4-pack-quantized", 4, weights), tensors
    if kind == (16, "float8_e4m3fn") and len(factors) == 1 and factors[0] > 0:
        weights = {
            "strategy": "tensor_group",
            "group_size": 16,
            "scale_dtype": "torch.float8_e4m3fn",
        }
        # The format divides by its global scale.
        tensors |= {"weight_scale": plain.scales, "weight_global_scale": 1 / factors}
        return _scheme("nvfp4-pack-quantized", 4, weights), tensors
    raise ValueError("its FP4 codes have the scales of neither MXFP4 nor NVFP4")


def _fp8(plain: PlainWeight, factors: HostArray) -> Encoded:
    scales = factors if plain.scales is None else plain.scales.astype(np.float32) * factors
    tensors = {"weight": plain.codes.view(numpy_dtype("float8_e4m3fn")), "weight_scale": scales}
    weights: dict[str, Any] = {"strategy": "channel"}
    if scales.shape[1] > 1:
        if plain.group_size != _BLOCK or not rows_repeat(scales, _BLOCK):
            raise ValueError("its FP8 scales are neither per channel nor per block of 128 x 128")
        weights = {"strategy": "block", "block_structure": [_BLOCK, _BLOCK]}
        tensors["weight_scale"] = scales[::_BLOCK]
    return _scheme("float-quantized", 8, weights), tensors


def _scheme(format: str, bits: int, weights: dict[str, Any]) -> dict[str, Any]:
    return {
        "format": format,
        "weights": {"type": "float", "num_bits": bits, "symmetric": True} | weights,
    }
