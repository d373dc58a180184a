"""Remembers checked calls by their form, so that a later one needs no checks and no choices.

A form is the weight's, the fingerprints of the arrays that have a row per token (x first), and then
those of the others and the options. A call with a known form has a launcher. One that differs only
in its number of rows gets one from the plan.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from mixgemm.arrays import Array, View, view_of
from mixgemm.arrays.quantized_activations import QuantizedActivations, storage_of
from mixgemm.dispatch import tuned
from mixgemm.dispatch.call import MAX_ROWS
from mixgemm.gpu.expert_launchers import PlannedExperts
from mixgemm.gpu.launchers import Launcher, PlannedCall

Form = tuple[Any, ...]
Planned = PlannedCall | PlannedExperts
Rows = Sequence[tuple[Array, View | None]]  # arrays and their matrices, with out last

LAUNCHERS: dict[Form, Launcher] = {}
FINGERPRINTS: dict[type, Callable[[Any], Form]] = {}  # by the type of an argument

_plans: dict[Hashable, Planned] = {}  # by a form without its rows
_MAX_ENTRIES = 1 << 14


def remember(
    form: Form | None, planned: Planned, launcher: Launcher, arrays: Sequence[Array], rows: Rows
) -> None:
    """`form` is None the first time that a type is met; `arrays` teach it for the next call."""
    for array in arrays:
        if array is not None:
            FINGERPRINTS[type(array)] = planned.framework.fingerprint
    if form is not None:
        _store(LAUNCHERS, form, launcher)
        if (key := _without_rows(form, len(rows))) and _has_true_row_strides(rows):
            _store(_plans, key, planned)


def launcher_for_other_rows(form: Form, row_arrays: int = 3) -> Launcher | None:
    planned, leading = _plans.get(_without_rows(form, row_arrays)), form[1][0][:-1]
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


def _without_rows(form: Form, row_arrays: int) -> Hashable:
    """None unless those arrays have the same leading dimensions, and evenly spaced rows."""
    leading, arrays = form[1][0][:-1], list[Hashable]()
    for fingerprint in form[1 : 1 + row_arrays]:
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
    return form[0], *arrays, form[1 + row_arrays :]


def _has_true_row_strides(rows: Rows) -> bool:
    """A single row may have any stride, which the plan ignores but more rows would follow."""
    out = rows[-1][1]
    if out is not None and abs(out.strides[0]) < out.shape[1] * out.itemsize:
        return False
    return all(
        matrix is None or view_of(array).strides[-2] == matrix.strides[0] for array, matrix in rows
    )


def _fingerprint_codes(xq: QuantizedActivations) -> Form:
    """The codes are a matrix, whatever the shape, so their strides go with the rest."""
    codes = storage_of(xq)[0]
    return xq.shape, (), FINGERPRINTS[type(codes)](codes)[1:], xq.dtype, xq.block_size


FINGERPRINTS[QuantizedActivations] = _fingerprint_codes
tuned.on_change(forget)
