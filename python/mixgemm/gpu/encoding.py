"""The two passes of weight quantization, with the same results as the CPU backend's."""

from mixgemm.arrays import Array, HostArray, download, framework_of, native, view_of
from mixgemm.arrays.copies import stage
from mixgemm.weights.code_types import FLOAT_CODES
from mixgemm.weights.plain import count_groups


class GpuEncoder:
    def __init__(self, w: Array, group_size: int, device: int) -> None:
        self._framework = framework_of(w)
        self._group_size = group_size
        self._device = device
        self._stream = self._framework.current_stream(device)
        self._staging, views = stage({"w": w}, self._framework, device)
        self._w = views["w"]

    def ranges(self) -> tuple[HostArray, HostArray]:
        n, k = self._w.shape
        shape = (n, count_groups(k, self._group_size))
        arrays = [self._framework.empty(shape, "float32", self._device) for _ in range(2)]
        lows, highs = map(view_of, arrays)
        native().find_weight_ranges(
            self._w, self._group_size, lows, highs, self._device, self._stream
        )
        return download(lows, self._stream), download(highs, self._stream)

    def encode(self, scales: HostArray, zeros: HostArray | None, bits: int) -> Array:
        return self._encode(scales, zeros, bits, "int")

    def encode_floats(self, steps: HostArray, code_type: str) -> Array:
        return self._encode(steps, None, FLOAT_CODES[code_type].bits, code_type)

    def _encode(
        self, scales: HostArray, zeros: HostArray | None, bits: int, code_type: str
    ) -> Array:
        _staging, views = stage({"scales": scales, "zeros": zeros}, self._framework, self._device)
        codes = self._framework.empty(self._w.shape, "uint8", self._device)
        native().encode_weight(
            self._w,
            self._group_size,
            bits,
            code_type,
            views["scales"],
            views.get("zeros"),
            view_of(codes),
            self._device,
            self._stream,
        )
        return codes
