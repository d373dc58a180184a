"""Reads the tensors that vLLM has loaded into a layer, already merged and sharded.

The class of vLLM's method or scheme says which format they are in. They still have the names and
the packing that they had in the checkpoint.
"""

from collections.abc import Callable
from typing import Any

import torch

from mixgemm.vllm.formats import fp4, fp8, integers, modelopt
from mixgemm.vllm.formats.format import Format, Shape, Unsupported, even_then_odd

__all__ = ["Format", "Shape", "Unsupported", "even_then_odd", "format_of"]

_READERS: dict[str, Callable[[Any], Format]] = {
    "AutoGPTQLinearMethod": integers.gptq,
    "AutoAWQLinearMethod": integers.awq,
    "AutoAWQMarlinLinearMethod": integers.awq,
    "CompressedTensorsWNA16": integers.pack_quantized,
    "CompressedTensorsWNA8Int": integers.pack_quantized,
    "CompressedTensorsW8A8Int8": integers.w8a8,
    "CompressedTensorsW4A8Int": integers.w4a8,
    "Fp8LinearMethod": fp8.native,
    "CompressedTensorsW8A8Fp8": fp8.w8a8,
    "CompressedTensorsW8A16Fp8": fp8.w8a16,
    "CompressedTensorsW4A4Mxfp4": fp4.mxfp4,
    "CompressedTensorsW4A4Fp4": fp4.nvfp4,
    "ModelOptLinearMethod": modelopt.linear,
    "AutoGPTQMoEMethod": integers.gptq,
    "AutoAWQMoEMethod": integers.awq,
    "CompressedTensorsWNA16MoEMethod": integers.pack_quantized,
    "CompressedTensorsW8A8Int8MoEMethod": integers.w8a8_experts,
    "Fp8MoEMethod": fp8.native,
    "CompressedTensorsW8A8Fp8MoEMethod": fp8.w8a8_experts,
    "CompressedTensorsW4A4Mxfp4MoEMethod": fp4.mxfp4,
    "PackedMxfp4MoEMethod": fp4.padded_mxfp4,
    "CompressedTensorsW4A4Nvfp4MoEMethod": fp4.nvfp4,
    "GptOssMxfp4MoEMethod": fp4.native_mxfp4,
    "Mxfp4MoEMethod": fp4.native_mxfp4,
    "ModelOptNvFp4FusedMoE": modelopt.nvfp4,
    "ModelOptFp8MoEMethod": modelopt.static_fp8,
}


def format_of(layer: Any, is_requested: bool) -> Format:
    source = layer.quant_method
    if type(source).__name__ == "CompressedTensorsLinearMethod":
        source = layer.scheme
    name = type(source).__name__
    if (describe := _READERS.get(name)) is None:
        raise Unsupported(f"{name} is not supported")
    if layer.params_dtype not in (torch.float16, torch.bfloat16):
        raise Unsupported(f"{layer.params_dtype} activations would be rounded to 16 bits")
    format = describe(source)
    if format.input_scale and not is_requested:  # Its prefill runs on 16-bit tensor cores.
        raise Unsupported("static FP8 activation scales are taken only with MIXGEMM_VLLM=1")
    return format
