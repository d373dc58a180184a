"""Following quantized weights through transformers' conversions between stored and model tensors.

A conversion may rename a weight, and also split, join or reorder its rows. Each runs here on a
stand-in that labels the rows, and the codes then follow the labels.
"""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers.core_model_loading import (
    WeightConverter,
    WeightRenaming,
    dot_natural_key,
    rename_source_key,
    revert_weight_conversion,
)

from mixgemm.weights.joining import concatenate
from mixgemm.weights.weight import QuantizedWeight, plain_on_host


@dataclass
class Conversion:
    """Stored tensors that together give one or more of the model's, the first being `target`."""

    target: str
    converter: Any  # None for a tensor that is at most renamed.
    sources: dict[str, str | None] = field(default_factory=dict)  # With the pattern each matched.

    def run(self, model: Any, read: Callable[[str], Tensor]) -> dict[str, Tensor]:
        if self.converter is None:
            return {self.target: read(next(iter(self.sources)))}
        converter = copy.deepcopy(self.converter)
        for key, pattern in self.sources.items():
            converter.add_tensor(self.target, key, pattern, read(key))
        results = converter.convert(self.target, model=model, config=model.config)
        return {
            key: value[0] if isinstance(value, list) else value for key, value in results.items()
        }

    def shapes(self, model: Any, stored: Mapping[str, Sequence[int]]) -> dict[str, torch.Size]:
        results = self.run(model, lambda key: torch.empty(stored[key], device="meta"))
        return {key: value.shape for key, value in results.items()}

    def row_labels(
        self, model: Any, stored: Mapping[str, Sequence[int]]
    ) -> dict[str, Tensor] | None:
        """Where each result's rows come from; None if the conversion does more than move rows."""
        numbers = {key: number for number, key in enumerate(self.sources)}
        try:
            labels = self.run(model, lambda key: _stand_in(numbers[key], stored[key][0]))
        except (RuntimeError, ValueError):
            return None
        shapes = self.shapes(model, stored)
        whole_rows = all(labels[key].shape == (shape[0], 1) for key, shape in shapes.items())
        return labels if whole_rows else None


def conversions_for(model: Any, transforms: Sequence[Any], keys: Iterable[str]) -> list[Conversion]:
    """What transformers' loader does with the stored `keys`, less those that it has no use for."""
    transforms = copy.deepcopy(transforms)  # Some keep state as they match.
    renamings = [each for each in transforms if isinstance(each, WeightRenaming)]
    converters = [each for each in transforms if isinstance(each, WeightConverter)]
    by_pattern: dict[str | None, Any]
    by_pattern = {pattern: each for each in converters for pattern in each.source_patterns}
    wanted, prefix = model.state_dict(), model.base_model_prefix
    conversions: dict[str, Conversion] = {}
    for key in sorted(keys, key=dot_natural_key):
        target, pattern = rename_source_key(key, renamings, converters, prefix, wanted)
        if target not in wanted and key in wanted:
            target, pattern = key, None
        if target in wanted:
            conversion = conversions.setdefault(target, Conversion(target, by_pattern.get(pattern)))
            conversion.sources[key] = pattern
    return list(conversions.values())


def as_stored(
    model: Any, weights: dict[str, QuantizedWeight], tensors: dict[str, Tensor]
) -> tuple[dict[str, QuantizedWeight], dict[str, Tensor]]:
    """A model's quantized layers and other tensors, under the names that transformers saves.

    If the codes cannot follow, as when a float layer would be joined to a quantized one, all keep
    the model's own names, which transformers loads too.
    """
    sources = list(weights.values())
    stand_ins = {
        f"{name}.weight": _stand_in(number, weight.shape[0])
        for number, (name, weight) in enumerate(weights.items())
    }
    try:
        stored = revert_weight_conversion(model, tensors | stand_ins)
        labels = {key: stored.pop(key) for key in list(stored) if stored[key].is_complex()}
        if all(key.endswith(".weight") and labels[key].shape[1:] == (1,) for key in labels):
            layers = {key.removesuffix(".weight"): labels[key] for key in labels}
            return {name: labelled_rows(rows, sources) for name, rows in layers.items()}, stored
    except (RuntimeError, ValueError):
        pass
    return weights, tensors


def labelled_rows(labels: Tensor, sources: Sequence[QuantizedWeight]) -> QuantizedWeight:
    """The weight made of the rows that `labels` names. ValueError if they differ in format."""
    numbers, position = labels.real.flatten().long().unique(return_inverse=True)
    used = [sources[number] for number in numbers.tolist()]
    starts = torch.tensor([0, *(weight.shape[0] for weight in used)]).cumsum(0)
    rows = starts[position] + labels.imag.flatten().long()
    whole = concatenate(used) if len(used) > 1 else used[0]
    if torch.equal(rows, torch.arange(whole.shape[0])):
        return whole
    arguments = plain_on_host(whole).slice_rows(rows.numpy()).arguments()
    return QuantizedWeight.from_codes(**arguments, device=whole.device)


def _stand_in(number: int, rows: int) -> Tensor:
    """[rows, 1], with the weight's number and the row's as real and imaginary parts.

    No saved tensor is complex, so a stand-in is recognized whatever it is renamed to.
    """
    return number + 1j * torch.arange(rows, dtype=torch.float64, device="cpu")[:, None]
