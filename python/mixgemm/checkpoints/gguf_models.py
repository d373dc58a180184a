"""GGUF files. Tensors keep the file's own names and row order."""

import re
import warnings
from collections import Counter
from pathlib import Path

from mixgemm.checkpoints import limits
from mixgemm.checkpoints.foreign import refuse_unknown_parts
from mixgemm.checkpoints.gguf_header import Header, read_header
from mixgemm.checkpoints.gguf_tensors import PLAIN_TYPES, read_tensor, type_name
from mixgemm.checkpoints.mapped_file import MappedFile
from mixgemm.checkpoints.messages import file_error
from mixgemm.checkpoints.stored import Contents, Layer, StoredTensor, tensor_error

_PART_NAME = re.compile(r"(.*)-\d{5}-of-(\d{5})(\.gguf)", re.IGNORECASE)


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


def first_part(path: Path) -> Path:
    """The part of a split model that has the metadata. It need not hold any tensor."""
    return next(iter(_parts(path)))


def read(path: Path) -> Contents:
    layers: dict[str, Layer] = {}
    tensors: dict[str, StoredTensor] = {}
    names: set[str] = set()
    decoded: Counter[str] = Counter()
    parts = _parts(path)
    for part, header in parts.items():
        file = MappedFile(part)
        for descriptor in header.descriptors:
            stored = read_tensor(file, header.data_offset, descriptor)
            if descriptor.name in names or (isinstance(stored, dict) and layers.keys() & stored):
                raise tensor_error(file.path, descriptor.name, "appears twice")
            names.add(descriptor.name)
            if isinstance(stored, dict):
                layers |= stored
            else:
                tensors[descriptor.name] = stored
                if (kind := type_name(descriptor.type_id)) not in PLAIN_TYPES:
                    decoded[kind] += 1
            if len(layers) > limits.GGUF_TENSORS:
                raise file_error(part, f"has more layers than the limit, {limits.GGUF_TENSORS:,}")
    first, found = next(iter(parts)), len(names)
    if (total := parts[first].integer("split.tensors.count")) not in (None, 0, found):
        raise file_error(first, f"the parts of this split model hold {found} of {total} tensors")
    # GGUF's names are not nested: "cls.output.weight" is no part of the layer "cls".
    refuse_unknown_parts(tensors, layers, lambda name: [name.rpartition(".")[0]])
    if decoded:
        counts = ", ".join(f"{count} of type {kind}" for kind, count in decoded.items())
        warnings.warn(
            f"{first}: mixgemm has no kernels for some tensors ({counts}), so they are among the "
            "checkpoint's tensors as floats",
            stacklevel=3,
        )
    first = first.absolute()
    return Contents("gguf", layers, tensors, lambda: read_header(first, with_text=True).metadata)
