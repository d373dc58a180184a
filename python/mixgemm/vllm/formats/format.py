"""What the reader of every format provides, and what they share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from mixgemm.weights.weight import QuantizedWeight

Tensors = Mapping[str, Tensor]


class Unsupported(Exception):
    """The layer stays on vLLM's kernel, for the reason in the message."""


class Shape(NamedTuple):
    """This rank's part of a weight."""

    widths: Sequence[int]  # the channels of each merged projection
    k: int

    @property
    def matrix(self) -> tuple[int, int]:
        return sum(self.widths), self.k


@dataclass(frozen=True)
class Format:
    codes: str  # the name of the tensor that holds them
    others: tuple[str, ...]
    read: Callable[[Tensors, Shape], QuantizedWeight]
    quantize_input: str | None = None

    def weight(self, tensors: Tensors, shape: Shape) -> QuantizedWeight:
        """A tensor that this release does not know could change the meaning of the rest."""
        for name, tensor in tensors.items():
            if name not in (self.codes, *self.others) and tensor.numel():
                raise Unsupported(f"{name} is not supported")
        return self.read({name: tensor.data for name, tensor in tensors.items()}, shape)


def check_input(*, is_static: bool, is_symmetric: bool = True) -> None:
    if is_static:
        raise Unsupported("static activation scales are not supported")
    if not is_symmetric:
        raise Unsupported("asymmetric activations are not supported")


def per_channel(scales: Tensor, shape: Shape) -> Tensor:
    """Per-tensor scales come as one for each merged projection."""
    if scales.ndim == 2:
        return scales
    parts = zip(scales.reshape(-1), shape.widths, strict=True)
    return torch.cat([scale.expand(width, 1) for scale, width in parts])
