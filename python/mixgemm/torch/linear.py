"""`QuantLinear`: a module that owns a packed weight."""

# mypy: allow-untyped-calls

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from mixgemm.arrays import device_name, resolve_device
from mixgemm.arrays.quantized_activations import QUANTIZERS
from mixgemm.ops.quantization import quantize
from mixgemm.torch.packed_module import PackedModule
from mixgemm.torch_ops import expansion, op
from mixgemm.torch_ops.eager import is_eager_call, is_forward_mode
from mixgemm.torch_ops.epilogue import apply_epilogue
from mixgemm.weights.layout import parse_layout
from mixgemm.weights.schemes import DEFAULT_BITS, DEFAULT_GROUP_SIZE
from mixgemm.weights.weight import QuantizedWeight


class QuantLinear(PackedModule, nn.Linear):  # type: ignore[misc]
    """An `nn.Linear` with a frozen `QuantizedWeight`. PEFT adapts it because it is a subclass."""

    _is_hf_initialized = True  # transformers would otherwise fill the weight with random values.

    def __init__(
        self,
        weight: QuantizedWeight,
        bias: Tensor | None = None,
        *,
        quantize_input: str | None = None,
        batch_invariant: bool = False,
        dtype: torch.dtype | None = None,
    ) -> None:
        nn.Module.__init__(self)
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
        self.register_parameter("bias", bias)
        self.compute_dtype = dtype or (self.compute_dtype if bias is None else bias.dtype)

    @classmethod
    def from_linear(
        cls,
        linear: Any,
        *,
        bits: int = DEFAULT_BITS,
        group_size: int | None = DEFAULT_GROUP_SIZE,
        symmetric: bool = True,
        format: str | None = None,
        device: object = "auto",
        quantize_input: str | None = None,
        batch_invariant: bool = False,
    ) -> "QuantLinear":
        """Quantizes an `nn.Linear`, on its own device unless another is named."""
        values = float_weight(linear)
        if device != "auto":
            values = values.to(torch_device(device))  # a GPU quantizes far faster than the host
        weight = quantize(
            values, bits=bits, group_size=group_size, symmetric=symmetric, format=format
        )
        layer = cls(
            weight,
            linear.bias,
            quantize_input=quantize_input,
            batch_invariant=batch_invariant,
            dtype=values.dtype,
        )
        return layer.train(linear.training)

    @property
    def W_q(self) -> Tensor:
        """PEFT calls `dequantize`, as DoRA needs, on a layer that has a tensor of this name."""
        return self.packed

    def dequantize(self, dtype: torch.dtype | None = None) -> Tensor:
        """The weight's values [N, K] on the layer's device, in `dtype` or `compute_dtype`."""
        return expansion.dequantize(self.packed, self._layout, dtype or self.compute_dtype)

    def reset_parameters(self) -> None:
        """The weight is frozen, so there is nothing to draw again."""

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
        x, packed, bias = autocast_input(x), self.packed, self.bias
        operands = x, packed, self._layout, bias, residual
        options = activation, gated, out_dtype, self.quantize_input, self.batch_invariant
        if is_eager_call(x, packed, bias, residual):
            return op.eager_linear(self._weight_in(packed), *operands, *options)
        if is_forward_mode() and self.quantize_input is None:
            sums = functional.linear(x, self.dequantize(x.dtype))
            sums = sums if bias is None else sums + bias
            return apply_epilogue(sums, activation, gated, residual).to(out_dtype or x.dtype)
        result: Tensor = op.linear(*operands, *options)
        return result

    def extra_repr(self) -> str:
        layout = parse_layout(self._layout)
        code = "" if layout.code_type == "int" else f"code_type={layout.code_type!r}, "
        return (
            f"in_features={layout.k}, out_features={layout.n}, bias={self.bias is not None}, "
            f"bits={layout.bits}, {code}group_size={layout.group_size}"
        ) + (f", quantize_input={self.quantize_input!r}" if self.quantize_input else "")


def autocast_input(x: Tensor) -> Tensor:
    device_type = "cuda" if x.is_cuda else "cpu"
    if torch.is_autocast_enabled(device_type) and not x.is_meta:
        return x.to(torch.get_autocast_dtype(device_type))
    return x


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
    if isinstance(layer, QuantLinear) or not (isinstance(layer, nn.Linear) or is_conv1d(layer)):
        raise TypeError(f"linear is a {type(layer).__name__}; pass a float nn.Linear")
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
    if quantize_input not in (choices := (None, *QUANTIZERS)):
        raise ValueError(f"quantize_input={quantize_input!r}: use one of {choices}")
