"""One layer in mixgemm's own format: its description and its tensors.

Version 1 has 4-bit and 8-bit integers with plain tables. Version 2 adds the other widths, float
codes, 8-bit float scales, scales that blocks of channels share, and two-level scales.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from mixgemm.arrays import FLOAT8_TYPES, HostArray, numpy_dtype
from mixgemm.checkpoints.bit_streams import PackedCodes
from mixgemm.checkpoints.config import Settings
from mixgemm.checkpoints.known_settings import check_description
from mixgemm.checkpoints.stored import (
    FLOAT_TYPES,
    Layer,
    Shape,
    StoredTensor,
    ceil_div,
    grouping,
    tensor_error,
)
from mixgemm.weights.bit_streams import pack_rows, unpack_rows
from mixgemm.weights.code_types import FLOAT_CODES, INTEGER_BITS
from mixgemm.weights.plain import GROUP_TABLES, SUPER_TABLES, TABLES, rows_repeat
from mixgemm.weights.two_level import SUPER_BLOCK, TWO_LEVEL
from mixgemm.weights.weight import QuantizedWeight, plain_on_host

_VERSION_1_KEYS = {"shape", "bits", "group_size", "parts"}
_VERSION_1_PARTS = {*GROUP_TABLES, "group_index"}
_SCALE_ROWS = (128, 64, 32, 16, 8, 1)
# A layer that was converted from compressed-tensors keeps the scales of its activations.
_COMPANIONS = ("bias", "input_scale", "input_zero_point", "output_scale", "output_zero_point")


class _Part(NamedTuple):
    """How a tensor must be stored, and what turns it into the argument of `from_codes`."""

    dtypes: tuple[DTypeLike, ...]
    shapes: tuple[Shape, ...]
    decode: Callable[[HostArray], HostArray] = np.asarray


def fits_version_1(description: Mapping[str, Any]) -> bool:
    return (
        description.keys() <= _VERSION_1_KEYS
        and description["bits"] in (4, 8)
        and _VERSION_1_PARTS.issuperset(description["parts"])
    )


def encode_layer(name: str, weight: QuantizedWeight) -> tuple[dict[str, Any], dict[str, HostArray]]:
    """A layer's description and tensors."""
    plain = plain_on_host(weight)
    description = {"shape": list(weight.shape), "bits": plain.bits, "group_size": plain.group_size}
    parts = plain.tables((*TABLES, "group_index"))
    extras: dict[str, Any] = {}
    if plain.code_type != "int":
        extras["code_type"] = plain.code_type
        parts["global_scale"] = np.atleast_1d(np.float32(plain.arguments()["global_scale"]))
    if plain.two_level:
        scale_bits = TWO_LEVEL[plain.bits].scale_bits
        parts |= {part: pack_rows(t, scale_bits) for part, t in plain.tables(GROUP_TABLES).items()}
    if plain.may_have_block_scales:
        rows = extras["scale_rows"] = next(
            r for r in _SCALE_ROWS if rows_repeat(parts["scales"], r)
        )
        parts["scales"] = parts["scales"][::rows]
    if "scales" in parts and (dtype := parts["scales"].dtype.name) in FLOAT8_TYPES:
        extras["scale_type"] = dtype  # Stored as bytes: only the newest safetensors knows E8M0.
        parts["scales"] = parts["scales"].view(np.uint8)
    arrays = {"codes": pack_rows(plain.codes, plain.bits), **parts}
    tensors = {f"{name}.{part}": array for part, array in arrays.items()}
    return {**description, "parts": list(parts), **extras}, tensors


def read_layer(name: str, tensors: Mapping[str, StoredTensor], description: Settings) -> Layer:
    def stored(part: str) -> StoredTensor:
        if f"{name}.{part}" not in tensors:
            raise tensor_error(description.file, f"{name}.{part}", "is missing")
        return tensors[f"{name}.{part}"]

    check_description(description)
    codes, bits = stored("codes"), description.choice("bits", INTEGER_BITS)
    code_type = description.choice("code_type", ("int", *FLOAT_CODES), "int")
    shape, listed = description.get("shape", list), description.get("parts", list)
    if len(shape) != 2 or not all(type(size) is int and size > 0 for size in shape):
        raise codes.error(f"is described with shape {shape!r:.40}, which is not [N, K]")
    if not all(part in (*TABLES, "group_index") for part in listed):
        raise codes.error(f"is described with unknown parts: {listed!r:.80}")
    if ("global_scale" in listed) == (code_type == "int"):
        raise codes.error(f"is described with parts {listed!r:.80}, but code_type {code_type!r}")
    n, k = shape
    group_size = description.get("group_size", int, 0) or None
    groups = grouping(codes, k, group_size)[1]
    given = f"a layer of shape {shape} with bits={bits} and group_size={group_size}"
    codes.expect((np.uint8,), (n, ceil_div(k * bits, 8)), given=given)
    parts = {part: stored(part) for part in listed}
    tables = [parts[part] for part in GROUP_TABLES if part in parts]
    if "group_index" in parts and tables:  # An index may name any number of groups.
        groups = tables[0].matrix_shape()[1]
    rules = _parts(description, n, k, groups)
    for part, tensor in parts.items():
        tensor.expect(rules[part].dtypes, *rules[part].shapes, given=given)

    def decode() -> dict[str, Any]:
        return {
            "codes": PackedCodes(codes.view(), "rows", bits, (n, k)),
            "bits": bits,
            "code_type": code_type,
            "scales": None,
            **{part: rules[part].decode(tensor.view()) for part, tensor in parts.items()},
        }

    return Layer("mixgemm", (n, k), bits, group_size, (codes, *parts.values()), decode, _COMPANIONS)


def _parts(description: Settings, n: int, k: int, groups: int) -> dict[str, _Part]:
    parts = {
        "scales": _scales(description, n, groups),
        "zeros": _Part((np.uint8, *FLOAT_TYPES), ((n, groups),)),
        "offsets": _Part(FLOAT_TYPES, ((n, groups),)),
        "group_index": _Part((np.int32,), ((k,),)),
        "global_scale": _Part((np.float32,), ((n,), (1,))),
        **dict.fromkeys(SUPER_TABLES, _Part((np.float16,), ((n, ceil_div(k, SUPER_BLOCK)),))),
    }
    if "super_scales" in description.get("parts", list):
        rule = TWO_LEVEL[description.choice("bits", tuple(TWO_LEVEL))]
        parts["scales"] = parts["offsets"] = _Part(
            (np.uint8,),
            ((n, ceil_div(groups * rule.scale_bits, 8)),),
            lambda streams: unpack_rows(streams, rule.scale_bits, groups, rule.dtype),
        )
    return parts


def _scales(description: Settings, n: int, groups: int) -> _Part:
    rows = description.choice("scale_rows", _SCALE_ROWS, 1)
    byte_type = description.choice("scale_type", ("", *FLOAT8_TYPES), "")

    def decode(stored: HostArray) -> HostArray:
        scales = stored.view(numpy_dtype(byte_type)) if byte_type else stored
        return scales.repeat(rows, axis=0)[:n] if rows > 1 else scales

    return _Part((np.uint8,) if byte_type else FLOAT_TYPES, ((ceil_div(n, rows), groups),), decode)
