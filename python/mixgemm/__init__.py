"""Quantized matrix products for NVIDIA GPUs."""

from mixgemm import released_paths
from mixgemm.checkpoints import load, save
from mixgemm.dispatch import Tile, plan
from mixgemm.ops.activation_quantization import quantize_activations
from mixgemm.ops.int8_matmul import int8_matmul
from mixgemm.ops.linear import linear, tiles
from mixgemm.ops.normalization import adaptive_normalize, get_include
from mixgemm.ops.quantization import quantize
from mixgemm.tuning.tuner import tune
from mixgemm.version import __version__ as __version__
from mixgemm.weights.joining import concatenate
from mixgemm.weights.weight import QuantizedWeight

released_paths.register()

__all__ = [
    "QuantizedWeight",
    "Tile",
    "adaptive_normalize",
    "concatenate",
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
