"""compressed-tensors checkpoints, and their integer layers, packed or one code per byte.

Integer codes and zeros are signed. Packed fields are already biased by 2 ** (bits - 1), and the
unpacked ones get the same bias here.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mixgemm.arrays import HostArray
from mixgemm.checkpoints import compressed_floats
from mixgemm.checkpoints.bit_streams import PackedCodes
from mixgemm.checkpoints.compressed_schemes import (
    Schemes,
    companions,
    input_mode,
    is_scattered,
    strategy_of,
)
from mixgemm.checkpoints.config import Settings
from mixgemm.checkpoints.known_settings import check_compressed_tensors
from mixgemm.checkpoints.stored import (
    FLOAT_TYPES,
    INDEX_TYPES,
    WORD_TYPES,
    Layer,
    StoredTensor,
    ceil_div,
    grouping,
    scattered_groups,
    sibling,
)
from mixgemm.weights.bit_streams import unpack_rows

_LAYOUTS = ("pack-quantized", "int-quantized", "naive-quantized")


def read_layers(tensors: Mapping[str, StoredTensor], settings: Settings) -> dict[str, Layer]:
    layouts = dict.fromkeys((*_LAYOUTS, *compressed_floats.LAYOUTS, "mixed-precision"))
    layout = settings.choice("format", layouts, "mixed-precision")
    check_compressed_tensors(settings)
    if settings.section("transform_config").values.get("config_groups"):
        raise settings.error("transform_config rotates the weights, which is not supported")
    sparsity = settings.section("sparsity_config").get("format", str, "dense")
    if sparsity != "dense":
        raise settings.error(f"sparsity_config format {sparsity!r} is not supported")
    schemes = Schemes(settings)
    marks = (".weight_packed", ".weight_scale")
    found = {key.rpartition(".")[0]: tensors[key] for key in tensors if key.endswith(marks)}
    layers = {}
    for name, mark in found.items():
        scales = sibling(tensors, mark, f"{name}.weight_scale")
        scheme = schemes.of(name, scales)
        weights = scheme.section("weights")
        if weights.choice("type", ("int", "float"), "int") == "int":
            layer = _layer(name, tensors, weights, scheme.choice("format", _LAYOUTS, layout))
        else:
            if (own_layout := scheme.get("format", str, layout)) not in compressed_floats.LAYOUTS:
                raise scheme.error(f"weights of type float are not read in format {own_layout!r}")
            layer = compressed_floats.read_layer(name, tensors, weights, own_layout)
        layers[name] = replace(
            layer, companions=companions(scheme), quantize_input=input_mode(scheme)
        )
    schemes.warn_of_unrounded_activations()
    return layers


def _packed_shape(codes: StoredTensor, stated: StoredTensor, bits: int) -> tuple[int, int]:
    stated.expect(INDEX_TYPES, (2,), given="pack-quantized")
    n, k = map(int, stated.view())
    codes.matrix_shape()
    dense, padded = ceil_div(k * bits, 32), ceil_div(k, 32 // bits)
    if 32 % bits and codes.shape == (n, padded):
        raise codes.error(f"may pad each word of {bits}-bit codes, which is not supported")
    codes.expect(WORD_TYPES, (n, dense), given=f"num_bits={bits} with weight_shape {[n, k]}")
    return n, k


def _layer(name: str, tensors: Mapping[str, StoredTensor], weights: Settings, layout: str) -> Layer:
    scales = tensors[f"{name}.weight_scale"]
    bits = weights.choice("num_bits", range(2, 9), 8)
    stated_size = weights.get("group_size", int, -1)
    strategy = strategy_of(weights, ("group", "channel", "tensor"))

    packed = layout == "pack-quantized"
    bias = 1 << (bits - 1)
    codes = sibling(tensors, scales, f"{name}.weight_packed" if packed else f"{name}.weight")
    stated_shape = sibling(tensors, codes, f"{name}.weight_shape") if packed else None
    n, k = _packed_shape(codes, stated_shape, bits) if stated_shape else codes.matrix_shape()
    group_size, groups = grouping(codes, k, stated_size if strategy == "group" else None)
    given = f"{layout} with num_bits={bits}, strategy={strategy}, group_size={stated_size}, K={k}"
    if not packed:
        codes.expect((np.int8,), (n, k), given=given)
    shapes = [(1,), (), (1, 1)] if strategy == "tensor" else [(n, groups)]
    scales.expect(FLOAT_TYPES, *shapes, given=given)

    zeros = tensors.get(f"{name}.weight_zero_point")
    if not weights.get("symmetric", bool, True):
        zeros = sibling(tensors, codes, f"{name}.weight_zero_point")
    if zeros and (zeros.dtype == np.int8 or not packed):
        zeros.expect((np.int8,), *shapes, given=given)
    elif zeros:
        zeros.expect(WORD_TYPES, (ceil_div(n * bits, 32), groups), given=given)
    index = tensors.get(f"{name}.weight_g_idx")
    if is_scattered(weights):
        index = sibling(tensors, codes, f"{name}.weight_g_idx")
    if index:
        index.expect(INDEX_TYPES, (k,), given=given)

    def zero_points() -> HostArray:
        if zeros is None:
            return np.full((), bias, np.uint8)
        if zeros.dtype == np.int8:
            return np.asarray(zeros.view().astype(np.int16) + bias)
        return unpack_rows(zeros.view().T, bits, n).T

    def decode() -> dict[str, Any]:
        unassigned = index is not None and (index.view() == -1).all()
        return {
            "codes": PackedCodes(codes.view(), "rows", bits, (n, k))
            if packed
            else PackedCodes(codes.view(), "rows", 8, (n, k), bias=bias),
            "bits": 8 if bits == 7 else bits,  # There are no 7-bit kernels.
            "scales": np.broadcast_to(scales.view(), (n, groups)),
            "zeros": np.broadcast_to(zero_points(), (n, groups)),
            "group_index": None if unassigned else scattered_groups(index, group_size, k),
        }

    parts = [part for part in (codes, scales, zeros, index, stated_shape) if part]
    return Layer(layout, (n, k), bits, group_size, parts, decode)
