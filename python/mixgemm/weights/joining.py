"""Joins weights along N, exactly, and without leaving their device."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from mixgemm.arrays import Array, Framework, framework_of, view_of
from mixgemm.arrays.copies import constant, join
from mixgemm.weights.plain import TABLES, PlainWeight, default_zero
from mixgemm.weights.weight import QuantizedWeight, pack_weight, storage_of, unpack_weight

EVEN_THEN_ODD = slice(0, None, 2), slice(1, None, 2)  # separates an interleaved gate and up


def concatenate(weights: Iterable[QuantizedWeight]) -> QuantizedWeight:
    """One weight whose rows are those of `weights`, in order, on their device.

    They must share their device, K, codes' type and groups. Every value is kept exactly: tables of
    unlike types take one that holds both, and a table that only some have is filled in for the
    others.
    """
    weights = list(weights)
    if not weights:
        raise ValueError("weights is empty; pass at least one QuantizedWeight")
    for position, weight in enumerate(weights):
        check_alike(weights[0], weight, position)
    storage = storage_of(weights[0])[0]
    framework, device = framework_of(storage), view_of(storage).device
    parts = [unpack_weight(weight, framework) for weight in weights]
    if not all(part.two_level for part in parts):
        parts = [part.with_one_level(framework) for part in parts]
    for position, part in enumerate(parts):
        if part.groups != parts[0].groups or not np.array_equal(
            part.column_groups(), parts[0].column_groups()
        ):
            raise ValueError(
                f"weights[{position}] and weights[0] differ in group_index; to be joined, "
                "weights must put each column in the same group"
            )
    tables = {name: _join_tables(name, parts, framework, device) for name in TABLES}
    codes = join([part.codes for part in parts], 0, "uint8", framework)
    return pack_weight(replace(parts[0], codes=codes, **tables), device, framework)


def join_rows(weight: QuantizedWeight, *rows: slice) -> QuantizedWeight:
    """These slices of a weight's rows, one after another."""
    storage = storage_of(weight)[0]
    framework, device = framework_of(storage), view_of(storage).device
    whole = unpack_weight(weight, framework)
    return concatenate(pack_weight(whole.slice_rows(part), device, framework) for part in rows)


def check_alike(
    first: QuantizedWeight, weight: QuantizedWeight, position: int, same_rows: bool = False
) -> None:
    """Compares `weights[position]` with `weights[0]`."""

    def traits(weight: QuantizedWeight) -> dict[str, object]:
        (n, k), size = weight.shape, weight.group_size
        group_size = size if size and size < k else None
        rows = {"N": n} if same_rows else {}
        return {
            "device": weight.device,
            **rows,
            "K": k,
            "bits": weight.bits,
            "code_type": weight.code_type,
            "group_size": group_size,
        }

    if not isinstance(weight, QuantizedWeight):
        kind = type(weight).__name__
        raise TypeError(f"weights[{position}] is a {kind}; pass a QuantizedWeight")
    for name, wanted in traits(first).items():
        if (found := traits(weight)[name]) != wanted:
            raise ValueError(
                f"weights[{position}] has {name}={found!r} but weights[0] has "
                f"{name}={wanted!r}; to be joined, they must be equal"
            )


def implied_value(name: str, plain: PlainWeight) -> int:
    """What the entries of a table count as, if the weight lacks it."""
    return {"scales": 1, "zeros": default_zero(plain.bits, plain.offsets)}.get(name, 0)


def common_type(types: set[str], implied: set[int]) -> str | None:
    """The type that holds such tables and such implied values; None if no table is needed."""
    if not types and len(implied) == 1:
        return None
    # Each type of zero points holds every uint8, but only float32 holds another float type.
    floats = types - {"uint8"}
    return "float32" if len(floats) > 1 else next(iter(floats), "uint8")


def _join_tables(name: str, parts: list[PlainWeight], framework: Framework, device: int) -> Array:
    """The joined table, or None if the result needs none."""
    types = {view_of(part.tables()[name]).dtype for part in parts if name in part.tables()}
    if (dtype := common_type(types, {implied_value(name, part) for part in parts})) is None:
        return None
    tables = [
        part.tables()[name]
        if name in part.tables()
        else constant(
            implied_value(name, part), (part.codes.shape[0], part.groups), dtype, framework, device
        )
        for part in parts
    ]
    return join(tables, 0, dtype, framework)
