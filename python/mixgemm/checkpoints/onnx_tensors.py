"""The constant tensors of an ONNX model, inline or in external files."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mixgemm.arrays import HostArray
from mixgemm.checkpoints.mapped_file import MappedFile
from mixgemm.checkpoints.optional import require
from mixgemm.checkpoints.stored import StoredTensor, check_rank, tensor_error

LAYER_OPS = ("MatMulNBits", "GatherBlockQuantized")


def graphs(graph: Any) -> Iterator[Any]:
    """A graph and those inside it: merged decoders keep their layers in the branches of an If."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def constants(path: Path, root: Any) -> dict[str, StoredTensor]:
    protos = []
    for graph in graphs(root):
        protos += [(proto.name, proto) for proto in graph.initializer]
        used = {name for node in graph.node if node.op_type in LAYER_OPS for name in node.input}
        for node in graph.node:
            if node.op_type == "Constant" and node.output and node.output[0] in used:
                protos += [(node.output[0], a.t) for a in node.attribute if a.name == "value"]
    seen: dict[str, Any] = {}
    for name, proto in protos:
        if not isinstance(name, str):
            raise tensor_error(path, name, "has a name that is not UTF-8")
        if seen.setdefault(name, proto) is not proto and seen[name] != proto:
            raise tensor_error(path, name, "appears twice, with different contents")
    return {name: _tensor(path, name, proto) for name, proto in seen.items()}


def _external_file(model: Path, name: str, location: str) -> Path:
    """Confines external data to the model's folder.

    In a hub cache the model and its data are both links into one store, which is allowed too.
    """
    file = model.parent / location
    is_relative = not Path(location).is_absolute() and ".." not in Path(location).parts
    if is_relative and "\0" not in location:
        target = file.resolve()
        if target.is_relative_to(model.parent.resolve()) or target.parent == model.resolve().parent:
            if not target.is_file():
                raise tensor_error(model, name, f"has its data in {location!r}, which is missing")
            return file
    raise tensor_error(model, name, f"has its data in {location!r}, outside the model's folder")


def _tensor(path: Path, name: str, proto: Any) -> StoredTensor:
    onnx = require("onnx", "onnx")
    shape = tuple(proto.dims)
    check_rank(path, name, shape)
    try:
        dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(proto.data_type))
    except KeyError:
        raise tensor_error(path, name, f"has unknown type {proto.data_type}") from None
    if min(shape, default=0) < 0:
        raise tensor_error(path, name, f"has an impossible shape, {list(shape)}")

    def decoded(source: Any) -> HostArray:
        try:
            return np.asarray(onnx.numpy_helper.to_array(source))
        except (ValueError, TypeError) as error:
            raise tensor_error(path, name, f"does not fill shape {list(shape)}: {error}") from error

    if proto.data_location != onnx.TensorProto.EXTERNAL:
        return StoredTensor(path, name, dtype, shape, lambda: decoded(proto))

    entries = {entry.key: str(entry.value) for entry in proto.external_data}
    file = MappedFile(_external_file(path, name, entries.get("location", "")))
    type_name = onnx.TensorProto.DataType.Name(proto.data_type)
    per_byte = {"INT4": 2, "UINT4": 2, "INT2": 4, "UINT2": 4}.get(type_name, 1)
    size = -(-math.prod(shape) * dtype.itemsize // per_byte)
    offset, length = entries.get("offset", "0"), entries.get("length", str(size))
    if not offset.isdecimal() or length != str(size) or dtype.hasobject:
        cause = f"has external offset {offset} and length {length}"
        raise tensor_error(path, name, f"{cause}, but shape {list(shape)} takes {size} bytes")
    if per_byte == 1:
        return file.tensor(name, dtype, shape, int(offset))
    packed = file.tensor(name, np.uint8, (size,), int(offset))

    def unpacked() -> HostArray:
        raw = packed.view().tobytes()
        return decoded(onnx.TensorProto(dims=shape, data_type=proto.data_type, raw_data=raw))

    return StoredTensor(file.path, name, dtype, shape, unpacked)
