"""The orders in which checkpoints pack codes, and their unpacking.

A bit stream holds field i at bit i * bits of little-endian words, low bits first.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from mixgemm.arrays import CPU, Array, HostArray, View, framework_of, native, to_numpy, view_of
from mixgemm.arrays.copies import as_matrix
from mixgemm.checkpoints.stored import ceil_div
from mixgemm.weights.bit_streams import unpack_rows

_AWQ_NIBBLE_OF_COLUMN = [0, 4, 1, 5, 2, 6, 3, 7]


def unpack_awq(words: HostArray) -> HostArray:
    """Fields [N, rows] from words [rows, N / 8], which hold columns 0, 2, 4, 6, 1, 3, 5, 7."""
    columns = np.ascontiguousarray(words.T)  # Whole words are the cheapest thing to transpose.
    fields = np.empty((len(columns), 8, len(words)), np.uint8)
    for column, nibble in enumerate(_AWQ_NIBBLE_OF_COLUMN):
        fields[:, column] = columns >> (4 * nibble)
    fields &= 15
    return fields.reshape(-1, len(words))


@dataclass(frozen=True)
class PackedCodes:
    """Codes [N, K] as a file holds them, so that they can travel to a GPU before they widen.

    rows:     [N, any], a bit stream along each row
    columns:  [words, N] of 32 bits, a bit stream down each column
    awq:      [K, N / 8] of 32 bits, eight columns interleaved in each word
    """

    data: Array
    order: Literal["rows", "columns", "awq"]
    bits: int
    shape: tuple[int, int]
    bias: int = 0  # Added to each field modulo 256, which makes signed codes unsigned.

    def unpack(self, device: int | None = None) -> Array:
        """uint8 [N, K] in the data's framework, on `device` or else where the data lie."""
        framework, view = framework_of(self.data), view_of(self.data, "the packed codes")
        self._check(view)
        device = view.device if device is None else device
        if device == CPU:
            return framework.wrap(self._unpack_on_host(to_numpy(self.data)))
        data = self.data
        if view.device != device:
            data = framework.from_numpy(to_numpy(data), device)
        data, words = as_matrix(data, view.dtype)
        codes = framework.empty(self.shape, "uint8", device)
        stream = framework.current_stream(device)
        native().unpack_checkpoint_codes(
            words, view_of(codes), self.order, self.bits, self.bias, stream
        )
        return codes

    def _check(self, data: View) -> None:
        """The kernel trusts the shape, so data that are too small must not reach it."""
        n, k = self.shape
        rows, row_bytes = {
            "rows": (n, ceil_div(k * self.bits, 8)),
            "columns": (ceil_div(k * self.bits, 32), 4 * n),
            "awq": (k, ceil_div(n, 8) * 4),
        }[self.order]
        fits = len(data.shape) == 2 and data.shape[0] == rows
        if fits and self.order == "rows":  # Only these rows may end in padding.
            fits = data.shape[1] * data.itemsize >= row_bytes
        elif fits:
            fits = data.itemsize == 4 and data.shape[1] * 4 == row_bytes
        if not fits:
            raise ValueError(
                f"{data.dtype} words of shape {data.shape} do not hold {self.bits}-bit codes of "
                f"shape {self.shape} in the order {self.order!r}"
            )

    def _unpack_on_host(self, data: HostArray) -> HostArray:
        if self.order == "awq":
            codes = unpack_awq(data)[: self.shape[0]]
        else:
            codes = unpack_rows(data if self.order == "rows" else data.T, self.bits, self.shape[1])
        if self.bias:
            codes += np.uint8(self.bias)
        return np.ascontiguousarray(codes)
