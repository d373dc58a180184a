"""Reading tensors through memory maps."""

import math
import mmap
import os
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from mixgemm.arrays import HostArray
from mixgemm.checkpoints.messages import file_error
from mixgemm.checkpoints.stored import Shape, StoredTensor, check_rank, tensor_error


def _identity(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


class MappedFile:
    """Maps one tensor of a file at a time, so that resident memory follows the tensor in use."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        status = path.stat()
        self.size = status.st_size
        self._identity = _identity(status)

    def tensor(self, name: str, dtype: DTypeLike, shape: Shape, offset: int) -> StoredTensor:
        element = np.dtype(dtype)
        check_rank(self.path, name, shape)
        end = offset + math.prod(shape) * element.itemsize
        if min((offset, *shape)) < 0 or end > self.size:
            cause = f"of shape {list(shape)} ends at byte {end} of {self.size}"
            raise tensor_error(self.path, name, f"{cause}: the file is truncated or corrupt")
        slice_bytes = math.prod(shape[1:]) * element.itemsize
        return StoredTensor(
            self.path,
            name,
            element,
            shape,
            lambda: self._map(offset, end).view(element).reshape(shape),
            lambda index: self.tensor(name, element, shape[1:], offset + index * slice_bytes),
        )

    def _map(self, start: int, end: int) -> HostArray:
        if start == end:
            return np.empty(0, np.uint8)
        lead = start % mmap.ALLOCATIONGRANULARITY
        how: dict[str, int] = {"access": mmap.ACCESS_READ}
        if hasattr(mmap, "MAP_POPULATE"):  # One call maps every page, instead of a fault each.
            how = {"flags": mmap.MAP_SHARED | mmap.MAP_POPULATE, "prot": mmap.PROT_READ}
        with self.path.open("rb") as file:
            if _identity(os.fstat(file.fileno())) != self._identity:
                raise file_error(self.path, "the file has changed since it was opened")
            window = mmap.mmap(file.fileno(), lead + end - start, offset=start - lead, **how)
        return np.frombuffer(window, np.uint8, offset=lead)
