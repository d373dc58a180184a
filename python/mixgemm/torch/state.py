"""A layer's weight as CPU tensors in plain order, which can be cut and joined by output channel."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from mixgemm.arrays import HostArray
from mixgemm.arrays.torch_arrays import TORCH
from mixgemm.weights.weight import QuantizedWeight, storage_of

State = dict[str, Tensor]

_ALWAYS = ("codes", "bits", "group_size")
_OPTIONAL = ("scales", "zeros", "offsets", "group_index")
_SHARED_BY_CHANNELS = ("bits", "group_size", "group_index")


def state_of(weight: QuantizedWeight) -> State:
    """`to_codes` as tensors, where a `group_size` of 0 means per channel."""
    arguments: dict[str, HostArray | None] = weight.to_codes()
    del arguments["bits"], arguments["group_size"]
    arrays = {key: TORCH.wrap(array) for key, array in arguments.items() if array is not None}
    numbers = {"bits": weight.bits, "group_size": weight.group_size or 0}
    return arrays | {key: torch.tensor(number, device="cpu") for key, number in numbers.items()}


def keys_of(weight: QuantizedWeight) -> list[str]:
    """The keys of `state_of(weight)`, without unpacking it."""
    layout = storage_of(weight)[1]
    present = layout.scales, layout.zeros, layout.offsets, layout.indexed
    return [*_ALWAYS, *(key for key, has in zip(_OPTIONAL, present, strict=True) if has)]


def weight_of(state: Mapping[str, Tensor], device: object) -> QuantizedWeight:
    return QuantizedWeight.from_codes(
        state["codes"],
        bits=int(state["bits"]),
        group_size=int(state["group_size"]) or None,
        device=device,
        **{key: state.get(key) for key in _OPTIONAL},
    )


def pop_state(state_dict: State, prefix: str) -> State:
    """Removes the entries under `prefix`, and returns them without it."""
    keys = [key for key in state_dict if key.startswith(prefix)]
    return {key.removeprefix(prefix): state_dict.pop(key) for key in keys}


def pop_weight(state_dict: State, prefix: str) -> State:
    """Like `pop_state`, but leaves whatever is no part of a quantized weight."""
    keys = [key for key in (*_ALWAYS, *_OPTIONAL) if prefix + key in state_dict]
    return {key: state_dict.pop(prefix + key) for key in keys}


def split_channels(state: State, widths: Sequence[int]) -> list[State]:
    """The parts share no memory, which safetensors would refuse to save."""
    parts: list[State] = [{} for _ in widths]
    for key, tensor in state.items():
        pieces = (
            [tensor] * len(widths) if key in _SHARED_BY_CHANNELS else tensor.split(list(widths))
        )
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
        if key in _SHARED_BY_CHANNELS:
            if not all(torch.equal(tensor, other) for other in tensors):
                return None
            joined[key] = tensor
        else:
            if any(other.shape[1:] != tensor.shape[1:] for other in tensors):
                return None
            joined[key] = torch.cat(tensors)  # promotes unlike scale types, which is exact
    return joined


def saved_contents(state_dict: State) -> tuple[dict[str, QuantizedWeight], State]:
    """Takes a model's `state_dict` apart into quantized weights, on the CPU, and other tensors."""
    weights = {}
    for name in [key.removesuffix(".codes") for key in state_dict if key.endswith(".codes")]:
        if f"{name}.bits" in state_dict:
            weights[name] = weight_of(pop_weight(state_dict, f"{name}."), "cpu")
    return weights, state_dict
