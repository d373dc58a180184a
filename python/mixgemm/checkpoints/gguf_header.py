"""The header of a GGUF file: its metadata and the descriptors of its tensors.

The gguf package's reader trusts every count, and builds NumPy arrays for each item of an array.
This one checks counts against limits, and steps over arrays until their values are asked for.
"""

import mmap
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from mixgemm.checkpoints import limits
from mixgemm.checkpoints.messages import file_error

# The format of each scalar value type in `struct`'s notation, by the type's number.
_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_LENGTH = struct.Struct("<Q")
_DEFAULT_ALIGNMENT = 32


class Descriptor(NamedTuple):
    name: str
    shape: tuple[int, ...]  # In NumPy's order, which is the reverse of the file's.
    type_id: int
    offset: int  # From the start of the data section.


@dataclass(frozen=True)
class Header:
    metadata: dict[str, Any]
    descriptors: list[Descriptor]
    data_offset: int

    def integer(self, key: str) -> int | None:
        value = self.metadata.get(key)
        return value if type(value) is int else None


def read_header(path: Path, *, with_text: bool = False) -> Header:
    """Without `with_text`, the metadata has None for each string and array."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _Parser(data, with_text).header()
    except ValueError as error:
        raise file_error(path, f"truncated, corrupt or unsupported GGUF file: {error}") from error


class _Parser:
    def __init__(self, data: mmap.mmap, with_text: bool) -> None:
        self._data, self._with_text = data, with_text
        self._position = self._entries = self._items = 0
        self._end = min(len(data), limits.HEADER_BYTES)

    def header(self) -> Header:
        magic, version, tensors, entries = self._unpack("4sIQQ")
        if magic != b"GGUF":
            raise ValueError("it does not start with GGUF")
        if version and version & 0xFFFF == 0:
            raise ValueError("it is big-endian")
        if version not in (2, 3):
            raise ValueError(f"it has version {version}; mixgemm reads 2 and 3")
        _check_count(tensors, "tensors", limits.GGUF_TENSORS)
        self._count_entries(entries)
        metadata = {}
        for _ in range(entries):
            if (key := self._string().decode()) in metadata:
                raise ValueError(f"the key {key!r} appears twice")
            metadata[key] = self._values(self._unpack("I")[0], 1, depth=0)[0]
        descriptors = [self._descriptor() for _ in range(tensors)]
        alignment = metadata.get("general.alignment", _DEFAULT_ALIGNMENT)
        if type(alignment) is not int or alignment <= 0 or alignment.bit_count() != 1:
            raise ValueError("general.alignment is not a power of two")
        return Header(metadata, descriptors, self._position + -self._position % alignment)

    def _descriptor(self) -> Descriptor:
        name, (rank,) = self._string().decode(), self._unpack("I")
        _check_count(rank, f"dimensions for tensor {name!r}", limits.DIMENSIONS)
        *dimensions, type_id, offset = self._unpack(f"{rank}QIQ")
        return Descriptor(name, tuple(dimensions[::-1]), type_id, offset)

    def _values(self, kind: int, count: int, depth: int) -> list[Any]:
        """The next `count` values. Those that are not wanted are stepped over."""
        if kind in _SCALARS and (depth == 0 or self._with_text):
            return list(self._unpack(f"{count}{_SCALARS[kind]}"))
        if kind in _SCALARS:
            self._advance(count * struct.calcsize(f"<{_SCALARS[kind]}"))
        elif kind == _STRING and self._with_text:
            # Some byte-level vocabularies hold tokens that are not UTF-8.
            return [self._string().decode(errors="surrogateescape") for _ in range(count)]
        elif kind == _STRING:
            self._skip_strings(count)
        elif kind == _ARRAY:
            self._count_entries(count if depth else 0)
            arrays = [self._array(depth + 1) for _ in range(count)]
            return arrays if self._with_text else [None]
        else:
            raise ValueError(f"a value has unknown type {kind}")
        return [None]

    def _array(self, depth: int) -> list[Any]:
        kind, count = self._unpack("IQ")
        self._items += count
        _check_count(depth, "levels of nested arrays", limits.NESTING)
        _check_count(count, "items in one array", limits.GGUF_ARRAY_ITEMS)
        _check_count(self._items, "items in all its arrays", limits.GGUF_TOTAL_ITEMS)
        return self._values(kind, count, depth)

    def _count_entries(self, count: int) -> None:
        self._entries += count
        _check_count(self._entries, "metadata entries", limits.GGUF_ENTRIES)

    def _skip_strings(self, count: int) -> None:
        """Vocabularies make this the reader's hot loop, so it calls no method."""
        data, position, last = self._data, self._position, self._end - _LENGTH.size
        for _ in range(count):
            if position > last:
                raise self._overrun()
            position += _LENGTH.size + _LENGTH.unpack_from(data, position)[0]
        self._advance(position - self._position)

    def _string(self) -> bytes:
        start = self._advance(self._unpack("Q")[0])
        return self._data[start : self._position]

    def _unpack(self, layout: str) -> tuple[Any, ...]:
        start = self._advance(struct.calcsize(f"<{layout}"))
        return struct.unpack_from(f"<{layout}", self._data, start)

    def _advance(self, size: int) -> int:
        """Steps over `size` bytes, and returns where they start."""
        self._position += size
        if self._position > self._end:
            raise self._overrun()
        return self._position - size

    def _overrun(self) -> ValueError:
        bound = "the limit of" if self._end < len(self._data) else "the file's"
        return ValueError(f"the header runs past {bound} {self._end:,} bytes")


def _check_count(count: int, what: str, limit: int) -> None:
    if count > limit:
        raise ValueError(f"the header claims {count:,} {what}, and the limit is {limit:,}")
