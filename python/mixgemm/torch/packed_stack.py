"""`QuantStack`: the module that stands in for a float parameter of stacked experts."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mixgemm.arrays import resolve_device
from mixgemm.arrays.torch_arrays import TORCH
from mixgemm.packed import pack
from mixgemm.torch.packed_module import PackedBuffer
from mixgemm.torch.state import State, missing_from, pop_weight, state_of, weight_of
from mixgemm.weights.experts import QuantizedExperts
from mixgemm.weights.joining import EVEN_THEN_ODD, join_rows
from mixgemm.weights.layout import parse_layout
from mixgemm.weights.weight import QuantizedWeight, move_weight, plain_on_host


class Arrangement(NamedTuple):
    """How a float parameter differs from the kernels' [E, N, K] with the gate's rows first."""

    transposed: bool = False
    interleaved: bool = False  # The gate has the even rows, and up the odd ones.

    def for_kernels(self, values: Tensor) -> Tensor:
        """Takes a stack or one expert."""
        values = values.mT if self.transposed else values
        if not self.interleaved:
            return values
        return torch.cat([values[..., ::2, :], values[..., 1::2, :]], -2)

    def for_model(self, values: Tensor) -> Tensor:
        if self.interleaved:
            values = torch.stack(values.chunk(2, -2), -2).flatten(-3, -2)
        return values.mT if self.transposed else values


class QuantStack(PackedBuffer):
    """In a `state_dict`, expert e is the layer `e`, with the float parameter's order of rows."""

    def __init__(
        self, experts: QuantizedExperts, arrangement: Arrangement, dtype: torch.dtype
    ) -> None:
        super().__init__()
        self.arrangement, self.compute_dtype = arrangement, dtype
        self._adopt(experts)

    @property
    def weight(self) -> QuantizedExperts:
        return QuantizedExperts(self.packed, parse_layout(self._layout))

    @property
    def operand(self) -> tuple[Tensor, str]:
        """What `mixgemm.packed.moe` takes."""
        return self.packed, self._layout

    def dequantize(self, dtype: torch.dtype | None = None) -> Tensor:
        """The float parameter that holds these values."""
        values = self.packed.new_empty(self.shape, dtype=dtype or self.compute_dtype)
        for expert, out in zip(self.weight, values, strict=True):
            out.copy_(expert.dequantize(out=torch.empty_like(out, dtype=torch.float32)))
        return self.arrangement.for_model(values).contiguous()

    def extra_repr(self) -> str:
        layout = parse_layout(self._layout)
        return f"shape={self.shape}, bits={layout.bits}, group_size={layout.group_size}"

    def _adopt(self, experts: QuantizedExperts) -> None:
        packed, self._layout = pack(experts)
        self.shape = experts.shape
        self.register_buffer("packed", packed)

    def _plain(self) -> list[State]:
        return [state_of(self._in_model_order(expert)) for expert in self.weight]

    def _restore(self, plain: list[State]) -> None:
        weights = (weight_of(state, self.packed.device) for state in plain)
        if self.arrangement.interleaved:
            weights = (join_rows(weight, *EVEN_THEN_ODD) for weight in weights)
        self._adopt(stack_for_torch(weights, len(plain)))

    def _in_model_order(self, expert: QuantizedWeight) -> QuantizedWeight:
        if not self.arrangement.interleaved:
            return expert
        rows = torch.arange(self.shape[1]).view(2, -1).T.flatten().numpy()
        arguments = plain_on_host(expert).slice_rows(rows).arguments()
        return QuantizedWeight.from_codes(**arguments, device="cpu")

    def _save_to_state_dict(self, destination: State, prefix: str, keep_vars: bool) -> None:
        for index, state in enumerate(self._plain()):
            destination.update({f"{prefix}{index}.{key}": value for key, value in state.items()})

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
        """Takes the saved experts' format along with their values."""
        names = (f"{prefix}{index}." for index in range(self.shape[0]))
        states = {name: pop_weight(state_dict, name) for name in names}
        layout = parse_layout(self._layout)
        unexpected_keys += [key for key in state_dict if strict and key.startswith(prefix)]
        if missing := [name + key for name in states for key in missing_from(states[name], layout)]:
            missing_keys += missing
        elif shapes := {tuple(state["codes"].shape) for state in states.values()} - {
            self.shape[1:]
        }:
            error_msgs.append(f"{prefix} has codes of shape {min(shapes)}, not {self.shape[1:]}")
        else:
            self._restore(list(states.values()))


def stack_for_torch(weights: Iterable[QuantizedWeight], count: int) -> QuantizedExperts:
    """Stacks them in PyTorch's memory at once, so that the whole stack is never copied."""
    return QuantizedExperts.stack(map(in_torch, weights), count=count)


def in_torch(weight: QuantizedWeight) -> QuantizedWeight:
    return move_weight(weight, resolve_device(weight.device), TORCH)
