"""Exchanging a model's float layers for quantized ones, and back."""

import sys
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from mixgemm.checkpoints.coverage import FloatWeight, report
from mixgemm.ops.quantization import quantize
from mixgemm.torch.linear import QuantLinear, float_weight, is_conv1d
from mixgemm.torch.selection import Choice
from mixgemm.weights.weight import QuantizedWeight


def quantize_layers(
    model: nn.Module,
    choice: Choice,
    format: Mapping[str, Any],
    quantize_input: str | None,
    device: torch.device | None,
    ready: Mapping[str, QuantizedWeight] | None = None,
) -> None:
    """Replaces the chosen layers one at a time, freeing each float one, and reports the outcome.

    `format` holds `quantize`'s options. `ready` holds weights that are quantized already.
    """
    ready = ready or {}
    # A layer that two parents share is quantized once.
    names_by_layer: dict[int, list[str]] = {}
    for name in (key.removesuffix(".weight") for key, reason in choice.items() if reason is None):
        names_by_layer.setdefault(id(model.get_submodule(name)), []).append(name)
    layers = {names[0]: names for names in names_by_layer.values()}
    for name in layers:
        if name not in ready and not _is_finite(_weight(model, name)):
            _quantized(name, _weight(model, name), format, None)  # Raises, with nothing changed.

    sizes = {name: _weight(model, name).numel() for name in layers}
    before = _footprint(model) + sum(_weight(model, name).nbytes for name in ready)
    total = sum(sizes.values())
    with tqdm(desc="Quantizing", total=total, unit="", unit_scale=True, delay=1) as progress:
        for name, names in layers.items():
            weight = ready.get(name) or _quantized(name, _weight(model, name), format, device)
            layer = quantized_like(model.get_submodule(name), weight, quantize_input)
            for each in names:
                model.set_submodule(each, layer)
            progress.update(sizes[name])
    left = {
        parameter: FloatWeight(key, parameter.numel(), reason)
        for key, reason in reversed(choice.items())
        if reason is not None
        for parameter in [model.get_parameter(key)]
    }
    summary = report(list(sizes.values()), list(left.values()), before, _footprint(model))
    tqdm.write(f"mixgemm {summary}", sys.stderr)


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
    """Replaces every `QuantLinear` with a float layer that holds the same values."""
    from transformers.pytorch_utils import Conv1D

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


def _take_over(old: nn.Module, new: nn.Module) -> None:
    """The hooks' dictionaries themselves move, so that their handles can still remove them."""
    for attribute, value in vars(old).items():
        if attribute.startswith(("_forward_", "_backward_", "_is_full_backward_hook")):
            setattr(new, attribute, value)
    new.train(old.training)


def _weight(model: nn.Module, name: str) -> Tensor:
    return float_weight(model.get_submodule(name))


def _is_finite(values: Tensor) -> bool:
    return not values.is_meta and bool(values.amin().isfinite() & values.amax().isfinite())


def _quantized(
    name: str, values: Tensor, format: Mapping[str, Any], device: torch.device | None
) -> QuantizedWeight:
    try:
        return quantize(values.to(device), **format)  # A GPU quantizes far faster than the host.
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name}: {error}") from error


def _footprint(model: nn.Module) -> int:
    return sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers()))
