"""`QuantLinear.weight`, which code written for `nn.Linear` can read and write as floats."""

# mypy: allow-untyped-calls

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from mixgemm.ops.quantization import quantize
from mixgemm.weights.weight import QuantizedWeight, storage_of

# An adapter moves most weights by far less than a 4-bit step, so 4 bits cannot hold it.
_WRITTEN_BITS = 8


class LayerWeight(QuantizedWeight):
    """A layer's `QuantizedWeight`. PEFT merges an adapter by writing to its `data`."""

    requires_grad = False

    def __init__(self, weight: QuantizedWeight, layer: Any) -> None:
        super().__init__(*storage_of(weight))
        self._layer = layer

    @property
    def dtype(self) -> torch.dtype:
        dtype: torch.dtype = self._layer.compute_dtype
        return dtype

    @property
    def data(self) -> Tensor:
        """The exact values, in float32. Changing them in place quantizes the layer again."""
        return self._values(torch.float32)

    @data.setter
    def data(self, values: Tensor) -> None:
        # `data += delta` has already been written back when it arrives here.
        if getattr(values, "layer", None) is not self._layer:
            _requantize(self._layer, values)

    def size(self, dim: int | None = None) -> Any:
        return torch.Size(self.shape) if dim is None else self.shape[dim]

    def to(self, device: object) -> Any:
        """Given a type in place of a device, this returns the values, as a tensor's `to` would."""
        return self._values(device) if isinstance(device, torch.dtype) else super().to(device)

    def _values(self, dtype: torch.dtype) -> Tensor:
        values: _WrittenBack = self._layer.dequantize(dtype).as_subclass(_WrittenBack)
        values.layer = self._layer
        return values

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: object, args: Sequence[Any], kwargs: Any = None
    ) -> Any:
        def expanded(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return type(value)(map(expanded, value))
            return value._values(value.dtype) if isinstance(value, cls) else value

        options = {name: expanded(value) for name, value in (kwargs or {}).items()}
        return function(*expanded(args), **options)


class _WrittenBack(Tensor):
    """A layer's expanded weight, or a view of it."""

    layer: Any

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        target = kwargs.get("out", next(iter((*args, *kwargs.values())), None))
        with torch._C.DisableTorchFunctionSubclass():
            result = function(*args, **kwargs)
            if not isinstance(target, cls):
                return result
            storage = target.untyped_storage()
            if "out" in kwargs or _is_in_place(function.__name__):
                shape = target.layer.out_features, target.layer.in_features
                _requantize(target.layer, target.as_strided(shape, (shape[1], 1), 0))
            elif type(result) is Tensor and result.untyped_storage() is storage:
                result = result.as_subclass(cls)
                result.layer = target.layer
        return result


def _is_in_place(name: str) -> bool:
    return name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))


def _requantize(layer: Any, values: Tensor) -> None:
    old = layer.weight
    if (old.code_type, old.bits) != ("int", _WRITTEN_BITS):
        warnings.warn(
            "a quantized layer that is written to, as when an adapter is merged, is stored in "
            f"{_WRITTEN_BITS} bits as integers from then on, since coarser codes would lose much",
            stacklevel=1,
        )
    dithered = _dithered(values.detach().as_subclass(Tensor), old.group_size).to(old.dtype)
    layer.weight = quantize(
        dithered, bits=_WRITTEN_BITS, group_size=old.group_size, device=old.device
    )
    if str(layer.quantize_input).startswith("fp8"):  # FP8 inputs need float codes.
        layer.quantize_input = None


def _dithered(values: Tensor, group_size: int | None) -> Tensor:
    """Adds noise one step wide, from a fixed seed, so that rounding is right on average.

    The old values lie on the new grid, so rounding alone would undo any change under half a step.
    """
    k = values.shape[1]
    span = min(group_size or k, k)
    groups = functional.pad(values.float(), (0, -k % span)).unflatten(1, (-1, span))
    steps = groups.abs().amax(2, keepdim=True) / 2 ** (_WRITTEN_BITS - 1)
    generator = torch.Generator(values.device).manual_seed(0)
    noise = torch.empty_like(groups).uniform_(-0.5, 0.5, generator=generator)
    dithered: Tensor = groups.addcmul(noise, steps)
    return dithered.flatten(1)[:, :k]
