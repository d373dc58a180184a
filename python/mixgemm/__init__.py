"""Quantized matrix products for NVIDIA GPUs."""

from mixgemm.formats import load, save
from mixgemm.product import linear
from mixgemm.quantization import quantize
from mixgemm.weight import QuantizedWeight

__all__ = [
    "QuantizedWeight",
    "linear",
    "load",
    "quantize",
    "save",
]
