"""The two passes of weight quantization."""

import numpy as np

from mixgemm.arrays import Array, HostArray, to_numpy
from mixgemm.weights.code_types import round_to_codes
from mixgemm.weights.plain import consecutive_groups

_SLAB_ELEMENTS = 1 << 18


class CpuEncoder:
    def __init__(self, w: Array, group_size: int) -> None:
        self._w = to_numpy(w)
        self._group_size = group_size
        n, k = self._w.shape
        self._groups = consecutive_groups(k, group_size)
        step = max(1, _SLAB_ELEMENTS // k)
        self._slabs = [slice(first, first + step) for first in range(0, n, step)]

    def ranges(self) -> tuple[HostArray, HostArray]:
        """Each group's least and greatest value, 0 included; not finite if any value is not."""
        starts = np.arange(0, self._w.shape[1], self._group_size)
        lows, highs = np.empty((2, len(self._w), len(starts)), np.float32)
        for rows in self._slabs:
            values = self._values(rows)
            lows[rows] = np.minimum(np.minimum.reduceat(values, starts, axis=1), 0)
            highs[rows] = np.maximum(np.maximum.reduceat(values, starts, axis=1), 0)
        return lows, highs

    def encode(self, scales: HostArray, zeros: HostArray | None, bits: int) -> Array:
        codes: HostArray = np.empty(self._w.shape, np.uint8)
        for rows in self._slabs:
            values = np.rint(self._quotients(rows, scales))
            values += 1 << (bits - 1) if zeros is None else zeros[rows].take(self._groups, axis=1)
            codes[rows] = values.clip(0, (1 << bits) - 1)
        return codes

    def encode_floats(self, steps: HostArray, code_type: str) -> Array:
        """The float codes nearest to each value over its group's float32 step."""
        codes: HostArray = np.empty(self._w.shape, np.uint8)
        for rows in self._slabs:
            codes[rows] = round_to_codes(self._quotients(rows, steps), code_type)
        return codes

    def _quotients(self, rows: slice, scales: HostArray) -> HostArray:
        steps = scales[rows].astype(np.float32)
        steps[steps == 0] = np.inf  # every value of such a group becomes zero
        quotients: HostArray = self._values(rows) / steps.take(self._groups, axis=1)
        return quotients

    def _values(self, rows: slice) -> HostArray:
        with np.errstate(over="ignore"):
            return self._w[rows].astype(np.float32)
