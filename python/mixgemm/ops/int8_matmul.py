"""`int8_matmul`: the exact product of two int8 matrices."""

from collections.abc import Iterable
from typing import Any

from mixgemm.arrays import CPU, Array, View, framework_of, native
from mixgemm.arrays.operands import GpuOperation, further_view, host_rows, round_up, rows_view
from mixgemm.cpu import integer
from mixgemm.ops.normalization import MAX_COLUMNS, Normalization

MAX_DEPTH = 2**17 - 1  # 128 * 128 * K must fit int32
WIDEST_FUSED_SEGMENT = 1024  # beyond it, too few blocks would each do too much
_VECTOR_BYTES = 16


def int8_matmul(
    a: Array,
    b: Array,
    *,
    normalize: bool = False,
    segments: Iterable[int] | None = None,
    shift: int = 0,
    residual: Array | None = None,
    bias: Array | None = None,
    return_scale: bool = False,
) -> Any:
    """int8 `a` [..., K] times the transpose of int8 `b` [N, K], as exact int32 [..., N].

    With `normalize`, returns `adaptive_normalize` of that product under the remaining options. On a
    GPU, segments up to 1,024 wide then take one kernel, and no int32 reaches memory.
    """
    left = rows_view(a, "a", ("int8",))
    right = further_view(b, "b", ("int8",), a)
    shape = _product_shape(left, right)
    normalization = None
    if normalize:
        normalization = Normalization(shape, a, segments, shift, residual, bias, return_scale)
    elif shift or return_scale or any(given is not None for given in (segments, residual, bias)):
        raise ValueError("segments, shift, residual, bias and return_scale need normalize=True")

    if left.device == CPU:
        sums, framework = integer.multiply(host_rows(a), host_rows(b)), framework_of(a)
        if normalization is None:
            return framework.wrap(sums.reshape(shape))
        return normalization.on_cpu(sums, framework)

    call = GpuOperation.beside(a, left)
    left, right = _in_vectors(call, left), _in_vectors(call, right)
    if normalization is None:
        result, to = call.result(shape, "int32")
        _multiply(call, left, right, to)
        return result
    if max(normalization.widths) <= WIDEST_FUSED_SEGMENT:
        return normalization.on_gpu(call, left, right)
    to = call.temporary((left.rows, right.rows), "int32")
    _multiply(call, left, right, to)
    return normalization.on_gpu(call, to)


def _product_shape(a: View, b: View) -> tuple[int, ...]:
    k = a.shape[-1]
    if b.shape[1:] != (k,) or b.rows > MAX_COLUMNS:
        raise ValueError(
            f"b has shape {b.shape}; a of shape {a.shape} needs [N, {k}], with N up to 2**30"
        )
    if k > MAX_DEPTH:
        raise ValueError(
            f"a and b have K = {k}, which could overflow int32; the limit is {MAX_DEPTH}"
        )
    return (*a.shape[:-1], b.rows)


def _in_vectors(call: GpuOperation, view: View) -> View:
    """A matrix whose rows are whole, aligned vectors: the view itself, or a zero-padded copy."""
    matrix = call.matrix(view)
    (rows, k), (row_stride, column_stride) = matrix.shape, matrix.strides
    is_aligned = (matrix.pointer | row_stride | k) % _VECTOR_BYTES == 0
    if 0 in matrix.shape or (is_aligned and column_stride == 1):
        return matrix
    padded = call.temporary((rows, round_up(k, _VECTOR_BYTES)), "int8")
    native().gather_codes(matrix, padded.pointer, padded.shape[1], call.stream)
    return padded


def _multiply(call: GpuOperation, a: View, b: View, sums: View) -> None:
    if 0 not in sums.shape:
        native().int8_matmul(a, b, sums.pointer, call.stream)
