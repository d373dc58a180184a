"""Joins weights along N, exactly, and without leaving their device."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from mixgemm.arrays import Array, Framework, framework_of, view_of
from mixgemm.arrays.copies import constant, join
from mixgemm.weights.plain import GROUP_TABLES, PlainWeight, default_zero
from mixgemm.weights.weight import QuantizedWeight, pack_weight, storage_of, unpack_weight


def concatenate(weights: Iterable[QuantizedWeight]) -> QuantizedWeight:
    """One weight whose rows are those of `weights`, in order, on their device.

    They must share their device, K, bits and groups. Every value is kept exactly: tables of unlike
    types take one that holds both, and a table that only some have is filled in for the others.
    """
    weights = list(weights)
    _check_alike(weights)
    storage = storage_of(weights[0])[0]
    framework, device = framework_of(storage), view_of(storage).device
    parts = [unpack_weight(weight, framework) for weight in weights]
    for position, part in enumerate(parts):
        if part.groups != parts[0].groups or not np.array_equal(
            part.column_groups(), parts[0].column_groups()
        ):
            raise ValueError(
                f"weights[{position}] and weights[0] differ in group_index; to be joined, "
                "weights must put each column in the same group"
            )
    tables = {name: _join_tables(name, parts, framework, device) for name in GROUP_TABLES}
    codes = join([part.codes for part in parts], 0, "uint8", framework)
    return pack_weight(replace(parts[0], codes=codes, **tables), device, framework)


def _check_alike(weights: list[QuantizedWeight]) -> None:
    def traits(weight: QuantizedWeight) -> dict[str, object]:
        k, size = weight.shape[1], weight.group_size
        group_size = size if size and size < k else None
        return {"device": weight.device, "K": k, "bits": weight.bits, "group_size": group_size}

    if not weights:
        raise ValueError("weights is empty; pass at least one QuantizedWeight")
    for position, weight in enumerate(weights):
        if not isinstance(weight, QuantizedWeight):
            kind = type(weight).__name__
            raise TypeError(f"weights[{position}] is a {kind}; pass a QuantizedWeight")
        for name, wanted in traits(weights[0]).items():
            if (found := traits(weight)[name]) != wanted:
                raise ValueError(
                    f"weights[{position}] has {name}={found!r} but weights[0] has "
                    f"{name}={wanted!r}; to be joined, they must be equal"
                )


def _join_tables(name: str, parts: list[PlainWeight], framework: Framework, device: int) -> Array:
    """The joined table, or None if the result needs none."""

    def implied(part: PlainWeight) -> int:
        return {"scales": 1, "zeros": default_zero(part.bits, part.offsets), "offsets": 0}[name]

    types = {view_of(part.tables()[name]).dtype for part in parts if name in part.tables()}
    if not types and len(set(map(implied, parts))) == 1:
        return None
    # Each float type holds every uint8, but only float32 holds another float type.
    floats = types - {"uint8"}
    dtype = "float32" if len(floats) > 1 else next(iter(floats), "uint8")
    tables = [
        part.tables()[name]
        if name in part.tables()
        else constant(implied(part), (part.codes.shape[0], part.groups), dtype, framework, device)
        for part in parts
    ]
    return join(tables, 0, dtype, framework)
