"""Reads the tensors that vLLM has loaded into a layer, already merged and sharded.

The class of vLLM's method or scheme says which format they are in. They still have the names and
the packing that they had in the checkpoint.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mixgemm.checkpoints.bit_streams import PackedCodes
from mixgemm.weights.weight import QuantizedWeight

Tensors = Mapping[str, Tensor]


class Unsupported(Exception):
    """The layer stays on vLLM's kernel, for the reason in the message."""


@dataclass(frozen=True)
class Format:
    codes: str  # the name of the tensor that holds them
    others: tuple[str, ...]
    read: Callable[[Tensors], QuantizedWeight]
    quantize_input: str | None = None

    def weight(self, tensors: Tensors) -> QuantizedWeight:
        """A tensor that this release does not know could change the meaning of the rest."""
        for name, tensor in tensors.items():
            if name not in (self.codes, *self.others) and tensor.numel():
                raise Unsupported(f"{name} is not supported")
        return self.read({name: tensor.data for name, tensor in tensors.items()})


def linear_format(layer: Any) -> Format:
    source = layer.quant_method
    if type(source).__name__ == "CompressedTensorsLinearMethod":
        source = layer.scheme
    if (describe := _LINEAR_FORMATS.get(type(source).__name__)) is None:
        raise Unsupported(f"{type(source).__name__} is not supported")
    if layer.params_dtype not in (torch.float16, torch.bfloat16):
        raise Unsupported(f"{layer.params_dtype} activations would be rounded to 16 bits")
    return describe(source, layer)


def _weight(
    codes: PackedCodes, scales: Tensor, bits: int, group_size: int, zeros: Tensor | None = None
) -> QuantizedWeight:
    """vLLM's group size is -1 for one scale per channel."""
    if bits not in (4, 8):
        raise Unsupported(f"{bits}-bit weights are not supported")
    if group_size > 0 and group_size % 16:
        raise Unsupported(f"groups of {group_size} are not supported")
    size = group_size if group_size > 0 else None
    return QuantizedWeight.from_codes(
        codes.unpack(), scales, bits=bits, group_size=size, zeros=zeros
    )


def _shape(layer: Any) -> tuple[int, int]:
    """This rank's part. A replicated layer is whole."""
    k = getattr(layer, "input_size_per_partition", layer.input_size)
    return sum(layer.output_partition_sizes), k


def _gptq(method: Any, layer: Any) -> Format:
    bits, group_size = method.quant_config.weight_bits, method.quant_config.group_size
    if not method.quant_config.is_sym:
        raise Unsupported("asymmetric GPTQ is not supported")
    shape = _shape(layer)

    def read(tensors: Tensors) -> QuantizedWeight:
        codes = PackedCodes(tensors["qweight"], "columns", bits, shape)
        return _weight(codes, tensors["scales"].T, bits, group_size)

    return Format("qweight", ("scales", "qzeros"), read)


def _awq(method: Any, layer: Any) -> Format:
    bits, group_size = method.quant_config.weight_bits, method.quant_config.group_size
    if bits != 4 or not method.quant_config.zero_point:
        raise Unsupported("AWQ is supported only with 4 bits and zero points")
    shape = _shape(layer)

    def read(tensors: Tensors) -> QuantizedWeight:
        scales = tensors["scales"].T
        zeros = PackedCodes(tensors["qzeros"], "awq", bits, (shape[0], scales.shape[1])).unpack()
        codes = PackedCodes(tensors["qweight"], "awq", bits, shape)
        return _weight(codes, scales, bits, group_size, zeros)

    return Format("qweight", ("scales", "qzeros"), read)


def _pack_quantized(scheme: Any, layer: Any) -> Format:
    bits, shape = scheme.num_bits, _shape(layer)

    def read(tensors: Tensors) -> QuantizedWeight:
        scales, zeros = tensors["weight_scale"], tensors.get("weight_zero_point")
        if zeros is not None:
            zeros = PackedCodes(zeros, "columns", bits, (scales.shape[1], shape[0])).unpack().T
        codes = PackedCodes(tensors["weight_packed"], "rows", bits, shape)
        return _weight(codes, scales, bits, scheme.group_size, zeros)

    others = "weight_scale", "weight_zero_point", "weight_shape"
    return Format("weight_packed", others, read, _int8_input(getattr(scheme, "input_quant", None)))


def _int8_input(arguments: Any) -> str | None:
    """Our name for compressed-tensors' `input_activations`."""
    if arguments is None:
        return None
    _check_input(is_static=arguments.dynamic is not True, is_symmetric=arguments.symmetric)
    if arguments.strategy == "token":
        return "int8_row"
    if arguments.group_size != 128:
        raise Unsupported(f"activations in groups of {arguments.group_size} are not supported")
    return "int8_block128"


def _check_input(*, is_static: bool, is_symmetric: bool = True) -> None:
    if is_static:
        raise Unsupported("static activation scales are not supported")
    if not is_symmetric:
        raise Unsupported("asymmetric activations are not supported")


def _per_channel(scales: Tensor, widths: list[int]) -> Tensor:
    """A merged layer with per-tensor scales has one for each of its projections."""
    if scales.ndim == 2:
        return scales
    return torch.cat([scale.expand(width, 1) for scale, width in zip(scales, widths, strict=True)])


def _w8a8(scheme: Any, layer: Any) -> Format:
    _check_input(is_static=scheme.is_static_input_scheme, is_symmetric=scheme.input_symmetric)
    shape, widths = _shape(layer), layer.output_partition_sizes

    def read(tensors: Tensors) -> QuantizedWeight:
        codes = PackedCodes(tensors["weight"], "rows", 8, shape, bias=128)
        return _weight(codes, _per_channel(tensors["weight_scale"], widths), 8, -1)

    return Format("weight", ("weight_scale",), read, "int8_row")


def _w4a8(scheme: Any, layer: Any) -> Format:
    """Signed 4-bit codes, one to a byte. vLLM registers them under two names."""
    _check_input(is_static=scheme.is_static_input_scheme, is_symmetric=scheme.input_symmetric)
    shape = _shape(layer)

    def read(tensors: Tensors) -> QuantizedWeight:
        codes = PackedCodes(tensors["weight"], "rows", 8, shape, bias=8)
        return _weight(codes, tensors["weight_scale"], 4, scheme.group_size)

    return Format("weight_packed", ("weight", "weight_scale"), read, "int8_row")


_LINEAR_FORMATS: dict[str, Callable[[Any, Any], Format]] = {
    "AutoGPTQLinearMethod": _gptq,
    "AutoAWQLinearMethod": _awq,
    "AutoAWQMarlinLinearMethod": _awq,
    "CompressedTensorsWNA16": _pack_quantized,
    "CompressedTensorsWNA8Int": _pack_quantized,
    "CompressedTensorsW8A8Int8": _w8a8,
    "CompressedTensorsW4A8Int": _w4a8,
}
