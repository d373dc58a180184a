"""Quantized matrix products for NVIDIA GPUs."""

from mixgemm.dispatch import Tile, plan
from mixgemm.formats import load, save
from mixgemm.integer import adaptive_normalize, get_include, int8_matmul, quantize_activations
from mixgemm.product import linear, tiles
from mixgemm.quantization import quantize
from mixgemm.tuning.tuner import tune
from mixgemm.weight import QuantizedWeight

__version__ = "0.1.0"

__all__ = [
    "QuantizedWeight",
    "Tile",
    "adaptive_normalize",
    "get_include",
    "int8_matmul",
    "linear",
    "load",
    "plan",
    "quantize",
    "quantize_activations",
    "save",
    "tiles",
    "tune",
]
