"""How a merged layer appears among a model's modules: as the layers that it replaced."""

# mypy: allow-untyped-calls

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from mixgemm.arrays import resolve_device
from mixgemm.arrays.torch_arrays import TORCH
from mixgemm.torch.layer_weight import LayerWeight
from mixgemm.torch.linear import QuantLinear
from mixgemm.torch.state import State
from mixgemm.weights.weight import pack_weight, unpack_weight

OPTIONS = ("quantize_input", "batch_invariant")


class MergedPart(QuantLinear):
    """Some output channels of a merged layer, with no memory of their own.

    It answers as the original layer would. Changing it makes it an ordinary `QuantLinear`.
    """

    merged: QuantLinear
    channels: slice

    def __init__(self, merged: QuantLinear, first: int, width: int) -> None:
        nn.Module.__init__(self)
        vars(self).update(merged=merged, channels=slice(first, first + width))
        self.in_features, self.out_features = merged.in_features, width
        self.training = merged.training

    def copy(self) -> QuantLinear:
        merged = self.merged
        with torch.inference_mode(False):  # The copy may be trained through later.
            rows = unpack_weight(merged.weight, TORCH).slice_rows(self.channels)
            weight = pack_weight(rows, resolve_device(merged.packed.device), TORCH)
            options = {name: getattr(merged, name) for name in OPTIONS}
            bias = None if merged.bias is None else merged.bias.detach()[self.channels].clone()
            if bias is not None:
                bias.requires_grad_(merged.bias.requires_grad)
            return QuantLinear(weight, bias, dtype=merged.compute_dtype, **options)

    def separate(self) -> None:
        """Becomes an ordinary layer in place, since an adapter may already hold this object."""
        own = {
            key: value for key, value in vars(self).items() if "hook" in key or key == "training"
        }
        self.__dict__ = vars(self.copy()) | own
        self.__class__ = QuantLinear  # type: ignore[assignment]

    def forward(self, x: Tensor, **epilogue: Any) -> Tensor:  # type: ignore[override]
        result: Tensor = (
            self.copy()(x, **epilogue) if epilogue else self.merged(x)[..., self.channels]
        )
        return result.contiguous()

    @property  # type: ignore[misc]
    def weight(self) -> LayerWeight:  # type: ignore[override]
        return LayerWeight(self.copy().weight, self)

    @property
    def compute_dtype(self) -> torch.dtype:  # type: ignore[override]
        return self.merged.compute_dtype

    def __getattr__(self, name: str) -> Any:
        if name == "bias":
            return None if self.merged.bias is None else self.merged.bias[self.channels]
        if name in OPTIONS:
            return getattr(self.merged, name)
        if name in ("packed", "_layout"):
            return getattr(self.copy(), name)
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("weight", "bias", "compute_dtype", *OPTIONS):
            self.separate()
        nn.Module.__setattr__(self, name, value)

    def extra_repr(self) -> str:
        whole = f"out_features={self.merged.out_features}"
        return self.merged.extra_repr().replace(whole, f"out_features={self.out_features}")

    def _save_to_state_dict(self, *args: Any) -> None:
        self.copy()._save_to_state_dict(*args)

    def _load_from_state_dict(self, state_dict: State, prefix: str, *reports: Any) -> None:
        """The owner takes the entries when it can fill the merged layer with them."""
        if any(key.startswith(prefix) for key in state_dict):
            self.separate()
            self._load_from_state_dict(state_dict, prefix, *reports)

    _apply = nn.Module._apply
    __getstate__ = nn.Module.__getstate__
    __setstate__ = nn.Module.__setstate__


class MergedTensors(nn.Module):
    """Registers a merged layer's tensors with its owner, so that they are counted and moved.

    The layer itself is not a submodule, or tools that wrap every linear layer would wrap it as
    well as its parts.
    """

    layer: QuantLinear

    def __init__(self, layer: QuantLinear) -> None:
        super().__init__()
        vars(self).update(layer=layer, _parameters=layer._parameters, _buffers=layer._buffers)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        self.layer._apply(fn, recurse)
        return self

    def _save_to_state_dict(self, *_: Any) -> None:
        """The parts save themselves."""

    def _load_from_state_dict(self, *args: Any) -> None:
        self.layer._load_from_state_dict(*args)

    def __reduce__(self) -> tuple[Any, ...]:
        return MergedTensors, (self.layer,)
