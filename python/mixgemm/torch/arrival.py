"""Quantizing a float checkpoint while transformers loads it."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers.core_model_loading import ConversionOps

from mixgemm.arrays.torch_arrays import TORCH
from mixgemm.checkpoints.checkpoint import Checkpoint
from mixgemm.checkpoints.coverage import Reason
from mixgemm.ops.quantization import quantize
from mixgemm.torch.linear import is_conv1d
from mixgemm.torch.mixtures import find_mixtures
from mixgemm.torch.quantizing import quantize_layers
from mixgemm.torch.renaming import Conversion, conversions_for
from mixgemm.torch.replacing import expect_keys, restore, withhold
from mixgemm.torch.selection import choose
from mixgemm.weights.weight import QuantizedWeight


class QuantizeOnArrival(ConversionOps):
    """Quantizes each float weight as transformers reads it, so that few are in memory at once."""

    def __init__(self, model: Any, config: Any) -> None:
        self.format = config.scheme()._asdict()
        self.device: Any = config.device
        self.choice = choose(model, config.skip)
        # A tied weight must arrive as a float, for the layers that share it.
        tied = {key for pair in model.all_tied_weights_keys.items() for key in pair}
        chosen = {key for key, reason in self.choice.items() if reason is None} - tied
        self.pairs = [m.stacks.keys() for m in find_mixtures(model) if m.stacks.keys() <= chosen]
        self.keys = chosen.difference(*self.pairs)
        self.unread: dict[str, Callable[[], Tensor]] = {}
        self.ready: dict[str, QuantizedWeight] = {}
        self.missing: set[str] = set()  # transformers' own set, which shrinks as tensors arrive.

    def take_stacks(self, model: Any, checkpoint: Checkpoint, transforms: Sequence[Any]) -> None:
        """Leaves the experts for `finish` to read, as transformers may stack them on the GPU."""
        shapes = {key: tensor.shape for key, tensor in checkpoint.tensors.stored.items()}
        stacks, readers = set[str]().union(*self.pairs), {}
        for conversion in conversions_for(model, transforms, shapes) if stacks else ():
            if (key := conversion.target) in stacks:
                wanted = model.get_parameter(key)
                # transformers reports a stack that is stored in any other shape.
                if conversion.shapes(model, shapes) == {key: wanted.shape}:
                    readers[key] = partial(_read, model, checkpoint, conversion, wanted.dtype)
        self.unread = {k: readers[k] for pair in self.pairs if pair <= readers.keys() for k in pair}
        for key in self.unread:
            withhold(model, key)
        expect_keys(model, (f"^{re.escape(key)}$" for key in self.unread))

    def convert(self, tensors: dict[str, Any], *_: Any, **context: Any) -> dict[str, Any]:  # type: ignore[override]
        model, rest = context["model"], dict(tensors)
        self.missing = context["missing_keys"]
        for key in self.keys & tensors.keys():
            values = tensors[key][0] if isinstance(tensors[key], list) else tensors[key]
            name = key.removesuffix(".weight")
            layer = model.get_submodule(name)
            if values.shape != layer.weight.shape:
                # transformers checks the shape only of a weight that is not to be quantized.
                self.keys.remove(key)
                self.choice[key] = Reason.UNTRAINED
                continue
            # transformers would hide an error raised here. A faulty weight goes on as a float,
            # and is refused by name afterwards.
            values = (values.T if is_conv1d(layer) else values).to(self.device)
            try:
                self.ready[name] = quantize(values, **self.format)
            except (TypeError, ValueError):
                continue
            withhold(model, key)
            self.missing.discard(key)
            del rest[key]
        return rest

    def finish(self, model: Any, quantize_input: str | None, device: torch.device) -> None:
        """A layer that the checkpoint lacks is random, and stays float to be trained."""
        choice = self.choice | dict.fromkeys(self.missing & self.keys, Reason.UNTRAINED)
        for pair in self.pairs:
            if self.missing & pair:
                choice |= dict.fromkeys(pair, Reason.UNTRAINED)
        for key in self.unread:
            restore(model, key)
        quantize_layers(model, choice, self.format, quantize_input, device, self.ready, self.unread)


def _read(model: Any, checkpoint: Checkpoint, conversion: Conversion, dtype: torch.dtype) -> Tensor:
    stacks = conversion.run(model, lambda key: TORCH.wrap(checkpoint.tensors[key]).to(dtype))
    return stacks[conversion.target]
