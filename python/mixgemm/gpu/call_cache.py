"""Remembers checked calls by their form, so that a later one needs no checks and no choices.

A form is the weight's, the fingerprints of x, residual, out and bias, and the options. A call with
a known form has a launcher. One that differs only in its number of rows gets one from the plan.
"""

import math
from collections.abc import Callable, Hashable
from typing import Any

from mixgemm.arrays import Array, view_of
from mixgemm.arrays.quantized_activations import QuantizedActivations, storage_of
from mixgemm.dispatch import tuned
from mixgemm.dispatch.call import MAX_ROWS, Call
from mixgemm.gpu.launchers import Launcher, PlannedCall

Form = tuple[Any, ...]

LAUNCHERS: dict[Form, Launcher] = {}
FINGERPRINTS: dict[type, Callable[[Any], Form]] = {}  # by the type of an argument

_plans: dict[Hashable, PlannedCall] = {}  # by a form without its rows
_MAX_ENTRIES = 1 << 14


def remember(form: Form | None, call: Call, planned: PlannedCall, launcher: Launcher) -> None:
    """`form` is None the first time that a type is met; this teaches it for the next call."""
    for array in _plain(call.x), call.bias, call.residual, call.out:
        if array is not None:
            FINGERPRINTS[type(array)] = call.framework.fingerprint
    if form is not None:
        _store(LAUNCHERS, form, launcher)
        if (key := _without_rows(form)) and _has_true_row_strides(call, planned):
            _store(_plans, key, planned)


def launcher_for_other_rows(form: Form) -> Launcher | None:
    planned, leading = _plans.get(_without_rows(form)), form[1][0][:-1]
    if planned is None or not 0 < math.prod(leading) <= MAX_ROWS:
        return None
    launcher = planned.launcher(leading)
    _store(LAUNCHERS, form, launcher)
    return launcher


def forget() -> None:
    LAUNCHERS.clear()
    _plans.clear()


def _store(entries: dict[Any, Any], key: Hashable, value: object) -> None:
    if len(entries) >= _MAX_ENTRIES:
        entries.clear()
    entries[key] = value


def _without_rows(form: Form) -> Hashable:
    """None unless x, residual and out have the same leading dimensions, and evenly spaced rows."""
    leading, arrays = form[1][0][:-1], list[Hashable]()
    for fingerprint in form[1:4]:
        if fingerprint is None:
            arrays.append(None)
            continue
        shape, strides = fingerprint[:2]
        if not leading or shape[:-1] != leading:
            return None
        for axis in range(len(strides) - 2):
            if shape[axis] > 1 and strides[axis] != strides[-2] * math.prod(leading[axis + 1 :]):
                return None
        arrays.append((shape[-1], strides[-2:], fingerprint[2:]))
    return form[0], *arrays, form[4:]


def _has_true_row_strides(call: Call, planned: PlannedCall) -> bool:
    """A single row may have any stride, which the plan ignores but more rows would follow."""
    x, _, residual, out = planned.matrices
    if out is not None and abs(out.strides[0]) < out.shape[1] * out.itemsize:
        return False
    pairs = zip((_plain(call.x), call.residual, call.out), (x, residual, out), strict=True)
    return all(
        rows is None or view_of(array).strides[-2] == rows.strides[0] for array, rows in pairs
    )


def _plain(x: Array | QuantizedActivations) -> Array:
    return storage_of(x)[0] if isinstance(x, QuantizedActivations) else x


def _fingerprint_codes(xq: QuantizedActivations) -> Form:
    """The codes are a matrix, whatever the shape, so their strides go with the rest."""
    codes = storage_of(xq)[0]
    return xq.shape, (), FINGERPRINTS[type(codes)](codes)[1:], xq.dtype, xq.block_size


FINGERPRINTS[QuantizedActivations] = _fingerprint_codes
tuned.on_change(forget)
