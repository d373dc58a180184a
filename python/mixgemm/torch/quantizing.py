"""Quantizing the chosen layers and experts of a float model, one at a time."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from mixgemm.checkpoints.coverage import FloatWeight, report
from mixgemm.ops.quantization import quantize
from mixgemm.torch.linear import float_weight
from mixgemm.torch.mixtures import Mixture, find_mixtures
from mixgemm.torch.packed_stack import Arrangement, stack_for_torch
from mixgemm.torch.replacing import quantized_like
from mixgemm.torch.selection import Choice
from mixgemm.weights.experts import QuantizedExperts
from mixgemm.weights.weight import QuantizedWeight


def quantize_layers(
    model: nn.Module,
    choice: Choice,
    format: Mapping[str, Any],
    quantize_input: str | None,
    device: torch.device | None,
    ready: Mapping[str, QuantizedWeight] | None = None,
    unread: Mapping[str, Callable[[], Tensor]] | None = None,
) -> None:
    """Replaces the chosen layers one at a time, freeing each float one, and reports the outcome.

    `format` holds `quantize`'s options. `ready` holds weights that are quantized already, and
    `unread` a reader for each stack of experts that is still on the meta device.
    """
    ready, unread = ready or {}, unread or {}
    layers, mixtures = _chosen(model, choice)
    stacks = {key: order for mixture in mixtures for key, order in mixture.stacks.items()}
    for name in layers:
        if name not in ready and not _is_finite(_weight(model, name)):
            _quantized(name, _weight(model, name), format, None)  # Raises, with nothing changed.
    for key, order in stacks.items():
        if key not in unread and not _is_finite(model.get_parameter(key)):
            _quantized_stack(key, model.get_parameter(key), order, format, None)

    sizes = {name: _weight(model, name).numel() for name in layers}
    sizes |= {key: model.get_parameter(key).numel() for key in stacks}
    before = _footprint(model) + sum(_weight(model, name).nbytes for name in ready)
    total = sum(sizes.values())

    def quantized_stack(key: str) -> QuantizedExperts:
        values = unread[key]() if key in unread else model.get_parameter(key)
        return _quantized_stack(key, values, stacks[key], format, device)

    with tqdm(desc="Quantizing", total=total, unit="", unit_scale=True, delay=1) as progress:
        for name, names in layers.items():
            weight = ready.get(name) or _quantized(name, _weight(model, name), format, device)
            layer = quantized_like(model.get_submodule(name), weight, quantize_input)
            for each in names:
                model.set_submodule(each, layer)
            progress.update(sizes[name])
        for mixture in mixtures:
            mixture.install([quantized_stack(key) for key in mixture.stacks], quantize_input)
            progress.update(sum(sizes[key] for key in mixture.stacks))
    summary = report(list(sizes.values()), _left_float(model, choice), before, _footprint(model))
    tqdm.write(f"mixgemm {summary}", sys.stderr)


def _chosen(model: nn.Module, choice: Choice) -> tuple[dict[str, list[str]], list[Mixture]]:
    """Each linear layer's names, and the mixtures. What two parents share is listed once."""
    mixtures = [m for m in find_mixtures(model) if not any(map(choice.get, m.stacks))]
    stacks = {key for mixture in mixtures for key in mixture.stacks}
    names_by_layer: dict[int, list[str]] = {}
    for key, reason in choice.items():
        if reason is None and key not in stacks:
            name = key.removesuffix(".weight")
            names_by_layer.setdefault(id(model.get_submodule(name)), []).append(name)
    layers = {names[0]: names for names in names_by_layer.values()}
    return layers, list({id(mixture.module): mixture for mixture in mixtures}.values())


def _left_float(model: nn.Module, choice: Choice) -> list[FloatWeight]:
    left = {
        parameter: FloatWeight(key, parameter.numel(), reason)
        for key, reason in reversed(choice.items())
        if reason is not None
        for parameter in [model.get_parameter(key)]
    }
    return list(left.values())


def _quantized_stack(
    key: str,
    values: Tensor,
    arrangement: Arrangement,
    format: Mapping[str, Any],
    device: torch.device | None,
) -> QuantizedExperts:
    """Only one float expert at a time goes to `device`."""
    weights = (
        _quantized(f"{key}.{index}", arrangement.for_kernels(expert.to(device)), format, None)
        for index, expert in enumerate(values.detach())
    )
    return stack_for_torch(weights, len(values))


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
