"""transformers' `fp8` method, which DeepSeek's, Qwen's, Mistral's and AutoFP8's files name too."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from mixgemm.checkpoints import activations, float_layers
from mixgemm.checkpoints.config import Settings
from mixgemm.checkpoints.known_settings import check_fp8
from mixgemm.checkpoints.stacks import unstack
from mixgemm.checkpoints.stored import FLOAT_TYPES, Layer, StoredTensor

# Each of these multiplies the codes, whatever its name suggests.
_SCALES = ("weight_scale_inv", "weight_scale", "scale", "qscale_weight")
_ACTIVATION_SCALES = ("activation_scale", "input_scale", "qscale_act")
_CACHE_SCALES = ("kv_scale", "k_scale", "v_scale")


def read_layers(tensors: Mapping[str, StoredTensor], settings: Settings) -> dict[str, Layer]:
    check_fp8(settings)
    is_static = settings.choice("activation_scheme", ("dynamic", "static"), "dynamic") == "static"
    has_cache_scales = bool(settings.values.get("kv_cache_scheme"))
    companions = ("bias", *_ACTIVATION_SCALES * is_static, *_CACHE_SCALES * has_cache_scales)
    format = float_layers.FP8_TENSOR
    if "weight_block_size" in settings.values:
        format = float_layers.fp8_blocks(settings, "weight_block_size")
    # Activations are scaled in the weights' blocks of columns.
    mode = f"fp8_block{format.columns}" if format.columns else "fp8_row"
    asked = None if is_static else activations.available(mode)

    has_fp4_experts = settings.choice("expert_dtype", ("fp8", "fp4"), "fp8") == "fp4"
    code_types = (float_layers.E4M3, np.int8) if has_fp4_experts else (float_layers.E4M3,)
    read_layer = partial(_layer, format)
    layers: dict[str, Layer] = {}
    for key, codes in tensors.items():
        name = key.removesuffix(".weight")
        if codes.dtype not in code_types:
            continue
        if name != key and (found := [s for s in _SCALES if f"{name}.{s}" in tensors]):
            layers[name] = read_layer(codes, tensors[f"{name}.{found[0]}"])
        elif scales := tensors.get(f"{key}_scale_inv"):
            layers |= unstack(key, (codes, scales), read_layer)

    unrounded = {"activation_scheme": not asked, "kv_cache_scheme": has_cache_scales}
    activations.warn_of_unrounded(settings, [key for key in unrounded if unrounded[key]])
    return {
        name: replace(layer, companions=companions, quantize_input=asked)
        for name, layer in layers.items()
    }


def _layer(format: float_layers.FloatFormat, codes: StoredTensor, scales: StoredTensor) -> Layer:
    n = codes.matrix_shape()[0]
    if codes.dtype == np.int8:
        format = float_layers.MXFP4
    elif format.rows is None and scales.shape == (n, 1):
        format = float_layers.FP8_CHANNEL
    elif codes.name.endswith("gate_up_proj") and scales.shape[:1] == (2,) and n % 2 == 0:
        # transformers gives gate and up a scale each, even where one block would span both.
        format = format._replace(rows=n // 2) if (format.rows or n) >= n else format
    format = format._replace(scale_types=(*FLOAT_TYPES, *float_layers.POWERS_OF_TWO))
    return float_layers.float_layer(format, codes, scales)
