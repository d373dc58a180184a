"""The integer path: int8 activations, exact int8 products and adaptive normalization."""

from mixgemm.integer.activations import QuantizedActivations, quantize_activations
from mixgemm.integer.matmul import int8_matmul
from mixgemm.integer.normalization import adaptive_normalize, get_include

__all__ = [
    "QuantizedActivations",
    "adaptive_normalize",
    "get_include",
    "int8_matmul",
    "quantize_activations",
]
