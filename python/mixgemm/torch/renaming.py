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
    Transpose,
    WeightConverter,
    WeightRenaming,
    dot_natural_key,
    rename_source_key,
)

from mixgemm.weights.joining import EVEN_THEN_ODD, concatenate, join_rows
from mixgemm.weights.weight import QuantizedWeight, plain_on_host


@dataclass
class Conversion:
    """Stored tensors that together give one or more of the model's, the first being `target`."""

    target: str
    converter: Any  # None for a tensor that is at most renamed.
    sources: dict[str, str | None] = field(default_factory=dict)  # With the pattern each matched.

    @property
    def at_most_transposes(self) -> bool:
        operations = getattr(self.converter, "operations", ())
        return all(isinstance(operation, Transpose) for operation in operations)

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
        try:
            results = self.run(model, lambda key: torch.empty(stored[key], device="meta"))
        # As when one of an expert's layers is missing. PyTorch 2.6 asserts on meta tensors.
        except (RuntimeError, AssertionError) as error:
            raise ValueError(f"the stored parts of {self.target!r} do not fit: {error}") from error
        return {key: value.shape for key, value in results.items()}

    def row_labels(
        self, model: Any, stored: Mapping[str, Sequence[int]]
    ) -> dict[str, Tensor] | None:
        """Where each result's rows come from; None if the conversion does more than move rows."""
        numbers = {key: number for number, key in enumerate(self.sources)}
        try:
            labels = self.run(model, lambda key: stand_in(numbers[key], stored[key][0]))
        except (RuntimeError, ValueError):
            return None
        shapes = self.shapes(model, stored)
        whole_rows = all(labels[key].shape in _label_shapes(shapes[key]) for key in shapes)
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


def labelled_rows(labels: Tensor, sources: Mapping[int, QuantizedWeight]) -> QuantizedWeight:
    """The weight made of the rows that `labels` names. ValueError if they differ in format."""
    numbers, position = labels.real.flatten().long().unique(return_inverse=True)
    used = [sources[number] for number in numbers.tolist()]
    starts = torch.tensor([0, *(weight.shape[0] for weight in used)]).cumsum(0)
    rows = starts[position] + labels.imag.flatten().long()
    whole = concatenate(used) if len(used) > 1 else used[0]
    if torch.equal(rows, every := torch.arange(whole.shape[0])):
        return whole
    if torch.equal(rows, torch.cat([every[part] for part in EVEN_THEN_ODD])):
        return join_rows(whole, *EVEN_THEN_ODD)  # This does not leave the device.
    arguments = plain_on_host(whole).slice_rows(rows.numpy()).arguments()
    return QuantizedWeight.from_codes(**arguments, device=whole.device)


def _label_shapes(shape: Sequence[int]) -> list[tuple[int, ...]]:
    """Those of a matrix's labels, or a stack's, which may be transposed."""
    return [(*shape[:-1], 1), *([(shape[0], 1, shape[2])] if len(shape) == 3 else [])]


def stand_in(number: int, rows: int) -> Tensor:
    """[rows, 1], with the weight's number and the row's as real and imaginary parts.

    No saved tensor is complex, so a stand-in is recognized whatever it is renamed to.
    """
    return number + 1j * torch.arange(rows, dtype=torch.float64, device="cpu")[:, None]
