"""FP4 weights. Their activations stay 16-bit, as they do in vLLM on any GPU before Blackwell.

Each function that returns a `Format` takes vLLM's method or scheme for it.
"""

from typing import Any

import torch
from torch import Tensor

from mixgemm.checkpoints.bit_streams import PackedCodes
from mixgemm.vllm.formats.format import Codes, Format, Shape, Tensors, per_channel


def mxfp4(scheme: Any) -> Format:
    return _mxfp4("weight_packed", pads_with_zeros=False)


def padded_mxfp4(method: Any) -> Format:
    """vLLM 0.36 pads compressed-tensors' experts with zeros, as it does gpt-oss's."""
    return _mxfp4("weight_packed", pads_with_zeros=True)


def native_mxfp4(method: Any) -> Format:
    """The `mxfp4` method of gpt-oss and others."""
    return _mxfp4("weight", pads_with_zeros=True)


def nvfp4(scheme: Any) -> Format:
    """compressed-tensors divides by its global scale."""

    def read(tensors: Tensors, shape: Shape) -> Codes:
        factors = 1 / tensors["weight_global_scale"]
        return nvfp4_codes(tensors["weight_packed"], tensors["weight_scale"], factors, shape)

    others = "weight_scale", "weight_global_scale", "input_global_scale"
    return Format("weight_packed", others, read)


def nvfp4_codes(pairs: Tensor, scales: Tensor, factors: Tensor, shape: Shape) -> Codes:
    """Each merged projection keeps its own global scale."""
    return _codes(pairs, scales, shape) | {"global_scale": per_channel(factors, shape)}


def _mxfp4(name: str, *, pads_with_zeros: bool) -> Format:
    def read(tensors: Tensors, shape: Shape) -> Codes:
        return _codes(tensors[name], tensors["weight_scale"].view(torch.float8_e8m0fnu), shape)

    return Format(name, ("weight_scale",), read, pads_with_zeros=pads_with_zeros)


def _codes(pairs: Tensor, scales: Tensor, shape: Shape) -> Codes:
    return {
        "codes": PackedCodes(pairs, "rows", 4, shape.matrix).unpack(),
        "scales": scales,
        "bits": 4,
        "group_size": shape.k // scales.shape[1],
        "code_type": "e2m1",
    }
