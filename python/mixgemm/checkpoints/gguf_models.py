"""GGUF files. Tensors keep the file's own names and row order."""

import re
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from mixgemm.checkpoints.bit_streams import widened
from mixgemm.checkpoints.foreign import refuse_unknown_parts
from mixgemm.checkpoints.gguf_blocks import BLOCK_TYPES
from mixgemm.checkpoints.gguf_header import Descriptor, Header, read_header
from mixgemm.checkpoints.messages import file_error
from mixgemm.checkpoints.optional import require
from mixgemm.checkpoints.stored import Contents, Layer, MappedFile, StoredTensor, tensor_error

_PLAIN_TYPES = {
    "BF16": ml_dtypes.bfloat16,
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    **{f"I{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)},
}
_PART_NAME = re.compile(r"(.*)-\d{5}-of-(\d{5})(\.gguf)", re.IGNORECASE)


def _tensor(file: MappedFile, data_offset: int, descriptor: Descriptor) -> StoredTensor | Layer:
    gguf = require("gguf", "gguf")
    name, shape, type_id, offset = descriptor
    start = data_offset + offset
    try:
        kind = gguf.GGMLQuantizationType(type_id).name
    except ValueError:
        kind = str(type_id)
    if len(shape) > 4 or 0 in shape:
        raise tensor_error(file.path, name, f"has an impossible shape, {list(shape)!r:.80}")
    if kind in _PLAIN_TYPES:
        return file.tensor(name, _PLAIN_TYPES[kind], shape, start)
    if kind not in BLOCK_TYPES:
        cause = f"has type {kind}, which is not supported"
        raise tensor_error(file.path, name, f"{cause}; mixgemm reads {', '.join(BLOCK_TYPES)}")

    block = BLOCK_TYPES[kind]
    width = gguf.GGML_QUANT_SIZES[type_id][0]
    if len(shape) != 2 or shape[1] % width:
        cause = f"has shape {list(shape)}, but {kind} needs a matrix with rows of whole blocks"
        raise tensor_error(file.path, name, f"{cause} of {width}")
    n, k = shape
    rows = file.tensor(name, np.uint8, (n, k // width * block.block_bytes), start)

    def decode() -> dict[str, Any]:
        return {"bits": widened(block.bits), **block.decode(rows.view())}

    return Layer(kind, (n, k), block.bits, block.group_size, (rows,), decode)


def _parts(path: Path) -> dict[Path, Header]:
    """Every part of a model that was split, given any one of them."""
    header, match = read_header(path), _PART_NAME.fullmatch(path.name)
    count = header.integer("split.count")
    if count is None and match:
        count = int(match[2])
    if count is None or count <= 1:  # Merging the parts sets the count to 0.
        return {path: header}
    if not match or int(match[2]) != count:
        raise file_error(
            path,
            f"this is one part of a model that is split into {count} files, which must keep "
            f"their names, from NAME-00001-of-{count:05}.gguf on",
        )
    parts = {}
    for index in range(count):
        part = path.with_name(f"{match[1]}-{index + 1:05}-of-{match[2]}{match[3]}")
        if not part.is_file():
            raise file_error(part, f"part {index + 1} of the {count} of a split model is missing")
        parts[part] = header if part == path else read_header(part)
        claimed = parts[part].integer("split.no"), parts[part].integer("split.count")
        if claimed not in ((index, count), (None, None)):
            raise file_error(part, f"its header says that it is not part {index + 1} of {count}")
    return parts


def read(path: Path) -> Contents:
    layers: dict[str, Layer] = {}
    tensors: dict[str, StoredTensor] = {}
    parts = _parts(path)
    for part, header in parts.items():
        file = MappedFile(part)
        for descriptor in header.descriptors:
            stored = _tensor(file, header.data_offset, descriptor)
            layer_name = descriptor.name.removesuffix(".weight")
            if descriptor.name in tensors or layer_name in layers:
                raise tensor_error(file.path, descriptor.name, "appears twice")
            if isinstance(stored, Layer):
                layers[layer_name] = stored
            else:
                tensors[descriptor.name] = stored
    first, found = next(iter(parts)), len(layers) + len(tensors)
    if (total := parts[first].integer("split.tensors.count")) not in (None, 0, found):
        raise file_error(first, f"the parts of this split model hold {found} of {total} tensors")
    # GGUF's names are not nested: "cls.output.weight" is no part of the layer "cls".
    refuse_unknown_parts(tensors, layers, lambda name: [name.rpartition(".")[0]])
    first = first.absolute()
    return Contents("gguf", layers, tensors, lambda: read_header(first, with_text=True).metadata)
