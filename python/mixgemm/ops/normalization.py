"""`adaptive_normalize`: int32 rows to int8, by their largest magnitudes."""

from collections.abc import Iterable
from typing import Any

from mixgemm.arrays import CPU, Array, Framework, HostArray, View, framework_of, native
from mixgemm.arrays.operands import GpuOperation, further_view, host_rows, rows_view
from mixgemm.compiler.machine_code import source_folder
from mixgemm.cpu import integer
from mixgemm.weights.plain import is_integer

_ADDEND_TYPES = ("int8", "int32")
MAX_COLUMNS = 2**30  # leaves the kernels' 32-bit column indices room to step past the end


class Normalization:
    """The checked options for sums of the given shape, on the device of `first`."""

    def __init__(
        self,
        shape: tuple[int, ...],
        first: Array,
        segments: Iterable[int] | None,
        shift: int,
        residual: Array | None,
        bias: Array | None,
        return_scale: bool,
    ) -> None:
        if not 1 <= shape[-1] <= MAX_COLUMNS:
            raise ValueError(f"the sums have shape {shape}; a row needs 1 to 2**30 columns")
        if not (is_integer(shift) and 0 <= shift <= 31):
            raise ValueError(f"shift={shift!r}: use an integer from 0 to 31")
        self.shape = shape
        self.widths = _check_segments(segments, shape[-1])
        self._shift = int(shift)
        self._addends = (residual, bias)
        self._addend_views = (
            _check_addend(residual, "residual", shape, first),
            _check_addend(bias, "bias", shape[-1:], first),
        )
        self._scales_shape = (*shape[:-1], len(self.widths)) if return_scale else None

    def on_cpu(self, sums: HostArray, framework: Framework) -> Any:
        addends = [host_rows(array) for array in self._addends if array is not None]
        codes, scales = integer.normalize(sums, self.widths, self._shift, addends)
        result = framework.wrap(codes.reshape(self.shape))
        if self._scales_shape is None:
            return result
        return result, framework.wrap(scales.reshape(self._scales_shape))

    def on_gpu(self, call: GpuOperation, a: View, b: View | None = None) -> Any:
        """Normalizes the matrix `a`, or in one kernel its product with `b`."""
        codes, codes_view = call.result(self.shape, "int8")
        result, scales_pointer = codes, 0
        if self._scales_shape is not None:
            scales, scales_view = call.result(self._scales_shape, "float32")
            result, scales_pointer = (codes, scales), scales_view.pointer
        if a.rows:
            addends = [None if view is None else call.matrix(view) for view in self._addend_views]
            outputs = codes_view.pointer, scales_pointer
            native().normalize(a, b, self.widths, self._shift, *addends, *outputs, call.stream)
        return result


def adaptive_normalize(
    acc: Array,
    *,
    segments: Iterable[int] | None = None,
    shift: int = 0,
    residual: Array | None = None,
    bias: Array | None = None,
    return_scale: bool = False,
) -> Any:
    """Scales each row of int32 `acc` [..., N] to int8, so that its largest magnitude becomes 127.

    First the row becomes (acc >> shift) + residual + bias, saturated to int32; `residual` [..., N]
    and `bias` [N] are int8 or int32. `segments` are widths that sum to N, each scaled by itself.
    With `return_scale` the result is (codes, scales), where float32 scales [..., segments] multiply
    the codes to give the values.
    """
    view = rows_view(acc, "acc", ("int32",))
    normalization = Normalization(view.shape, acc, segments, shift, residual, bias, return_scale)
    if view.device == CPU:
        return normalization.on_cpu(host_rows(acc), framework_of(acc))
    call = GpuOperation.beside(acc, view)
    return normalization.on_gpu(call, call.matrix(view))


def get_include() -> str:
    """The folder to give a compiler, so that it finds <mixgemm/normalize.cuh>."""
    return str(source_folder() / "include")


def _check_segments(segments: Iterable[int] | None, n: int) -> list[int]:
    if segments is None:
        return [n]
    widths = list(segments) if isinstance(segments, Iterable) else []
    if not all(is_integer(width) and width > 0 for width in widths) or sum(map(int, widths)) != n:
        raise ValueError(f"segments={segments!r}: list positive widths that sum to {n}")
    return [int(width) for width in widths]


def _check_addend(
    array: Array | None, name: str, shape: tuple[int, ...], first: Array
) -> View | None:
    if array is None:
        return None
    view = further_view(array, name, _ADDEND_TYPES, first)
    if view.shape != shape:
        raise ValueError(f"{name} has shape {view.shape}; it needs {shape}")
    return view
