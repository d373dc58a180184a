"""Exchanging a model's float layers for quantized ones, and back."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from mixgemm.torch.linear import QuantLinear, is_conv1d
from mixgemm.torch.mixture_modules import QuantMixture
from mixgemm.weights.weight import QuantizedWeight


def quantized_like(layer: Any, weight: QuantizedWeight, quantize_input: str | None) -> QuantLinear:
    """The layer that takes the place of `layer`, with its bias, mode and hooks."""
    replacement: Any = QuantLinear(weight, quantize_input=quantize_input, dtype=layer.weight.dtype)
    if layer.bias is not None:  # It stays the same parameter, since another module may share it.
        layer.bias.data = layer.bias.data.to(weight.device)
        replacement.bias = layer.bias
    if is_conv1d(layer):
        replacement.replaces_conv1d = True
    _take_over(layer, replacement)
    return replacement  # type: ignore[no-any-return]


def dequantize_layers(model: nn.Module, dtype: torch.dtype) -> None:
    """Replaces every quantized layer with a float one that holds the same values."""
    from transformers.pytorch_utils import Conv1D

    for mixture in [module for module in model.modules() if isinstance(module, QuantMixture)]:
        mixture.expand(dtype)
    names_by_layer: dict[int, list[str]] = {}
    for name, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, QuantLinear):
            names_by_layer.setdefault(id(module), []).append(name)
    for names in names_by_layer.values():
        layer: Any = model.get_submodule(names[0])
        values, transposed = layer.dequantize(dtype), hasattr(layer, "replaces_conv1d")
        with torch.device("meta"):
            plain: Any = Conv1D(*values.shape) if transposed else nn.Linear(*values.T.shape)
        plain.weight = nn.Parameter(values.T.contiguous() if transposed else values)
        plain.bias = layer.bias
        _take_over(layer, plain.to(dtype))
        for name in names:
            model.set_submodule(name, plain)


def withhold(model: nn.Module, key: str) -> None:
    """Turns a parameter on the meta device into a plain attribute.

    transformers then neither loads nor allocates it, yet a model's initializer still finds it.
    """
    name, _, attribute = key.rpartition(".")
    owner = model.get_submodule(name)
    placeholder = getattr(owner, attribute).detach()
    delattr(owner, attribute)
    setattr(owner, attribute, placeholder)


def restore(model: nn.Module, key: str) -> None:
    """Undoes `withhold`, since a conversion may look up its targets' shapes as parameters."""
    name, _, attribute = key.rpartition(".")
    owner = model.get_submodule(name)
    setattr(owner, attribute, nn.Parameter(getattr(owner, attribute)))


def expect_keys(model: Any, patterns: Iterable[str]) -> None:
    """Keeps stored tensors that are read here out of transformers' report of unexpected ones."""
    ignored = model._keys_to_ignore_on_load_unexpected or ()
    model._keys_to_ignore_on_load_unexpected = {*ignored, *patterns}


def _take_over(old: nn.Module, new: nn.Module) -> None:
    """The hooks' dictionaries themselves move, so that their handles can still remove them."""
    for attribute, value in vars(old).items():
        if attribute.startswith(("_forward_", "_backward_", "_is_full_backward_hook")):
            setattr(new, attribute, value)
    new.train(old.training)
