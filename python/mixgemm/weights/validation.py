"""The rules of `from_codes`."""

import numbers
from dataclasses import replace
from typing import Any

import numpy as np

from mixgemm.arrays import (
    CPU,
    FLOAT8_TYPES,
    FLOAT_TYPES,
    Array,
    DeviceArray,
    HostArray,
    framework_of,
    to_numpy,
    view_of,
)
from mixgemm.arrays.adoption import adopt
from mixgemm.weights.code_types import E4M3_NAN, check_code_type
from mixgemm.weights.plain import (
    GROUP_TABLES,
    INTEGER_TYPES,
    SCALE_TYPES,
    SUPER_TABLES,
    PlainWeight,
    check_format,
    check_matrix,
    count_groups,
    unless_consecutive,
)
from mixgemm.weights.two_level import SUPER_BLOCK, TWO_LEVEL, TwoLevel

_STORED_TYPES = ("uint8", *FLOAT8_TYPES, *SCALE_TYPES)
_TABLE_TYPES = {
    "scales": SCALE_TYPES + FLOAT8_TYPES,
    "zeros": INTEGER_TYPES + FLOAT_TYPES,
    "offsets": SCALE_TYPES,
}


def check_plain_weight(given: PlainWeight, device: int) -> PlainWeight:
    """Checks types and shapes. Values are checked by the backend, as it reads them anyway."""
    bits, group_size = check_format(given.bits, given.group_size)
    check_code_type(given.code_type, bits)
    n, k = check_matrix(given.codes, "codes", ("uint8",))
    plain = replace(given, bits=bits, group_size=group_size, global_scale=_global_scale(given, n))
    if plain.code_type != "int":
        _refuse(plain, ("zeros", "offsets", *SUPER_TABLES), f"code_type={plain.code_type!r}")
    read_tables = _two_level_tables if plain.tables(SUPER_TABLES) else _group_tables
    plain = replace(plain, **read_tables(plain, device))

    # An index may name more groups than K / group_size: a shard of an act-order weight does.
    indexed = plain.group_index is not None and group_size is not None
    groups = plain.groups if indexed else count_groups(k, group_size)
    for name, table in plain.tables(GROUP_TABLES + SUPER_TABLES).items():
        wanted = n, groups if name in GROUP_TABLES else count_groups(k, SUPER_BLOCK)
        if table.shape != wanted:
            raise ValueError(
                f"{name} has shape {table.shape}; codes of shape {(n, k)} with "
                f"group_size={group_size} need {wanted}"
            )
    if plain.group_index is None:
        return plain
    index = _check_group_index(plain.group_index, k, groups)
    if not plain.tables(GROUP_TABLES):  # bare codes are the same in any group
        return replace(plain, group_index=None)
    return replace(plain, group_index=unless_consecutive(index, groups, group_size))


def reject_values(plain: PlainWeight) -> None:
    """Raises for the first code or table entry that the format does not allow."""
    if plain.bits < 8 and (largest := int(to_numpy(plain.codes).max())) >> plain.bits:
        limit = (1 << plain.bits) - 1
        raise ValueError(f"codes holds {largest}; with bits={plain.bits} they are 0 to {limit}")
    if plain.code_type == "e4m3" and (to_numpy(plain.codes) & 0x7F).max() == E4M3_NAN:
        raise ValueError("codes holds 127 or 255, E4M3's NaN; every value must be finite")
    for name, table in plain.tables().items():
        if not (finite := np.isfinite(values := to_numpy(table))).all():
            raise ValueError(f"{name} holds {values[~finite][0]}; every value must be finite")
        if plain.two_level and name in GROUP_TABLES:
            _check_range(values, name, plain.bits)


def _refuse(plain: PlainWeight, names: tuple[str, ...], reason: str) -> None:
    for name in plain.tables(names):
        raise ValueError(f"{name} does not go with {reason}; leave it out")


