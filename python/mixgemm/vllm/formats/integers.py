"""Integer weights. Each function takes vLLM's method or scheme for its format."""

from typing import Any

from torch import Tensor

from mixgemm.checkpoints.bit_streams import PackedCodes
from mixgemm.vllm.formats.format import (
    Codes,
    Format,
    Shape,
    Tensors,
    Unsupported,
    check_input,
    per_channel,
)
from mixgemm.weights.code_types import INTEGER_BITS


def gptq(method: Any) -> Format:
    bits, group_size = method.quant_config.weight_bits, method.quant_config.group_size
    if not method.quant_config.is_sym:
        raise Unsupported("asymmetric GPTQ is not supported")

    def read(tensors: Tensors, shape: Shape) -> Codes:
        codes = PackedCodes(tensors["qweight"], "columns", bits, shape.matrix)
        return _weight(codes, tensors["scales"].T, bits, group_size)

    return Format("qweight", ("scales", "qzeros"), read)


def awq(method: Any) -> Format:
    bits, group_size = method.quant_config.weight_bits, method.quant_config.group_size
    if bits != 4 or not method.quant_config.zero_point:
        raise Unsupported("AWQ is supported only with 4 bits and zero points")

    def read(tensors: Tensors, shape: Shape) -> Codes:
        groups, n = tensors["scales"].shape
        zeros = PackedCodes(tensors["qzeros"], "awq", bits, (n, groups)).unpack()
        codes = PackedCodes(tensors["qweight"], "awq", bits, shape.matrix)
        return _weight(codes, tensors["scales"].T, bits, group_size, zeros)

    return Format("qweight", ("scales", "qzeros"), read)


def pack_quantized(scheme: Any) -> Format:
    bits, group_size = scheme.num_bits, scheme.group_size

    def read(tensors: Tensors, shape: Shape) -> Codes:
        n, groups = tensors["weight_scale"].shape
        if (zeros := tensors.get("weight_zero_point")) is not None:
            zeros = PackedCodes(zeros, "columns", bits, (groups, n)).unpack().T
        codes = PackedCodes(tensors["weight_packed"], "rows", bits, shape.matrix)
        return _weight(codes, tensors["weight_scale"], bits, group_size, zeros)

    others = "weight_scale", "weight_zero_point", "weight_shape"
    return Format("weight_packed", others, read, _int8_input(getattr(scheme, "input_quant", None)))


def w8a8(scheme: Any) -> Format:
    check_input(is_static=scheme.is_static_input_scheme, is_symmetric=scheme.input_symmetric)
    return Format("weight", ("weight_scale",), _read_int8, "int8_row")


def w8a8_experts(method: Any) -> Format:
    return Format("weight", ("weight_scale",), _read_int8, _int8_input(method.input_quant))


def _read_int8(tensors: Tensors, shape: Shape) -> Codes:
    codes = PackedCodes(tensors["weight"], "rows", 8, shape.matrix, bias=128)
    return _weight(codes, per_channel(tensors["weight_scale"], shape), 8, -1)


def w4a8(scheme: Any) -> Format:
    """Signed 4-bit codes, one per byte. vLLM registers them under two names."""
    check_input(is_static=scheme.is_static_input_scheme, is_symmetric=scheme.input_symmetric)

    def read(tensors: Tensors, shape: Shape) -> Codes:
        codes = PackedCodes(tensors["weight"], "rows", 8, shape.matrix, bias=8)
        return _weight(codes, tensors["weight_scale"], 4, scheme.group_size)

    return Format("weight_packed", ("weight", "weight_scale"), read, "int8_row")


def _weight(
    codes: PackedCodes, scales: Tensor, bits: int, group_size: int, zeros: Tensor | None = None
) -> Codes:
    """vLLM's group size is -1 for one scale per channel."""
    if bits not in INTEGER_BITS:
        raise Unsupported(f"{bits}-bit weights are not supported")
    if group_size > 0 and group_size % 16:
        raise Unsupported(f"groups of {group_size} are not supported")
    size = group_size if group_size > 0 else None
    return {
        "codes": codes.unpack(),
        "scales": scales,
        "bits": bits,
        "group_size": size,
        "zeros": zeros,
    }


def _int8_input(arguments: Any) -> str | None:
    """Our name for compressed-tensors' `input_activations`."""
    if arguments is None:
        return None
    check_input(is_static=arguments.dynamic is not True, is_symmetric=arguments.symmetric)
    if arguments.strategy == "token":
        return "int8_row"
    if arguments.group_size != 128:
        raise Unsupported(f"activations in groups of {arguments.group_size} are not supported")
    return "int8_block128"
