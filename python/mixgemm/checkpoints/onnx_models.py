"""ONNX models whose layers are ONNX Runtime's MatMulNBits or GatherBlockQuantized."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mixgemm.arrays import HostArray
from mixgemm.checkpoints.bit_streams import PackedCodes
from mixgemm.checkpoints.messages import file_error
from mixgemm.checkpoints.onnx_embeddings import read_embedding
from mixgemm.checkpoints.onnx_tensors import LAYER_OPS, constants, graphs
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
from mixgemm.weights.bit_streams import unpack_rows

# Each operator's inputs in order, and its attributes. accuracy_level only permits rounding.
_INPUTS = {
    "MatMulNBits": ("A", "B", "scales", "zero_points", "g_idx", "bias"),
    "GatherBlockQuantized": ("B", "A", "scales", "zero_points"),
}
_ATTRIBUTES = {
    "MatMulNBits": ("K", "N", "bits", "block_size", "accuracy_level", "weight_prepacked"),
    "GatherBlockQuantized": ("bits", "block_size", "gather_axis", "quantize_axis"),
}
_WEIGHT_SUFFIX = re.compile(r"([._]q?weight)?(_Q\d(G\d+)?)?$")


def read(path: Path) -> Contents:
    onnx, protobuf = require("onnx", "onnx"), require("google.protobuf.message", "onnx")
    try:
        model = onnx.load_model(path, format="protobuf", load_external_data=False)
    except (protobuf.DecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{path}: truncated or corrupt ONNX file: {error}") from error
    tensors = constants(path, model.graph)
    nodes = [n for graph in graphs(model.graph) for n in graph.node if n.op_type in LAYER_OPS]
    if not nodes:
        raise ValueError(f"{path}: found no MatMulNBits node; other ONNX layers are not read")

    layers: dict[str, Layer] = {}
    biases: dict[str, StoredTensor] = {}
    for node in nodes:
        is_embedding = node.op_type == "GatherBlockQuantized"
        if is_embedding and node.input and node.input[0] not in tensors:
            continue  # A tied embedding is a reshaped view of the output layer's codes.
        inputs = _constant_inputs(path, node, tensors)
        if 0 in inputs["B"].shape:  # A projection that the model leaves out.
            continue
        attributes = _attributes(node, inputs["B"])
        layer = read_embedding(inputs, attributes) if is_embedding else _layer(inputs, attributes)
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
    roles = _INPUTS[node.op_type]
    given = zip(roles, node.input, strict=False)
    names = {role: name for role, name in given if name and role != "A"}
    if not {"B", "scales"} <= names.keys():
        raise file_error(path, f"{node.op_type} node {node.name!r} lacks its codes or its scales")
    for role, name in names.items():
        if name not in tensors:
            raise tensor_error(path, name, f"is a {node.op_type} node's {role}, but not a constant")
    for name in filter(None, node.input[len(roles) :]):
        raise tensor_error(path, name, f"is an input of {node.op_type} that mixgemm does not know")
    return {role: tensors[name] for role, name in names.items()}


def _attributes(node: Any, codes: StoredTensor) -> dict[str, int]:
    for attribute in node.attribute:
        if attribute.name not in _ATTRIBUTES[node.op_type]:
            cause = f"whose attribute {attribute.name!r} is unknown and could change the results"
            raise codes.error(f"belongs to a {node.op_type} node {cause}")
    return {attribute.name: attribute.i for attribute in node.attribute}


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
        index.expect(INDEX_TYPES, (k,), (groups * block,), given=given)  # It may be padded.

    def zero_points() -> HostArray:
        if zeros is None:
            return np.broadcast_to(np.uint8(1 << (bits - 1)), (n, groups))
        rows = zeros.view().reshape(n, -1)
        return unpack_rows(rows, bits, groups) if rows.dtype == np.uint8 else rows.astype("f4")

    def decode() -> dict[str, Any]:
        return {
            "codes": PackedCodes(codes.view().reshape(n, -1), "rows", bits, (n, k)),
            "bits": bits,
            "scales": scales.view().reshape(n, groups),
            "zeros": zero_points(),
            "group_index": scattered_groups(index, group_size, k),
        }

    parts = [part for part in (codes, scales, zeros, index) if part]
    return Layer("MatMulNBits", (n, k), bits, group_size, parts, decode)
