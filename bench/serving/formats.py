"""A float weight as the tensors of each format that `mixgemm quantize` does not write."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from ml_dtypes import bfloat16, float4_e2m1fn, float8_e4m3fn

import mixgemm as mg
from bench.serving.models import Config, w8a8
from mixgemm.weights.bit_streams import pack_rows

Tensors = dict[str, np.ndarray]

# vLLM's kernels need merged projections to share these, so all layers do.
_TENSOR_SCALE, _GLOBAL_SCALE, _INPUT_SCALE = (np.array(x, np.float32) for x in (6e-4, 1e-4, 0.05))


class Encoding(NamedTuple):
    encode: Callable[[np.ndarray], Tensors]
    settings: Config
    dtype: Any = bfloat16


def _words(codes: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(pack_rows(codes, 4)).view(np.int32)


def _gptq(w: np.ndarray) -> Tensors:
    plain = mg.quantize(w, device="cpu").to_codes()
    zeros = np.full(plain["scales"].T.shape, 7, np.uint8)  # The format stores the zero less one.
    return {
        "qweight": _words(plain["codes"]).T,
        "scales": plain["scales"].T,
        "qzeros": _words(zeros),
    }


def _awq(w: np.ndarray) -> Tensors:
    def interleaved(codes: np.ndarray) -> np.ndarray:
        eights = codes.T.reshape(codes.shape[1], -1, 8)[..., [0, 2, 4, 6, 1, 3, 5, 7]]
        return _words(eights.reshape(codes.T.shape))

    plain = mg.quantize(w, symmetric=False, device="cpu").to_codes()
    qweight, qzeros = interleaved(plain["codes"]), interleaved(plain["zeros"])
    return {"qweight": qweight, "scales": plain["scales"].T, "qzeros": qzeros}


def _int8(w: np.ndarray) -> Tensors:
    plain = mg.quantize(w, bits=8, group_size=None, device="cpu").to_codes()
    return {"weight": (plain["codes"] ^ 128).view(np.int8), "weight_scale": plain["scales"]}


def _fp8_channel(w: np.ndarray) -> Tensors:
    plain = mg.quantize(w, format="fp8", device="cpu").to_codes()
    return {"weight": plain["codes"].view(float8_e4m3fn), "weight_scale": plain["scales"]}


def _fp8_block(w: np.ndarray) -> Tensors:
    plain = mg.quantize(w, format="fp8_block", device="cpu").to_codes()
    codes = plain["codes"].view(float8_e4m3fn)
    return {"weight": codes, "weight_scale_inv": plain["scales"][::128]}


def _modelopt_fp8(w: np.ndarray) -> Tensors:
    codes = (w / _TENSOR_SCALE).clip(-448, 448).astype(float8_e4m3fn)
    return {"weight": codes, "weight_scale": _TENSOR_SCALE, "input_scale": _INPUT_SCALE}


def _modelopt_nvfp4(w: np.ndarray) -> Tensors:
    blocks = w.reshape(len(w), -1, 16) / _GLOBAL_SCALE
    scales = (np.abs(blocks).max(-1) / 6).clip(max=448).astype(float8_e4m3fn)
    codes = (blocks / scales[..., None].astype(np.float32)).astype(float4_e2m1fn).view(np.uint8)
    tensors = {"weight": pack_rows(codes.reshape(w.shape), 4), "weight_scale": scales}
    return tensors | {"weight_scale_2": _GLOBAL_SCALE, "input_scale": _INPUT_SCALE}


def gpt_oss_mxfp4(w: np.ndarray) -> Tensors:
    """For a whole stack [E, N, K]."""
    plain = mg.quantize(w.reshape(-1, w.shape[-1]), format="mxfp4", device="cpu").to_codes()
    return {
        "blocks": pack_rows(plain["codes"], 4).reshape(*w.shape[:2], -1, 16),
        "scales": plain["scales"].view(np.uint8).reshape(*w.shape[:2], -1),
    }


def _modelopt(algorithm: str) -> Config:
    return {"quant_method": "modelopt", "quant_algo": algorithm, "ignore": ["lm_head", "*.gate"]}


_INT4 = {"bits": 4, "group_size": 128}
_BLOCKS = {
    "quant_method": "fp8",
    "activation_scheme": "dynamic",
    "weight_block_size": [128, 128],
    "ignored_layers": [f"model.layers.{i}.mlp.gate" for i in range(2)],
}
ENCODINGS = {
    "gptq": Encoding(
        _gptq, {"quant_method": "gptq", "sym": True, "desc_act": False} | _INT4, np.float16
    ),
    "awq": Encoding(_awq, {"quant_method": "awq", "zero_point": True} | _INT4, np.float16),
    "w8a8": Encoding(_int8, w8a8("int")),
    "fp8": Encoding(_fp8_channel, w8a8("float")),
    "fp8-block": Encoding(_fp8_block, _BLOCKS),
    "modelopt-fp8": Encoding(_modelopt_fp8, _modelopt("FP8")),
    "modelopt-nvfp4": Encoding(_modelopt_nvfp4, _modelopt("NVFP4")),
}
