"""The weight in a packed buffer. Checking one takes microseconds, so it is done only once."""

from typing import Any, TypeVar

from torch import Tensor

from mixgemm.weights.experts import QuantizedExperts
from mixgemm.weights.layout import parse_layout
from mixgemm.weights.weight import QuantizedWeight

_Weight = TypeVar("_Weight", QuantizedWeight, QuantizedExperts)

# A checked weight's fields without its buffer, so that no entry keeps memory alive.
_checked: dict[object, dict[str, Any]] = {}
_MAX_ENTRIES = 1 << 14


def weight_in(kind: type[_Weight], buffer: Tensor, layout: str) -> _Weight:
    """The same as `kind(buffer, parse_layout(layout))`."""
    try:
        key = (
            kind,
            layout,
            buffer.data_ptr(),
            buffer.get_device(),
            buffer.dtype,
            buffer.shape,
            buffer.stride(),
            buffer.untyped_storage().nbytes() - buffer.storage_offset(),
        )
    except (AttributeError, RuntimeError):  # The constructor says what is wrong with it.
        return kind(buffer, parse_layout(layout))
    if (fields := _checked.get(key)) is None:
        if len(_checked) >= _MAX_ENTRIES:
            _checked.clear()
        fields = _checked[key] = vars(kind(buffer, parse_layout(layout))) | {"_storage": None}
    weight = object.__new__(kind)
    weight.__dict__ = fields | {"_storage": buffer}
    return weight
