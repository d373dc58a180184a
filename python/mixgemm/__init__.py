"""Quantized matrix products for NVIDIA GPUs."""

from mixgemm import released_paths
from mixgemm.checkpoints import load, save
from mixgemm.dispatch import Tile, plan
from mixgemm.ops.activation_quantization import quantize_activations
from mixgemm.ops.experts import grouped_linear, moe
from mixgemm.ops.int8_matmul import int8_matmul
from mixgemm.ops.linear import linear, tiles
from mixgemm.ops.normalization import adaptive_normalize, get_include
from mixgemm.ops.quantization import quantize
from mixgemm.tuning.tuner import tune
from mixgemm.version import __version__ as __version__
from mixgemm.weights.experts import QuantizedExperts
from mixgemm.weights.joining import concatenate
from mixgemm.weights.weight import QuantizedWeight

released_paths.register()

__all__ = [
    "QuantizedExperts",
    "QuantizedWeight",
    "Tile",
    "adaptive_normalize",
    "concatenate",
    "get_include",
    "grouped_linear",
    "int8_matmul",
    "linear",
    "load",
    "moe",
    "plan",
    "quantize",
    "quantize_activations",
    "save",
    "tiles",
    "tune",
]
