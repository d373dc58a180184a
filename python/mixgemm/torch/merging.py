"""Projections that read the same input, run as one layer but saved under their own names."""

from collections.abc import Container
from typing import Any, ClassVar

from torch import nn

from mixgemm.torch.linear import QuantLinear
from mixgemm.torch.state import State, join_channels, pop_state, split_channels, weight_of


class MergesProjections(nn.Module):
    """After `merge`, holds the layer `MERGED` in place of the layers `PARTS`."""

    MERGED: ClassVar[str]
    PARTS: ClassVar[tuple[str, ...]]

    widths: tuple[int, ...] = ()  # the parts' output channels; empty while they are apart

    def merge(self, apart: Container[nn.Module]) -> None:
        """Does nothing if a part is in `apart`, or if the parts differ in format."""
        parts: list[Any] = [self.get_submodule(name) for name in self.PARTS]
        if any(part in apart for part in parts) or (merged := _join_layers(parts)) is None:
            return
        self.widths = tuple(part.out_features for part in parts)
        self.add_module(self.MERGED, merged.train(self.training))
        for name in self.PARTS:
            delattr(self, name)

    def state_dict(self, *args: Any, prefix: str = "", **options: Any) -> Any:
        state_dict = super().state_dict(*args, prefix=prefix, **options)
        if self._is_split_when_saved():
            merged = pop_state(state_dict, f"{prefix}{self.MERGED}.")
            for name, state in zip(self.PARTS, split_channels(merged, self.widths), strict=True):
                state_dict.update({f"{prefix}{name}.{key}": state[key] for key in state})
        return state_dict

    def _load_from_state_dict(self, state_dict: State, prefix: str, *reports: Any) -> None:
        if self._is_split_when_saved():
            states = [pop_state(state_dict, f"{prefix}{name}.") for name in self.PARTS]
            if (merged := join_channels(states)) is None:
                error_messages = reports[-1]
                error_messages.append(
                    f"{prefix}{', '.join(self.PARTS)} differ in format or keys, so they cannot "
                    "fill one merged layer; quantize the model with fuse=False"
                )
            else:
                state_dict.update({f"{prefix}{self.MERGED}.{key}": merged[key] for key in merged})
        super()._load_from_state_dict(state_dict, prefix, *reports)

    def _is_split_when_saved(self) -> bool:
        """An adapter around the merged layer has tensors that belong to no one part."""
        return type(self._modules.get(self.MERGED)) in (QuantLinear, nn.Linear)


def _join_layers(parts: list[Any]) -> nn.Module | None:
    first = parts[0]
    kinds = {(type(part), *_options(part).values()) for part in parts}
    if len(kinds) > 1 or type(first) not in (QuantLinear, nn.Linear):
        return None
    if (state := join_channels([part.state_dict() for part in parts])) is None:
        return None
    bias = nn.Parameter(state["bias"], first.bias.requires_grad) if "bias" in state else None
    if type(first) is QuantLinear:
        return QuantLinear(weight_of(state, first.packed.device), bias, **_options(first))
    merged = nn.Linear(first.in_features, len(state["weight"]), device="meta")
    merged.weight = nn.Parameter(state["weight"], first.weight.requires_grad)
    merged.register_parameter("bias", bias)
    return merged


def _options(layer: nn.Module) -> dict[str, Any]:
    return {name: getattr(layer, name, None) for name in ("quantize_input", "batch_invariant")}
