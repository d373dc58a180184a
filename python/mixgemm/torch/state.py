"""A layer's weight as CPU tensors in plain order, which can be cut and joined by output channel."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mixgemm.arrays.torch_arrays import TORCH
from mixgemm.weights.layout import WeightLayout
from mixgemm.weights.weight import QuantizedWeight, plain_on_host

State = dict[str, Tensor]

# A state's keys are `from_codes`' arguments. Those left at their defaults are left out.
_DEFAULTS = {
    name: parameter.default
    for name, parameter in inspect.signature(QuantizedWeight.from_codes).parameters.items()
    if name != "device"
}
_REQUIRED = ("codes", "bits", "group_size")


def state_of(weight: QuantizedWeight) -> State:
    """`to_codes` as tensors, where a `group_size` of 0 means per channel and text is UTF-8."""
    plain, state = plain_on_host(weight), {}
    # The global scale keeps a row per channel, so that it is cut and joined like any other table.
    arguments = plain.arguments() | plain.tables() | {"group_size": weight.group_size or 0}
    for key, value in arguments.items():
        if isinstance(value, np.ndarray):
            state[key] = TORCH.wrap(value)
        elif value is not None and value != _DEFAULTS[key]:
            numbers = bytearray(value, "utf-8") if isinstance(value, str) else value
            state[key] = TORCH.wrap(np.array(numbers))
    return state


def weight_of(state: Mapping[str, Tensor], device: object) -> QuantizedWeight:
    arguments: dict[str, Any] = {"scales": None}
    for key in _DEFAULTS.keys() & state.keys():
        if isinstance(_DEFAULTS[key], str):
            arguments[key] = bytes(state[key].tolist()).decode()
        else:
            arguments[key] = state[key] if state[key].ndim else state[key].item()
    arguments["group_size"] = arguments["group_size"] or None
    return QuantizedWeight.from_codes(**arguments, device=device)


def missing_from(state: State, replaced: WeightLayout) -> list[str]:
    """A state may have any format, but one without scales is more likely damaged than bare."""
    scales = ("scales",) if replaced.scales else ()
    # Float codes always have both, and would pass for other values with only one.
    float_keys = ("code_type", "global_scale")
    together = float_keys if any(key in state for key in float_keys) else ()
    return [key for key in (*_REQUIRED, *scales, *together) if key not in state]


def pop_state(state_dict: State, prefix: str) -> State:
    """Removes the entries under `prefix`, and returns them without it."""
    keys = [key for key in state_dict if key.startswith(prefix)]
    return {key.removeprefix(prefix): state_dict.pop(key) for key in keys}


def pop_weight(state_dict: State, prefix: str) -> State:
    """Like `pop_state`, but leaves whatever is no part of a quantized weight."""
    keys = [key for key in _DEFAULTS if prefix + key in state_dict]
    return {key: state_dict.pop(prefix + key) for key in keys}


def split_channels(state: State, widths: Sequence[int]) -> list[State]:
    """The parts share no memory, which safetensors would refuse to save."""
    parts: list[State] = [{} for _ in widths]
    for key, tensor in state.items():
        pieces = [tensor] * len(widths) if _is_shared(key, tensor) else tensor.split(list(widths))
        for part, piece in zip(parts, pieces, strict=True):
            part[key] = piece.clone()
    return parts


def join_channels(states: Sequence[State]) -> State | None:
    """None if the layers differ in format, or in the columns that their groups hold."""
    first = states[0]
    if any(state.keys() != first.keys() for state in states):
        return None
    joined = {}
    for key, tensor in first.items():
        tensors = [state[key] for state in states]
        if _is_shared(key, tensor):
            if not all(torch.equal(tensor, other) for other in tensors):
                return None
            joined[key] = tensor
        else:
            if any(other.shape[1:] != tensor.shape[1:] for other in tensors):
                return None
            if any(other.dtype != tensor.dtype for other in tensors):
                tensors = [other.float() for other in tensors]  # float32 holds every table exactly
            joined[key] = torch.cat(tensors)
    return joined


def saved_contents(state_dict: State) -> tuple[dict[str, QuantizedWeight], State]:
    """Takes a model's `state_dict` apart into quantized weights, on the CPU, and other tensors."""
    weights = {}
    for name in [key.removesuffix(".codes") for key in state_dict if key.endswith(".codes")]:
        if f"{name}.bits" in state_dict:
            weights[name] = weight_of(pop_weight(state_dict, f"{name}."), "cpu")
    return weights, state_dict


def _is_shared(key: str, tensor: Tensor) -> bool:
    """Whether an entry holds for all output channels, as `bits` and `group_index` do."""
    return key in _DEFAULTS and tensor.ndim < 2
