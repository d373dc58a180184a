"""Reads the tensors that vLLM has loaded into a layer, already merged and sharded.

The class of vLLM's method or scheme says which format they are in. They still have the names and
the packing that they had in the checkpoint.
"""

from collections.abc import Callable
from typing import Any

import torch

from mixgemm.vllm.formats import integers
from mixgemm.vllm.formats.format import Format, Shape, Unsupported

__all__ = ["Format", "Shape", "Unsupported", "format_of"]

_FORMATS: dict[str, Callable[[Any], Format]] = {
    "AutoGPTQLinearMethod": integers.gptq,
    "AutoAWQLinearMethod": integers.awq,
    "AutoAWQMarlinLinearMethod": integers.awq,
    "CompressedTensorsWNA16": integers.pack_quantized,
    "CompressedTensorsWNA8Int": integers.pack_quantized,
    "CompressedTensorsW8A8Int8": integers.w8a8,
    "CompressedTensorsW4A8Int": integers.w4a8,
}


def format_of(layer: Any) -> Format:
    source = layer.quant_method
    if type(source).__name__ == "CompressedTensorsLinearMethod":
        source = layer.scheme
    if (describe := _FORMATS.get(type(source).__name__)) is None:
        raise Unsupported(f"{type(source).__name__} is not supported")
    if layer.params_dtype not in (torch.float16, torch.bfloat16):
        raise Unsupported(f"{layer.params_dtype} activations would be rounded to 16 bits")
    return describe(source)
