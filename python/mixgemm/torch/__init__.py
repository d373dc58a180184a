"""Quantized layers and models for PyTorch. Loading and saving also need transformers."""

import importlib.metadata
import importlib.util

from mixgemm.torch.generation import generate
from mixgemm.torch.linear import QuantLinear
from mixgemm.torch.model import quantize_model
from mixgemm.torch.parallel import ColumnParallelLinear, RowParallelLinear
from mixgemm.torch.pretrained import from_pretrained, save_pretrained

__all__ = [
    "ColumnParallelLinear",
    "QuantLinear",
    "RowParallelLinear",
    "from_pretrained",
    "generate",
    "quantize_model",
    "save_pretrained",
]

# transformers loads a method that it does not know as a float model with random weights, so ours
# is registered now rather than on first use.
if importlib.util.find_spec("transformers") and importlib.metadata.version("transformers") >= "5":
    from mixgemm.torch import overrides, trained_copies
    from mixgemm.torch.quantizer import MixgemmConfig

    overrides.install()
    trained_copies.install()
    __all__ += ["MixgemmConfig"]
