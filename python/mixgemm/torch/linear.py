"""`QuantLinear`: a module that owns a packed weight."""

# mypy: allow-untyped-calls

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from mixgemm.arrays import device_name, resolve_device
from mixgemm.arrays.torch_arrays import TORCH
from mixgemm.dispatch.call import BLOCK_SIZES
from mixgemm.ops.quantization import quantize
from mixgemm.torch.state import State, keys_of, pop_weight, state_of, weight_of
from mixgemm.torch_ops import op
from mixgemm.torch_ops.epilogue import apply_epilogue
from mixgemm.weights.layout import parse_layout
from mixgemm.weights.weight import QuantizedWeight, move_weight, storage_of


class QuantLinear(nn.Module):
    """Stands in for `nn.Linear`, with a frozen `QuantizedWeight`.

    The packed bytes are one uint8 buffer, so PyTorch counts them and casts leave them alone.
    `state_dict` and pickles hold the weight in plain order instead.
    """

    packed: Tensor

    def __init__(
        self,
        weight: QuantizedWeight,
        bias: Tensor | None = None,
        *,
        quantize_input: str | None = None,
        batch_invariant: bool = False,
    ) -> None:
        super().__init__()
        if not isinstance(weight, QuantizedWeight):
            raise TypeError(
                f"weight is a {type(weight).__name__}; pass a QuantizedWeight, "
                "or use QuantLinear.from_linear"
            )
        check_quantize_input(quantize_input)
        self.out_features, self.in_features = weight.shape
        self.quantize_input = quantize_input
        self.batch_invariant = batch_invariant
        self._adopt(weight)
        if bias is not None:
            check_bias(bias, self.out_features)
            bias = nn.Parameter(bias.detach().to(weight.device), bias.requires_grad)
        self.bias = bias

    @classmethod
    def from_linear(
        cls,
        linear: Any,
        *,
        bits: int = 4,
        group_size: int | None = 128,
        symmetric: bool = True,
        device: object = "auto",
        quantize_input: str | None = None,
        batch_invariant: bool = False,
    ) -> "QuantLinear":
        """Quantizes an `nn.Linear`, on its own device unless another is named."""
        values = float_weight(linear)
        if device != "auto":
            values = values.to(torch_device(device))  # a GPU quantizes far faster than the host
        weight = quantize(values, bits=bits, group_size=group_size, symmetric=symmetric)
        layer = cls(
            weight, linear.bias, quantize_input=quantize_input, batch_invariant=batch_invariant
        )
        return layer.train(linear.training)

    @property
    def weight(self) -> QuantizedWeight:
        return QuantizedWeight(self.packed, parse_layout(self._layout))

    def forward(
        self,
        x: Tensor,
        *,
        activation: str | None = None,
        gated: bool = False,
        residual: Tensor | None = None,
        out_dtype: torch.dtype | None = None,
    ) -> Tensor:
        """`x @ W.T + bias`, then the epilogue of `mixgemm.linear`."""
        if not x.is_meta and torch.is_autocast_enabled(x.device.type):
            x = x.to(torch.get_autocast_dtype(x.device.type))
        operands = x, self.packed, self._layout, self.bias, residual
        result: Tensor = op.linear(
            *operands, activation, gated, out_dtype, self.quantize_input, self.batch_invariant
        )
        return result

    def extra_repr(self) -> str:
        layout = parse_layout(self._layout)
        return (
            f"in_features={layout.k}, out_features={layout.n}, bias={self.bias is not None}, "
            f"bits={layout.bits}, group_size={layout.group_size}"
        ) + (f", quantize_input={self.quantize_input!r}" if self.quantize_input else "")

    def _adopt(self, weight: QuantizedWeight) -> None:
        device = resolve_device(weight.device)
        packed, layout = storage_of(move_weight(weight, device, TORCH))
        self._layout = str(layout)
        self.register_buffer("packed", packed, persistent=False)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Moves repack, as the CPU and the GPU order the bytes differently."""
        target = fn(self.packed.new_empty(0)).device
        if target.type == "meta" or self.packed.is_meta:
            return super()._apply(fn, recurse)
        weight = self.weight.to(target)
        del self.packed
        try:
            return super()._apply(fn, recurse)
        finally:
            self._adopt(weight)

    def _save_to_state_dict(self, destination: State, prefix: str, keep_vars: bool) -> None:
        destination.update({prefix + key: value for key, value in state_of(self.weight).items()})
        super()._save_to_state_dict(destination, prefix, keep_vars)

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
        state = pop_weight(state_dict, prefix)
        if missing := [prefix + key for key in keys_of(self.weight) if key not in state]:
            missing_keys += missing
        elif (shape := tuple(state["codes"].shape)) != self.weight.shape:
            error_msgs.append(f"{prefix}codes has shape {shape}; the layer is {self.weight.shape}")
        else:
            self._adopt(weight_of(state, self.packed.device))
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )

    def __getstate__(self) -> dict[str, Any]:
        """An empty buffer marks the device, so that `torch.load`'s `map_location` applies."""
        buffers = self._buffers | {"packed": self.packed.new_empty(0)}
        attributes: dict[str, Any] = super().__getstate__()
        return attributes | {"_buffers": buffers, "_layout": None, "plain": state_of(self.weight)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        plain = state.pop("plain")
        super().__setstate__(state)
        self._adopt(weight_of(plain, self.packed.device))


def project(
    layer: nn.Module,
    x: Tensor,
    activation: str | None = None,
    gated: bool = False,
    residual: Tensor | None = None,
) -> Tensor:
    """`layer(x)` and an epilogue: fused, unless the layer is float or wrapped in an adapter."""
    if not isinstance(layer, QuantLinear):
        return apply_epilogue(layer(x), activation, gated, residual)
    out_dtype = None if residual is None else residual.dtype  # wider than `x` under autocast
    result: Tensor = layer(
        x, activation=activation, gated=gated, residual=residual, out_dtype=out_dtype
    )
    return result


def is_conv1d(layer: nn.Module) -> bool:
    """GPT-2's linear layer, which stores its weight transposed."""
    return type(layer).__name__ == "Conv1D" and type(layer).__module__.startswith("transformers")


def float_weight(layer: Any) -> Tensor:
    """The [N, K] weight of a float linear layer."""
    if not isinstance(layer, nn.Linear) and not is_conv1d(layer):
        raise TypeError(f"linear is a {type(layer).__name__}; pass an nn.Linear")
    weight: Tensor = layer.weight.detach()
    return weight.T if is_conv1d(layer) else weight


def torch_device(device: object) -> torch.device:
    """What a `device=` argument names, where "auto" is a usable GPU if there is one."""
    if device == "auto" and not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device(device_name(resolve_device(device)))


def check_bias(bias: Tensor, n: int) -> None:
    if not isinstance(bias, Tensor):
        raise TypeError(f"bias is a {type(bias).__name__}; pass a tensor or None")
    if bias.shape != (n,):
        raise ValueError(f"bias has shape {tuple(bias.shape)}; this weight needs {(n,)}")


def check_quantize_input(quantize_input: str | None) -> None:
    if quantize_input not in (choices := (None, *BLOCK_SIZES)):
        raise ValueError(f"quantize_input={quantize_input!r}: use one of {choices}")
