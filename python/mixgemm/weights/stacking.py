"""Copies weights into one allocation, in a layout that holds each of them exactly."""

from mixgemm.arrays import CPU, Array, framework_of, native, to_numpy, view_of
from mixgemm.weights.common_format import CommonFormat
from mixgemm.weights.joining import check_alike
from mixgemm.weights.layout import WeightLayout
from mixgemm.weights.regrouping import round_up
from mixgemm.weights.weight import QuantizedWeight, storage_of

_ALIGNMENT = 128  # of each expert, in bytes


def expert_stride(layout: WeightLayout) -> int:
    """The bytes from one expert to the next."""
    return round_up(layout.nbytes, _ALIGNMENT)


def expert_in(storage: Array, layout: WeightLayout, index: int) -> QuantizedWeight:
    start = index * expert_stride(layout)
    return QuantizedWeight(storage[start : start + layout.nbytes], layout)


class Stacker:
    """Fills a stack one expert at a time, on the device and in the framework of the first."""

    def __init__(self, first: QuantizedWeight, count: int) -> None:
        check_alike(first, first, 0)
        storage, layout = storage_of(first)
        self._framework, self._device = framework_of(storage), view_of(storage).device
        self._count = count
        self._format = CommonFormat(self._framework, self._device)
        self._start(layout)
        self._write(first)

    def append(self, weight: QuantizedWeight) -> None:
        first = expert_in(self.storage, self.layout, 0)
        check_alike(first, weight, self.filled, same_rows=True)
        if storage_of(weight)[1] != self.layout and self._format.is_empty:
            self._format.repack(first)
        self._add(weight)

    def _add(self, weight: QuantizedWeight) -> None:
        while storage_of(weight)[1] != self.layout:
            weight = self._format.repack(weight)
            if (layout := storage_of(weight)[1]) != self.layout:
                # The earlier experts move to the wider layout, and may widen it further.
                earlier = [expert_in(self.storage, self.layout, e) for e in range(self.filled)]
                self._start(layout)
                for expert in earlier:
                    self._add(expert)
        self._write(weight)

    def _start(self, layout: WeightLayout) -> None:
        size = self._count * expert_stride(layout)
        self.storage = self._framework.empty((size,), "uint8", self._device)
        self.layout, self.filled = layout, 0

    def _write(self, weight: QuantizedWeight) -> None:
        source = storage_of(weight)[0]
        target = storage_of(expert_in(self.storage, self.layout, self.filled))[0]
        if self._device == CPU:
            to_numpy(target)[...] = to_numpy(source)
        else:
            stream = self._framework.current_stream(self._device)
            addresses = view_of(target).pointer, view_of(source).pointer
            native().copy_bytes(*addresses, weight.nbytes, self._device, stream)
        self.filled += 1
