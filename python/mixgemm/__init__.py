"""Quantized matrix products for NVIDIA GPUs."""

from mixgemm.formats import load, save
from mixgemm.integer import adaptive_normalize, get_include, int8_matmul, quantize_activations
from mixgemm.product import linear
from mixgemm.quantization import quantize
from mixgemm.weight import QuantizedWeight

__all__ = [
    "QuantizedWeight",
    "adaptive_normalize",
    "get_include",
    "int8_matmul",
    "linear",
    "load",
    "quantize",
    "quantize_activations",
    "save",
]
