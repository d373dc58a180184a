"""A planned product, bound to the framework of its arrays, so that a launch takes microseconds."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from mixgemm.arrays import Array, View
from mixgemm.arrays.quantized_activations import QuantizedActivations, storage_of
from mixgemm.arrays.view import dense_strides
from mixgemm.dispatch.call import Call
from mixgemm.gpu.gemms import Gemms

# Takes x, the weight's address, bias, residual, out and stream. Gives the result, or None without
# launching if the plan is stale, or out lies so near an input that the full checks must decide.
Launcher = Callable[..., Array | None]


class Matrices(NamedTuple):
    """A call's arrays as rows. Their number and their addresses may change from call to call."""

    x: View
    bias: View | None
    residual: View | None
    out: View | None


class PlannedCall:
    """A checked call whose arrays the kernels can address, and all that its launches share."""

    def __init__(self, call: Call, plan: Any, gemms: Gemms, matrices: Matrices) -> None:
        framework, device = call.framework, call.device
        self.plan, self.gemms, self.matrices, self.framework = plan, gemms, matrices, framework
        self.weight_bytes, self.columns = call.weight.nbytes, call.shape[-1]
        self.takes_codes = isinstance(call.x, QuantizedActivations)
        self.pointer = framework.pointer
        self.allocate = framework.allocator(call.dtype, device)
        self.allocate_scratch = framework.scratch_allocator(device)
        self.current_stream = framework.stream_reader(device)

    def launcher(self, leading: tuple[int, ...]) -> Launcher:
        """For x of these leading dimensions."""
        launch = _SizedCall(self, leading).launch
        return _taking_codes(launch, self.pointer) if self.takes_codes else launch


class _SizedCall:
    """A server makes thousands of these, so each is one small object for the GC to visit."""

    __slots__ = ("_is_clear", "_plan", "_planned", "_scratch_bytes", "_shape", "_strides")

    def __init__(self, planned: PlannedCall, leading: tuple[int, ...]) -> None:
        m = math.prod(leading)
        self._planned = planned
        self._plan = planned.plan.resized(m, *planned.gemms.for_rows(m))
        self._scratch_bytes = self._plan.scratch_bytes
        self._shape = (*leading, planned.columns)
        self._strides = dense_strides(self._shape, 1)
        self._is_clear = _alias_test(planned.matrices, m, planned.weight_bytes)

    def launch(
        self,
        x: Array,
        weight: int,
        bias: Array,
        residual: Array,
        out: Array,
        stream: object,
        checked: bool = False,
        x_scales: int = 0,
    ) -> Array | None:
        planned = self._planned
        if stream is not None:
            with planned.framework.on_stream(planned.matrices.x.device, stream):
                return self.launch(x, weight, bias, residual, out, None, checked, x_scales)
        pointer = planned.pointer
        x_at = pointer(x)
        bias_at = 0 if bias is None else pointer(bias)
        residual_at = 0 if residual is None else pointer(residual)
        if out is None:
            out = planned.allocate(self._shape, self._strides)
            out_at = pointer(out)
        else:
            out_at = pointer(out)
            if not (checked or self._is_clear(out_at, x_at, weight, bias_at, residual_at)):
                return None
            planned.framework.mark_written(out)
        scratch_at = 0
        if self._scratch_bytes:
            scratch = planned.allocate_scratch((self._scratch_bytes,), (1,))
            scratch_at = pointer(scratch)
        launched = self._plan.launch(
            weight,
            x_at,
            x_scales,
            bias_at,
            residual_at,
            out_at,
            scratch_at,
            planned.current_stream(),
        )
        return out if launched else None


def _taking_codes(launch: Launcher, pointer: Callable[[Array], int]) -> Launcher:
    def launch_codes(xq: QuantizedActivations, *others: Any, **options: Any) -> Array | None:
        codes, scales = storage_of(xq)
        options["x_scales"] = pointer(scales)
        return launch(codes, *others, **options)

    return launch_codes


def _alias_test(matrices: Matrices, m: int, weight_bytes: int) -> Callable[..., bool]:
    """Tells from their addresses alone that out is apart from the inputs, or is the residual."""
    x, bias, residual, out = matrices
    if out is None:
        return always
    out_span = span(out, m)
    near_x, near_weight = near(span(x, m), out_span), near((0, weight_bytes), out_span)
    near_bias = range(0) if bias is None else near(span(bias, 1), out_span)
    near_residual = range(0) if residual is None else near(span(residual, m), out_span)
    alike = residual is not None and residual[1:] == out[1:]
    return lambda out, x, weight, bias, residual: (
        not (
            out - x in near_x
            or out - weight in near_weight
            or out - bias in near_bias
            or (out - residual in near_residual and not (alike and out == residual))
        )
    )


def always(*addresses: object) -> bool:
    return True


def near(array: tuple[int, int], out: tuple[int, int]) -> range:
    """The distances from an array's address to out's at which their spans meet."""
    return range(array[0] - out[1] + 1, array[1] - out[0])


def span(matrix: View, rows: int) -> tuple[int, int]:
    """The first byte of so many rows and the one past the last, counted from their address."""
    down, across = (rows - 1) * matrix.strides[0], (matrix.shape[1] - 1) * matrix.strides[1]
    return min(down, 0) + min(across, 0), max(down, 0) + max(across, 0) + matrix.itemsize
