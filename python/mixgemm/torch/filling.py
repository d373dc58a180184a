"""Putting a checkpoint's quantized layers into a model, while transformers loads the rest."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mixgemm.checkpoints.checkpoint import Checkpoint
from mixgemm.checkpoints.coverage import FloatWeight, Reason, in_bytes, listing
from mixgemm.torch.linear import is_conv1d
from mixgemm.torch.mixtures import find_mixtures
from mixgemm.torch.renaming import Conversion, conversions_for, labelled_rows
from mixgemm.torch.replacing import expect_keys, quantized_like, restore, withhold
from mixgemm.torch.selection import kept_in_float32, obstacles
from mixgemm.torch.stored_experts import Stacking, mark_transposed, read_stack, stackings_for
from mixgemm.torch.stored_layers import StoredLayers
from mixgemm.weights.weight import QuantizedWeight


class Filler:
    """Made while `model` is still on the meta device; `fill` runs once transformers is done."""

    def __init__(self, model: Any, checkpoint: Checkpoint, transforms: Sequence[Any]) -> None:
        self.model, self.checkpoint = model, checkpoint
        self.stored = StoredLayers(checkpoint)
        self.layers, self.shapes = self.stored.names, self.stored.shapes
        self.obstacles, self.float32 = obstacles(model), kept_in_float32(model)

        conversions = conversions_for(model, transforms, self.shapes)
        self.unused = self.shapes.keys() - {key for each in conversions for key in each.sources}
        self.mixtures = find_mixtures(model)
        stackings = stackings_for(model, transforms, self.mixtures, self.unused)
        mark_transposed(model, self.stored, self.mixtures, stackings)
        self.unused -= {key for each in stackings for key in each.sources}
        self._warn_of_unused_layers()
        # Each conversion that reads a quantized layer, and the parameters that it gives.
        self.work = [
            (conversion, self._checked_targets(conversion))
            for conversion in conversions
            if not self.layers.keys().isdisjoint(conversion.sources)
        ]
        self.work += [(stacking, self._checked_targets(stacking)) for stacking in stackings]
        targets = {key for _, keys in self.work for key in keys}
        self.ties: dict[str, str] = {}
        self.aliases = self._take_ties(targets, targets | {each.target for each in conversions})
        self.withheld = targets.union(*self.aliases.values())
        for key in self.withheld:
            withhold(model, key)
        self._expect_parts(targets)

    def fill(self, device: torch.device, quantize_input: str | None) -> None:
        for key in self.withheld:
            restore(self.model, key)
        filled = self._fill_mixtures(device, quantize_input)
        left_float: list[FloatWeight] = []
        for conversion, targets in self.work:
            if filled.issuperset(targets):
                continue
            keys = [key for target in targets for key in self._with_aliases(target)]
            reason = next(filter(None, map(self.obstacles.get, keys)), None)
            if (bias := self._added_bias(conversion)) and (reason or conversion.converter):
                raise ValueError(f"{self.checkpoint.folder}: the model has no place for {bias!r}")
            if reason is None and (weights := self._read_quantized(conversion, device)):
                for target, weight in weights.items():
                    self._place_quantized(target, weight, bias, quantize_input)
                continue
            for target, values in conversion.run(self.model, self.stored.as_float).items():
                if target not in filled:
                    self._place_float(target, values, device)
                if target not in filled and not self.layers.keys().isdisjoint(conversion.sources):
                    why = reason or Reason.REARRANGED
                    left_float.append(FloatWeight(target, values.numel(), why))
        self.model.all_tied_weights_keys |= self.ties
        if left_float:
            total = sum(torch.Size(shape).numel() for shape in self.shapes.values())
            size = sum(self.model.get_parameter(weight.name).nbytes for weight in left_float)
            warnings.warn(
                f"{self.checkpoint.folder}: some quantized weights were expanded to float, and "
                f"take {in_bytes(size)}: {listing(left_float, total)}",
                stacklevel=2,
            )

    def _fill_mixtures(self, device: torch.device, quantize_input: str | None) -> set[str]:
        """Returns the stacks that it filled. A layer's two are both quantized, or neither is."""
        conversions = {key: conversion for conversion, keys in self.work for key in keys}
        filled: set[str] = set()
        for mixture in self.mixtures:
            if any(map(self.obstacles.get, mixture.stacks)):
                continue
            stacks = [
                read_stack(self.model, self.stored, conversions[key], key, arrangement, device)
                for key, arrangement in mixture.stacks.items()
                if key in conversions and not self._added_bias(conversions[key])
            ]
            if len(read := [stack for stack in stacks if stack]) == len(mixture.stacks):
                mixture.install(read, quantize_input)
                filled.update(mixture.stacks)
            else:
                self.obstacles |= dict.fromkeys(mixture.stacks, Reason.UNLIKE_EXPERTS)
        return filled

    def _read_quantized(
        self, conversion: Conversion, device: torch.device
    ) -> dict[str, QuantizedWeight] | None:
        if conversion.converter is None and not isinstance(conversion, Stacking):
            key = next(key for key in conversion.sources if key in self.layers)
            return {conversion.target: self.stored.quantized(key, device)}
        if not conversion.sources.keys() <= self.layers.keys():
            return None
        if (labels := conversion.row_labels(self.model, self.shapes)) is None:
            return None
        sources = dict(enumerate(self.stored.quantized(key, "cpu") for key in conversion.sources))
        try:
            return {key: labelled_rows(rows, sources).to(device) for key, rows in labels.items()}
        except ValueError:  # The layers to be joined differ in format.
            return None

    def _place_quantized(
        self, target: str, weight: QuantizedWeight, bias: str | None, mode: str | None
    ) -> None:
        for key in self._with_aliases(target):
            layer = self._owner(key)
            if isinstance(layer.weight, Tensor) and layer.weight.is_meta:  # Else it is shared.
                if bias:
                    layer.bias = nn.Parameter(self.stored.as_float(bias).to(layer.weight.dtype))
                replacement = quantized_like(layer, weight, mode)
                self.model.set_submodule(key.removesuffix(".weight"), replacement)

    def _added_bias(self, conversion: Conversion) -> str | None:
        """A bias that the float layer lacks. AutoGPTQ gives every layer one, usually of zeros."""
        keys = (key.removesuffix("weight") + "bias" for key in conversion.sources)
        return next((k for k in keys if k in self.unused and self.stored.as_float(k).any()), None)

    def _place_float(self, target: str, values: Tensor, device: torch.device) -> None:
        owner, attribute = self._owner(target), target.rpartition(".")[2]
        dtype = torch.float32 if target in self.float32 else getattr(owner, attribute).dtype
        values = values.T if is_conv1d(owner) else values
        parameter = nn.Parameter(values.to(device, dtype).contiguous())
        for key in self._with_aliases(target):
            setattr(self._owner(key), key.rpartition(".")[2], parameter)

    def _owner(self, key: str) -> Any:
        return self.model.get_submodule(key.rpartition(".")[0])

    def _with_aliases(self, target: str) -> list[str]:
        return [target, *self.aliases.get(target, ())]

    def _checked_targets(self, conversion: Conversion) -> list[str]:
        shapes = conversion.shapes(self.model, self.shapes)
        for key, shape in shapes.items():
            wanted = self.model.get_parameter(key).shape
            if shape != (wanted[::-1] if is_conv1d(self._owner(key)) else wanted):
                raise ValueError(
                    f"{self.checkpoint.folder}: the quantized {next(iter(conversion.sources))!r} "
                    f"gives shape {tuple(shape)}, but {type(self.model).__name__}'s {key!r} has "
                    f"{tuple(wanted)}"
                )
        return list(shapes)

    def _take_ties(self, targets: set[str], stored: set[str]) -> dict[str, list[str]]:
        """Takes over the ties that involve `targets`. Returns the unstored keys that each fills."""
        ties, aliases = self.model.all_tied_weights_keys, {}
        for source in set(ties.values()):
            group = [source, *(key for key in ties if ties[key] == source)]
            ours = [key for key in group if key in targets]
            if ours and (source in targets or source not in stored):
                aliases[ours[0]] = [key for key in group if key not in stored]
                ours = group
            self.ties |= {key: ties.pop(key) for key in ours if key in ties}
        return aliases

    def _expect_parts(self, targets: set[str]) -> None:
        """Keeps the tensors that are read here out of transformers' report of unexpected ones."""
        layers = self.checkpoint.layers.values()
        suffixes = {part.name.rpartition(".")[2] for layer in layers for part in layer.parts}
        patterns = {rf"\.{re.escape(suffix)}$" for suffix in suffixes - {"weight"}}
        patterns |= {f"^{re.escape(key.removesuffix('weight'))}" for key in targets}
        stackings = (each for each, _ in self.work if isinstance(each, Stacking))
        expect_keys(self.model, patterns | {each.pattern for each in stackings})

    def _warn_of_unused_layers(self) -> None:
        unused = self.unused & self.layers.keys()
        for pattern in self.model._keys_to_ignore_on_load_unexpected or ():
            unused = {key for key in unused if not re.search(pattern, key)}
        if unused:
            warnings.warn(
                f"{self.checkpoint.folder}: {type(self.model).__name__} has no place for "
                f"{len(unused)} of the quantized layers, such as {self.layers[min(unused)]!r}",
                stacklevel=2,
            )
