"""How a module holds, moves and saves a packed weight."""

# mypy: allow-untyped-calls

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from mixgemm.arrays import resolve_device
from mixgemm.arrays.torch_arrays import TORCH
from mixgemm.torch.layer_weight import LayerWeight
from mixgemm.torch.state import State, missing_from, pop_weight, state_of, weight_of
from mixgemm.weights.layout import parse_layout
from mixgemm.weights.weight import QuantizedWeight, move_weight, storage_of


class PackedBuffer(nn.Module):
    """The packed bytes are one uint8 buffer, so PyTorch counts them and casts leave them alone.

    `state_dict` and pickles hold the weight in plain order instead.
    """

    packed: Tensor
    compute_dtype = torch.float32  # The type of the expanded weight; it follows the module's casts.
    _checked: QuantizedWeight | None
    _layout: str

    @property
    def weight(self) -> Any:
        raise NotImplementedError

    def _adopt(self, weight: Any) -> None:
        raise NotImplementedError

    def _plain(self) -> Any:
        """The weight as CPU tensors, which `_restore` takes."""
        raise NotImplementedError

    def _restore(self, plain: Any) -> None:
        raise NotImplementedError

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Moves repack, as the CPU and the GPU order the bytes differently."""
        sample = fn(self.packed.new_empty(0, dtype=self.compute_dtype))
        self.compute_dtype = sample.dtype
        if sample.is_meta or self.packed.is_meta:
            self._checked = None
            return super()._apply(fn, recurse)
        weight = self.weight.to(sample.device)
        del self.packed
        try:
            return super()._apply(fn, recurse)
        finally:
            self._adopt(weight)

    def __getstate__(self) -> dict[str, Any]:
        """An empty buffer marks the device, so that `torch.load`'s `map_location` applies."""
        buffers = self._buffers | {"packed": self.packed.new_empty(0)}
        attributes: dict[str, Any] = super().__getstate__()
        rebuilt = dict.fromkeys(("_layout", "_checked"))
        return attributes | rebuilt | {"_buffers": buffers, "plain": self._plain()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        plain = state.pop("plain")
        super().__setstate__(state)
        self._restore(plain)


class PackedModule(PackedBuffer):
    """The weight of a linear layer."""

    in_features: int
    out_features: int

    @property
    def weight(self) -> LayerWeight:
        return LayerWeight(self._weight_in(self.packed), self)

    @weight.setter
    def weight(self, weight: QuantizedWeight) -> None:
        if not isinstance(weight, QuantizedWeight):
            raise TypeError(f"weight is a {type(weight).__name__}; assign a QuantizedWeight")
        if weight.shape != (shape := (self.out_features, self.in_features)):
            raise ValueError(f"weight has shape {weight.shape}; the layer is {shape}")
        self._adopt(weight)

    def _adopt(self, weight: QuantizedWeight) -> None:
        device = resolve_device(weight.device)
        packed, layout = storage_of(move_weight(weight, device, TORCH))
        self._layout = str(layout)
        self._checked = QuantizedWeight(packed, layout)
        # transformers' `load_adapter` erases buffers that are not marked persistent.
        self.register_buffer("packed", packed)

    def _weight_in(self, packed: Tensor) -> QuantizedWeight:
        """Checks the buffer again only if it has been swapped, as `functional_call` does."""
        weight = self._checked
        if weight is None or weight._storage is not packed or weight._pointer != packed.data_ptr():
            weight = self._checked = QuantizedWeight(packed, parse_layout(self._layout))
        return weight

    def _save_to_state_dict(self, destination: State, prefix: str, keep_vars: bool) -> None:
        destination.update({prefix + key: value for key, value in state_of(self.weight).items()})
        super()._save_to_state_dict(destination, prefix, keep_vars)
        del destination[prefix + "packed"]

    def _load_from_state_dict(
        self,
        state_dict: State,
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Takes the saved weight's format along with its values."""
        state, layout = pop_weight(state_dict, prefix), parse_layout(self._layout)
        if missing := missing_from(state, layout):
            missing_keys += [prefix + key for key in missing]
        elif (shape := tuple(state["codes"].shape)) != (own := (layout.n, layout.k)):
            error_msgs.append(f"{prefix}codes has shape {shape}; the layer is {own}")
        else:
            self._adopt(weight_of(state, self.packed.device))
        state_dict[prefix + "packed"] = self.packed  # Copying a tensor onto itself does nothing.
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )

    def _plain(self) -> State:
        return state_of(self.weight)

    def _restore(self, plain: State) -> None:
        self._adopt(weight_of(plain, self.packed.device))
