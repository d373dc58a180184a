"""What the reader of every format provides, and what they share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mixgemm.weights.weight import QuantizedWeight

Tensors = Mapping[str, Tensor]
Codes = dict[str, Any]  # the arguments of `from_codes`, whose tensors have a row per channel


class Unsupported(Exception):
    """The layer stays on vLLM's kernel, for the reason in the message."""


class Shape(NamedTuple):
    """This rank's part of a weight."""

    widths: Sequence[int]  # the channels of each merged projection
    k: int
    is_interleaved: bool = False  # whether the gate's and up's channels alternate

    @property
    def matrix(self) -> tuple[int, int]:
        return sum(self.widths), self.k


@dataclass(frozen=True)
class Format:
    codes: str  # the name of the tensor that holds them
    others: tuple[str, ...]
    read: Callable[[Tensors, Shape], Codes]
    quantize_input: str | None = None
    # The static FP8 scale of the input. `read` has multiplied the weight by it.
    input_scale: Callable[[Tensors], Tensor] | None = None
    pads_with_zeros: bool = False  # whether the channels that vLLM adds to experts are harmless

    def weight(self, tensors: Tensors, shape: Shape) -> QuantizedWeight:
        """A tensor that this release does not know could change the meaning of the rest."""
        for name, tensor in tensors.items():
            if name not in (self.codes, *self.others) and tensor.numel():
                raise Unsupported(f"{name} is not supported")
        codes = self.read({name: tensor.data for name, tensor in tensors.items()}, shape)
        if shape.is_interleaved:
            codes |= {n: even_then_odd(t, 0) for n, t in codes.items() if isinstance(t, Tensor)}
        return QuantizedWeight.from_codes(**codes)


def even_then_odd(tensor: Tensor, axis: int) -> Tensor:
    # PyTorch has few kernels for its 8-bit floats, so they move as bytes.
    plain = tensor.view(torch.uint8) if tensor.itemsize == 1 else tensor
    return torch.cat(plain.unflatten(axis, (-1, 2)).unbind(axis + 1), axis).view(tensor.dtype)


def check_input(*, is_static: bool, is_symmetric: bool = True) -> None:
    if is_static:
        raise Unsupported("static activation scales are not supported")
    if not is_symmetric:
        raise Unsupported("asymmetric activations are not supported")


def per_channel(scales: Tensor, shape: Shape) -> Tensor:
    """Per-tensor scales come as one for each merged projection."""
    if scales.ndim == 2:
        return scales
    if scales.numel() == sum(shape.widths):
        return scales.reshape(-1, 1)
    parts = zip(scales.reshape(-1), shape.widths, strict=True)
    return torch.cat([scale.expand(width, 1) for scale, width in parts])
