"""A planned product, bound to the framework of its arrays, so that a launch takes microseconds."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from mixgemm.arrays import Array, Framework, View
from mixgemm.arrays.quantized_activations import QuantizedActivations, storage_of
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


class PlannedCall(NamedTuple):
    """A checked call whose arrays the kernels can address."""

    plan: Any  # the native Linear
    gemms: Gemms
    framework: Framework
    matrices: Matrices
    weight_bytes: int
    columns: int  # of the result
    dtype: str  # of the result

    def launcher(self, leading: tuple[int, ...]) -> Launcher:
        """For x of these leading dimensions."""
        m, framework, device = math.prod(leading), self.framework, self.matrices.x.device
        plan = self.plan.resized(m, *self.gemms.for_rows(m))
        launch_plan, pointer, mark_written = plan.launch, framework.pointer, framework.mark_written
        allocate = framework.allocator((*leading, self.columns), self.dtype, device)
        scratch_bytes = plan.scratch_bytes
        allocate_scratch = scratch_bytes and framework.scratch_allocator(scratch_bytes, device)
        current_stream = framework.stream_reader(device)
        is_clear = _alias_test(self.matrices, m, self.weight_bytes)

        def launch(
            x: Array,
            weight: int,
            bias: Array,
            residual: Array,
            out: Array,
            stream: object,
            checked: bool = False,
            x_scales: int = 0,
        ) -> Array | None:
            if stream is not None:
                with framework.on_stream(device, stream):
                    return launch(x, weight, bias, residual, out, None, checked, x_scales)
            x_at = pointer(x)
            bias_at = 0 if bias is None else pointer(bias)
            residual_at = 0 if residual is None else pointer(residual)
            if out is None:
                out = allocate()
                out_at = pointer(out)
            else:
                out_at = pointer(out)
                if not (checked or is_clear(out_at, x_at, weight, bias_at, residual_at)):
                    return None
                mark_written(out)
            scratch = allocate_scratch() if allocate_scratch else None
            scratch_at = 0 if scratch is None else pointer(scratch)
            launched = launch_plan(
                weight, x_at, x_scales, bias_at, residual_at, out_at, scratch_at, current_stream()
            )
            return out if launched else None

        return launch if self.matrices.x.itemsize > 1 else _taking_codes(launch, pointer)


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
        return lambda *addresses: True
    out_start, out_end = _span(out, m)

    def near(start: int, end: int) -> range:
        """The distances from an array's address to out's at which their spans meet."""
        return range(start - out_end + 1, end - out_start)

    near_x, near_weight = near(*_span(x, m)), near(0, weight_bytes)
    near_bias = range(0) if bias is None else near(*_span(bias, 1))
    near_residual = range(0) if residual is None else near(*_span(residual, m))
    alike = residual is not None and residual[1:] == out[1:]
    return lambda out, x, weight, bias, residual: (
        not (
            out - x in near_x
            or out - weight in near_weight
            or out - bias in near_bias
            or (out - residual in near_residual and not (alike and out == residual))
        )
    )


def _span(matrix: View, rows: int) -> tuple[int, int]:
    """The first byte of so many rows and the one past the last, counted from their address."""
    down, across = (rows - 1) * matrix.strides[0], (matrix.shape[1] - 1) * matrix.strides[1]
    return min(down, 0) + min(across, 0), max(down, 0) + max(across, 0) + matrix.itemsize
