"""NVIDIA ModelOpt's exports for Hugging Face, with FP8 or FP4 weights."""

from collections.abc import Mapping
from dataclasses import replace

from mixgemm.checkpoints import activations
from mixgemm.checkpoints.config import Settings
from mixgemm.checkpoints.float_layers import (
    FP8_CHANNEL,
    FP8_TENSOR,
    MXFP4,
    MXFP8,
    NVFP4,
    FloatFormat,
    float_layer,
)
from mixgemm.checkpoints.foreign import enclosing_modules
from mixgemm.checkpoints.known_settings import check_modelopt
from mixgemm.checkpoints.stored import Layer, StoredTensor, sibling

# Each quant_algo's weights, and how it rounds their inputs.
_ALGORITHMS = {
    "fp8": (FP8_TENSOR, "static"),
    "fp8_per_channel_per_token": (FP8_CHANNEL, "fp8_row"),
    "fp8_pb_wo": (FloatFormat("fp8_block", 8, 128, 128), None),
    "mxfp8": (MXFP8, "mxfp8"),
    "nvfp4": (NVFP4, "static"),
    "w4a16_nvfp4": (NVFP4, None),
    "w4a8_nvfp4_fp8": (NVFP4, "static"),
    "mxfp4": (MXFP4, "mxfp4"),
    "w4a16_mxfp4": (MXFP4, None),
    "w4a8_mxfp4_fp8": (MXFP4, "static"),
}
_CACHE_SETTINGS = ("kv_cache_quant_algo", "kv_cache_scheme")
_CACHE_TENSORS = ("k_scale", "v_scale", "k_bias", "v_bias")


def read_layers(tensors: Mapping[str, StoredTensor], settings: Settings) -> dict[str, Layer]:
    check_modelopt(settings)
    is_mixed = settings.choice("quant_algo", (*_ALGORITHMS, "mixed_precision")) not in _ALGORITHMS
    unrounded = {key for key in _CACHE_SETTINGS if settings.values.get(key)}
    beside_all = ("bias", *_CACHE_TENSORS * bool(unrounded))
    layers = {}
    for key, scales in tensors.items():
        if (name := key.removesuffix(".weight_scale")) == key:
            continue
        own = _own_settings(name, scales, settings) if is_mixed else settings
        format, inputs = _ALGORITHMS[own.choice("quant_algo", _ALGORITHMS)]
        if format.columns:
            size = own.get("group_size", int, format.columns)
            format = format._replace(rows=1 if format.rows == 1 else size, columns=size)
        codes = sibling(tensors, scales, f"{name}.weight")
        factor = sibling(tensors, codes, f"{key}_2") if format.name == NVFP4.name else None
        layers[name] = replace(
            float_layer(format, codes, scales, factor),
            companions=(*beside_all, "input_scale") if inputs else beside_all,
            quantize_input=activations.available(inputs),
        )
        if inputs and not layers[name].quantize_input:
            unrounded.add("quant_algo")
    activations.warn_of_unrounded(settings, unrounded)
    return layers


def _own_settings(name: str, scales: StoredTensor, settings: Settings) -> Settings:
    """A model that mixes formats lists each layer, or the module that holds its experts."""
    listed = settings.get("quantized_layers", dict)
    for module in (name, *enclosing_modules(name)):
        if module in listed:
            check_modelopt(own := Settings.parse(settings.file, listed[module], module))
            return own
    raise scales.error("belongs to a layer that quantized_layers does not list")
