"""Reads the tensors that vLLM has loaded into a layer, already merged and sharded.

The class of vLLM's method or scheme says which format they are in. They still have the names and
the packing that they had in the checkpoint.
"""

from collections.abc import Callable
from typing import Any

import torch

from mixgemm.vllm.formats import floats, integers
from mixgemm.vllm.formats.format import Format, Shape, Unsupported

__all__ = ["Format", "Shape", "Unsupported", "format_of"]

_Table = dict[str, Callable[[Any], Format]]

# These have been measured against vLLM's kernels, in whole engines.
_BY_DEFAULT: _Table = {
    "AutoGPTQLinearMethod": integers.gptq,
    "AutoAWQLinearMethod": integers.awq,
    "AutoAWQMarlinLinearMethod": integers.awq,
    "CompressedTensorsWNA16": integers.pack_quantized,
    "CompressedTensorsWNA8Int": integers.pack_quantized,
    "CompressedTensorsW8A8Int8": integers.w8a8,
    "CompressedTensorsW4A8Int": integers.w4a8,
}
_ON_REQUEST: _Table = {
    "Fp8LinearMethod": floats.fp8,
    "CompressedTensorsW8A8Fp8": floats.w8a8_fp8,
    "CompressedTensorsW8A16Fp8": floats.w8a16_fp8,
    "CompressedTensorsW4A4Mxfp4": floats.mxfp4,
    "CompressedTensorsW4A4Fp4": floats.nvfp4,
    "AutoGPTQMoEMethod": integers.gptq,
    "AutoAWQMoEMethod": integers.awq,
    "CompressedTensorsWNA16MoEMethod": integers.pack_quantized,
    "Fp8MoEMethod": floats.fp8,
    "CompressedTensorsW8A8Fp8MoEMethod": floats.w8a8_fp8_experts,
    "CompressedTensorsW4A4Mxfp4MoEMethod": floats.mxfp4,
    "CompressedTensorsW4A4Nvfp4MoEMethod": floats.nvfp4,
}


def format_of(layer: Any, is_requested: bool) -> Format:
    source = layer.quant_method
    if type(source).__name__ == "CompressedTensorsLinearMethod":
        source = layer.scheme
    name = type(source).__name__
    if not is_requested and (bits := getattr(source, "num_bits", 4)) not in (4, 8):
        raise Unsupported(f"{bits}-bit weights are taken only with MIXGEMM_VLLM=1")
    if not is_requested and name in _ON_REQUEST:
        raise Unsupported(f"{name} is taken only with MIXGEMM_VLLM=1")
    if (describe := _BY_DEFAULT.get(name) or _ON_REQUEST.get(name)) is None:
        raise Unsupported(f"{name} is not supported")
    if layer.params_dtype not in (torch.float16, torch.bfloat16):
        raise Unsupported(f"{layer.params_dtype} activations would be rounded to 16 bits")
    return describe(source)
