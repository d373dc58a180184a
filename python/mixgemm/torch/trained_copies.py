"""PEFT's `modules_to_save` are copies that it trains in full, so they must be float.

PEFT has no hook for making a copy, and would leave a quantized one frozen without a word.
"""

from typing import Any

from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook

from mixgemm.torch.blocks import unfuse
from mixgemm.torch.linear import QuantLinear
from mixgemm.torch.merged_parts import MergedPart
from mixgemm.torch.packed_stack import QuantStack
from mixgemm.torch.replacing import dequantize_layers


class FloatCopies(nn.ModuleDict):
    """Expands the quantized layers of each module that is put in."""

    def add_module(self, name: str, module: Any) -> None:
        super().add_module(name, module)
        if isinstance(module, MergedPart):
            module.separate()
        if (layer := _first_quantized(module)) is not None:
            unfuse(module)
            dequantize_layers(self, layer.compute_dtype)


def install() -> None:
    # PyTorch documents that the hook may return a replacement, but annotates it as returning None.
    register_module_module_registration_hook(_exchange_copies)  # type: ignore[arg-type]


def _exchange_copies(owner: nn.Module, name: str, child: nn.Module | None) -> FloatCopies | None:
    holds_copies = name == "modules_to_save" and type(child) is nn.ModuleDict and not child
    return FloatCopies() if holds_copies and _first_quantized(owner) is not None else None


def _first_quantized(root: nn.Module) -> QuantLinear | QuantStack | None:
    return next(
        (part for part in root.modules() if isinstance(part, QuantLinear | QuantStack)), None
    )
