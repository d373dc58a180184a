"""A planned call on experts, bound to the framework of its arrays."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from mixgemm.arrays import Array, View
from mixgemm.arrays.view import dense_strides
from mixgemm.dispatch.call import Operation
from mixgemm.gpu.launchers import Launcher, always, near, span


class Operand(NamedTuple):
    """An array that a call reads, as a matrix."""

    view: View | None
    per_token: bool  # or else the same for any number of tokens


class PlannedExperts:
    """`plan` gives the native call for a number of tokens. `operands` are as its launch takes them:
    the stacks first and the residual last."""

    def __init__(
        self,
        call: Operation,
        plan: Callable[[int], Any],
        operands: Sequence[Operand],
        out: View | None,
    ) -> None:
        framework, device = call.framework, call.device
        self.plan, self.operands, self.out = plan, operands, out
        self.framework, self.device, self.columns = framework, device, call.shape[-1]
        self.allocate = framework.allocator(call.dtype, device)
        self.allocate_scratch = framework.scratch_allocator(device)
        self.current_stream = framework.stream_reader(device)

    def launcher(self, leading: tuple[int, ...]) -> Launcher:
        """For x of these leading dimensions."""
        return _SizedCall(self, leading).launch


class _SizedCall:
    __slots__ = ("_is_clear", "_plan", "_planned", "_scratch_bytes", "_shape", "_strides")

    def __init__(self, planned: PlannedExperts, leading: tuple[int, ...]) -> None:
        m = math.prod(leading)
        self._planned, self._plan = planned, planned.plan(m)
        self._scratch_bytes = max(self._plan.scratch_bytes, 1)
        self._shape = (*leading, planned.columns)
        self._strides = dense_strides(self._shape, 1)
        self._is_clear = _alias_test(planned.operands, planned.out, m)

    def launch(
        self,
        stacks: tuple[int, ...],
        arrays: tuple[Array, ...],
        out: Array,
        stream: object,
        checked: bool = False,
    ) -> Array | None:
        planned = self._planned
        if stream is not None:
            with planned.framework.on_stream(planned.device, stream):
                return self.launch(stacks, arrays, out, None, checked)
        pointer = planned.framework.pointer
        addresses = [*stacks, *[0 if array is None else pointer(array) for array in arrays]]
        if out is None:
            out = planned.allocate(self._shape, self._strides)
        elif checked or self._is_clear(pointer(out), addresses):
            planned.framework.mark_written(out)
        else:
            return None
        scratch = planned.allocate_scratch((self._scratch_bytes,), (1,))
        stream = planned.current_stream()
        return (
            out if self._plan.launch(*addresses, pointer(out), pointer(scratch), stream) else None
        )


def _alias_test(operands: Sequence[Operand], out: View | None, m: int) -> Callable[..., bool]:
    """Tells from the addresses alone that out is apart from the inputs, or is the residual."""
    if out is None:
        return always
    out_span, residual = span(out, m), operands[-1].view
    distances = [
        range(0) if view is None else near(span(view, m if per_token else view.shape[0]), out_span)
        for view, per_token in operands
    ]
    alike = residual is not None and residual[1:] == out[1:]

    def is_clear(out_at: int, addresses: list[int]) -> bool:
        others = addresses[:-1] if alike and out_at == addresses[-1] else addresses
        return not any(out_at - at in meet for at, meet in zip(others, distances, strict=False))

    return is_clear
