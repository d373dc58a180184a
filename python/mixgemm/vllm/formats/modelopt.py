"""NVIDIA ModelOpt's formats. Each function takes vLLM's method for its format."""

from typing import Any

from mixgemm.vllm import internals
from mixgemm.vllm.formats.format import Codes, Format, Shape, Tensors, Unsupported
from mixgemm.vllm.formats.fp4 import nvfp4_codes
from mixgemm.vllm.formats.fp8 import BLOCK, fp8


def linear(method: Any) -> Format:
    """One class serves every `quant_algo`."""
    match schemes := internals.modelopt_schemes(method):
        case ("KNvfp4Static", "KNvfp4Dynamic") | ("KNvfp4Static",):
            return nvfp4(method)
        case ("KFp8StaticTensor", "KFp8StaticTensor"):
            return static_fp8(method)
        case ("KFp8StaticChannel", "KDynamicNoParam"):
            return fp8("dynamic")
        case ("KFp8Block128", "KDynamicNoParam"):
            return fp8("dynamic", (BLOCK, BLOCK))
    raise Unsupported(f"ModelOpt's {' with '.join(schemes)} is not supported")


def static_fp8(method: Any) -> Format:
    return fp8("static")


def nvfp4(method: Any) -> Format:
    def read(tensors: Tensors, shape: Shape) -> Codes:
        scales = tensors["weight_scale"], tensors["weight_scale_2"]
        return nvfp4_codes(tensors["weight"], *scales, shape)

    return Format("weight", ("weight_scale", "weight_scale_2", "input_scale"), read)