def _global_scale(given: PlainWeight, n: int) -> HostArray | None:
    factor = 1.0 if given.global_scale is None else given.global_scale
    if isinstance(factor, numbers.Real) and not isinstance(factor, bool):
        factor = np.array(factor, np.float64)
    factor = adopt(factor, "global_scale")
    shape = view_of(factor, "global_scale", FLOAT_TYPES).shape
    if shape not in ((), (1,), (n,), (n, 1)):
        raise ValueError(
            f"global_scale has shape {shape}; use a number, or one per channel: {(n,)}"
        )
    with np.errstate(over="ignore"):  # What overflows is refused later, as not finite.
        factors = to_numpy(factor).astype(np.float32).reshape(-1, 1)
    if given.code_type != "int":
        return np.broadcast_to(factors, (n, 1))
    if (factors != 1).any():
        raise ValueError(
            "global_scale is for float codes; with integers, multiply the scales by it"
        )
    return None


def _group_tables(plain: PlainWeight, device: int) -> dict[str, Any]:
    tables = {
        name: _table(plain, name, _TABLE_TYPES[name], device) for name in plain.tables(GROUP_TABLES)
    }
    if (zeros := tables.get("zeros")) is not None and zeros.dtype.name not in _STORED_TYPES:
        fits = zeros.dtype.kind in "iu" and ((zeros >= 0) & (zeros <= 255)).all()
        tables["zeros"] = zeros.astype(np.uint8 if fits else np.float32)
    return tables


def _two_level_tables(plain: PlainWeight, device: int) -> dict[str, Any]:
    rule, tables = _two_level_rule(plain), {}
    for name in plain.tables(GROUP_TABLES):
        table = _table(plain, name, INTEGER_TYPES, device, in_place=(rule.dtype,))
        if table.dtype.name != rule.dtype:
            _check_range(table, name, plain.bits)
            table = table.astype(rule.dtype)
        tables[name] = table
        tables[f"super_{name}"] = _table(plain, f"super_{name}", ("float16",), device)
    return tables


def _two_level_rule(plain: PlainWeight) -> TwoLevel:
    if plain.bits not in TWO_LEVEL:
        raise ValueError(f"bits={plain.bits}: super_scales go with 2 to 6 bits")
    rule, what = TWO_LEVEL[plain.bits], f"two-level scales with bits={plain.bits}"
    if plain.group_size != rule.group_size:
        raise ValueError(f"group_size={plain.group_size}: {what} need {rule.group_size}")
    offsets = ("offsets", "super_offsets")
    _refuse(plain, ("zeros", "group_index", *(() if rule.has_offsets else offsets)), what)
    for name in ("scales", "super_scales", *(offsets if rule.has_offsets else ())):
        if getattr(plain, name) is None:
            raise ValueError(f"{name} is None; {what} need it")
    return rule


def _check_range(table: HostArray, name: str, bits: int) -> None:
    allowed = TWO_LEVEL[bits].values
    for value in (table.min(), table.max()) if table.size else ():
        if int(value) not in allowed:
            raise ValueError(
                f"{name} holds {value}; two-level scales with bits={bits} are "
                f"{allowed[0]} to {allowed[-1]}"
            )


def _table(
    plain: PlainWeight,
    name: str,
    dtypes: tuple[str, ...],
    device: int,
    in_place: tuple[str, ...] = _STORED_TYPES,
) -> Array:
    """A matrix: in place if the packing kernels can read it on their stream, else on the host."""
    array = adopt(getattr(plain, name), name)
    view = view_of(array, name, dtypes)
    if len(view.shape) not in (1, 2):
        raise ValueError(f"{name} has shape {view.shape}; it must be [N, groups]")
    beside = view.device == device != CPU and framework_of(array) is framework_of(plain.codes)
    if beside and view.dtype in in_place:
        shape, strides = (*view.shape, 1)[:2], (*view.strides, 0)[:2]
        return DeviceArray(array, view._replace(shape=shape, strides=strides))
    table = to_numpy(array)
    return table[:, None] if table.ndim == 1 else table


def _check_group_index(group_index: Array, k: int, groups: int) -> HostArray:
    group_index = adopt(group_index, "group_index")
    shape = view_of(group_index, "group_index", INTEGER_TYPES).shape
    if shape != (k,):
        raise ValueError(f"group_index has shape {shape}; it needs a group for each column: {(k,)}")
    index = to_numpy(group_index)
    if (outside := (index < 0) | (index >= groups)).any():
        raise ValueError(f"group_index holds {index[outside][0]}; the groups are 0 to {groups - 1}")
    return index
