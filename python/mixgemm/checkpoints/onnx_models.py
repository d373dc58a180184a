"""ONNX models whose layers are ONNX Runtime's MatMulNBits."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mixgemm.arrays import HostArray
from mixgemm.checkpoints.bit_streams import PackedCodes, unpack_rows, widened
from mixgemm.checkpoints.onnx_tensors import constants, graphs
from mixgemm.checkpoints.optional import require
from mixgemm.checkpoints.stored import (
    FLOAT_TYPES,
    INDEX_TYPES,
    Contents,
    Layer,
    StoredTensor,
    ceil_div,
    grouping,
    other_tensors,
    scattered_groups,
    tensor_error,
)

_INPUTS = ("A", "B", "scales", "zero_points", "g_idx", "bias")
_WEIGHT_SUFFIX = re.compile(r"([._]q?weight)?(_Q\d(G\d+)?)?$")


def read(path: Path) -> Contents:
    onnx, protobuf = require("onnx", "onnx"), require("google.protobuf.message", "onnx")
    try:
        model = onnx.load_model(path, format="protobuf", load_external_data=False)
    except (protobuf.DecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{path}: truncated or corrupt ONNX file: {error}") from error
    tensors = constants(path, model.graph)
    nodes = [n for graph in graphs(model.graph) for n in graph.node if n.op_type == "MatMulNBits"]
    if not nodes:
        raise ValueError(f"{path}: found no MatMulNBits node, the only ONNX layer that is read")

    layers: dict[str, Layer] = {}
    biases: dict[str, StoredTensor] = {}
    for node in nodes:
        inputs = _constant_inputs(path, node, tensors)
        if 0 in inputs["B"].shape:  # A projection that the model leaves out.
            continue
        layer = _layer(inputs, {attribute.name: attribute.i for attribute in node.attribute})
        name = _WEIGHT_SUFFIX.sub("", inputs["B"].name, count=1) or inputs["B"].name
        if layers.setdefault(name, layer).parts != layer.parts:
            raise inputs["B"].error(f"makes a second, different layer named {name!r}")
        if "bias" in inputs:
            inputs["bias"].expect(FLOAT_TYPES, layer.shape[:1], given="MatMulNBits")
            biases.setdefault(f"{name}.bias", inputs["bias"])
    return Contents("onnx", layers, {**other_tensors(tensors, layers), **biases})


def _constant_inputs(
    path: Path, node: Any, tensors: Mapping[str, StoredTensor]
) -> dict[str, StoredTensor]:
    names = {role: name for role, name in zip(_INPUTS[1:], node.input[1:], strict=False) if name}
    if not {"B", "scales"} <= names.keys():
        raise ValueError(f"{path}: MatMulNBits node {node.name!r} lacks its B or its scales")
    for role, name in names.items():
        if name not in tensors:
            raise tensor_error(path, name, f"is a MatMulNBits node's {role}, but not a constant")
    return {role: tensors[name] for role, name in names.items()}


def _layer(inputs: Mapping[str, StoredTensor], attributes: Mapping[str, int]) -> Layer:
    codes, scales = inputs["B"], inputs["scales"]
    zeros, index = inputs.get("zero_points"), inputs.get("g_idx")
    n, k, block = (attributes.get(key, 0) for key in ("N", "K", "block_size"))
    bits = attributes.get("bits", 4)
    given = f"MatMulNBits with N={n}, K={k}, bits={bits} and block_size={block}"
    if attributes.get("weight_prepacked"):
        raise codes.error("has weight_prepacked set, a CUDA-specific layout that is not supported")
    if min(n, k, block) <= 0 or block % 16 or bits not in (2, 4, 8):
        raise codes.error(f"belongs to {given}, which is not supported")
    group_size, groups = grouping(codes, k, block)
    blob, zero_bytes = block * bits // 8, ceil_div(groups * bits, 8)
    codes.expect((np.uint8,), (n, groups, blob), (n, groups * blob), given=given)
    scales.expect(FLOAT_TYPES, (n, groups), (n * groups,), given=given)
    if zeros and zeros.dtype == np.uint8:
        zeros.expect((np.uint8,), (n, zero_bytes), (n * zero_bytes,), given=given)
    elif zeros:
        zeros.expect(FLOAT_TYPES, (n, groups), (n * groups,), given=given)
    if index:
        index.expect(INDEX_TYPES, (k,), given=given)

    def zero_points() -> HostArray:
        if zeros is None:
            return np.broadcast_to(np.uint8(1 << (bits - 1)), (n, groups))
        rows = zeros.view().reshape(n, -1)
        return unpack_rows(rows, bits, groups) if rows.dtype == np.uint8 else rows.astype("f4")

    def decode() -> dict[str, Any]:
        return {
            "codes": PackedCodes(codes.view().reshape(n, -1), "rows", bits, (n, k)),
            "bits": widened(bits),
            "scales": scales.view().reshape(n, groups),
            "zeros": zero_points(),
            "group_index": scattered_groups(index, group_size),
        }

    parts = [part for part in (codes, scales, zeros, index) if part]
    return Layer("MatMulNBits", (n, k), bits, group_size, parts, decode)
