"""Projections that read the same input, run as one layer but listed and saved as themselves."""

from itertools import accumulate
from typing import Any, ClassVar

import torch
from torch import nn

from mixgemm.torch.linear import QuantLinear
from mixgemm.torch.merged_parts import OPTIONS, MergedPart, MergedTensors
from mixgemm.torch.state import State, join_channels, pop_state, split_channels
from mixgemm.weights.joining import concatenate

_TENSORS = "merged"


class MergesProjections(nn.Module):
    """After `merge`, the layer `MERGED` does the work of the layers `PARTS`.

    Quantized parts remain as `MergedPart`s, and replacing one, as PEFT does, undoes the merge.
    Otherwise `MERGED` is a submodule in their place: if it is float, was assigned by the user or
    comes from an older pickle.
    """

    MERGED: ClassVar[str]
    PARTS: ClassVar[tuple[str, ...]]

    widths: tuple[int, ...] = ()  # The parts' output channels; empty while they are apart.

    def merge(self) -> None:
        """Does nothing if the parts differ in kind or format."""
        parts: list[Any] = [getattr(self, name, None) for name in self.PARTS]
        if self.widths or (merged := _join_layers(parts)) is None:
            return
        merged.train(self.training)
        widths = tuple(part.out_features for part in parts)
        if isinstance(merged, QuantLinear):
            for name, end, width in zip(self.PARTS, accumulate(widths), widths, strict=True):
                self.add_module(name, MergedPart(merged, end - width, width))
            self.add_module(_TENSORS, MergedTensors(merged))
            vars(self)[self.MERGED] = merged
        else:
            self._replace_parts_with(merged)
        self.widths = widths

    def split(self) -> None:
        """Gives each part its own weight again, unless the merged layer is float or wrapped."""
        merged = getattr(self, self.MERGED, None)
        if not isinstance(merged, QuantLinear):
            return
        for name, end, width in zip(self.PARTS, accumulate(self.widths), self.widths, strict=True):
            if not hasattr(self, name):
                self.add_module(name, MergedPart(merged, end - width, width))
            for part in getattr(self, name).modules():
                if isinstance(part, MergedPart):
                    part.separate()
        self._remove(_TENSORS, self.MERGED)
        self.widths = ()

    def merged_layer(self) -> Any:
        """The layer to run, or None if the parts must each be called."""
        if not self.widths:
            return None
        if self.MERGED in self._modules:
            return self._modules[self.MERGED]
        for name in self.PARTS:
            part: Any = self._modules[name]
            if type(part) is not MergedPart:
                self.split()
                return None
            if is_hooked(part):
                return None
        return getattr(self, self.MERGED)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == self.MERGED:
            self._replace_parts_with(value)
            return
        if name in self.PARTS and self.widths:
            self.split()
        super().__setattr__(name, value)

    def state_dict(self, *args: Any, prefix: str = "", **options: Any) -> Any:
        state_dict = super().state_dict(*args, prefix=prefix, **options)
        if _is_linear(self._modules.get(self.MERGED)):
            merged = pop_state(state_dict, f"{prefix}{self.MERGED}.")
            for name, state in zip(self.PARTS, split_channels(merged, self.widths), strict=True):
                state_dict.update({f"{prefix}{name}.{key}": state[key] for key in state})
        return state_dict

    def _load_from_state_dict(self, state_dict: State, prefix: str, *reports: Any) -> None:
        given = {
            any(key.startswith(f"{prefix}{name}.") for key in state_dict) for name in self.PARTS
        }
        if given == {True, False}:
            self.split()
        self.merged_layer()  # This notices a part that has been changed.
        if _is_linear(getattr(self, self.MERGED, None)):
            states = [pop_state(state_dict, f"{prefix}{name}.") for name in self.PARTS]
            if (merged := join_channels(states)) is None:
                error_messages = reports[-1]
                error_messages.append(
                    f"{prefix}{', '.join(self.PARTS)} differ in format or keys, so they cannot "
                    "fill one merged layer; quantize the model with fuse=False"
                )
            else:
                child = self.MERGED if self.MERGED in self._modules else _TENSORS
                state_dict.update({f"{prefix}{child}.{key}": merged[key] for key in merged})
        super()._load_from_state_dict(state_dict, prefix, *reports)

    def _replace_parts_with(self, merged: nn.Module) -> None:
        self._remove(*self.PARTS, _TENSORS, self.MERGED)
        self.add_module(self.MERGED, merged)

    def _remove(self, *names: str) -> None:
        for name in names:
            if hasattr(self, name):
                delattr(self, name)


def is_hooked(module: nn.Module) -> bool:
    """accelerate's offloading, for one, replaces an instance's forward instead of adding a hook."""
    forward_hooks = module._forward_hooks or module._forward_pre_hooks
    backward_hooks = module._backward_hooks or module._backward_pre_hooks
    return bool(forward_hooks or backward_hooks) or "forward" in module.__dict__


def _is_linear(module: object) -> bool:
    """An adapter around a merged layer has tensors that belong to no one part."""
    return type(module) in (QuantLinear, nn.Linear)


def _join_layers(parts: list[Any]) -> nn.Module | None:
    if not all(map(_is_linear, parts)) or any(map(is_hooked, parts)):
        return None
    first = parts[0]
    if any(_traits(part) != _traits(first) for part in parts):
        return None
    bias = None if first.bias is None else _join_parameters([part.bias for part in parts])
    if type(first) is QuantLinear:
        try:
            weight = concatenate([part.weight for part in parts])
        except ValueError:  # They differ in format, or in the columns that their groups hold.
            return None
        options = {name: getattr(first, name) for name in OPTIONS}
        return QuantLinear(weight, bias, dtype=first.compute_dtype, **options)
    merged = nn.Linear(first.in_features, sum(part.out_features for part in parts), device="meta")
    merged.weight = _join_parameters([part.weight for part in parts])
    merged.register_parameter("bias", bias)
    return merged


def _traits(layer: Any) -> tuple[object, ...]:
    options = (getattr(layer, name, None) for name in OPTIONS)
    return type(layer), layer.in_features, layer.bias is None, *options


def _join_parameters(parameters: list[nn.Parameter]) -> nn.Parameter:
    return nn.Parameter(torch.cat([p.detach() for p in parameters]), parameters[0].requires_grad)
