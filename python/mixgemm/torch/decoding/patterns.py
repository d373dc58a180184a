"""Recognizes RMSNorm and the rotary embedding among aten ops.

A pattern is a name, which matches anything but the same thing everywhere; a literal; or a tuple of
an op and patterns for its arguments. Casts between float types are passed over.
"""

from typing import Any, NamedTuple

import torch
from torch import fx

from mixgemm.torch.decoding.graphs import is_constant, is_mutated, value_of

aten = torch.ops.aten
Bindings = dict[str, Any]

ADD, MUL = aten.add.Tensor, aten.mul.Tensor

_MEAN_SQUARE = ADD, (aten.mean.dim, (aten.pow.Tensor_Scalar, "x", 2), [-1], True), "epsilon"
_RMS_NORM = MUL, (MUL, "x", (aten.rsqrt.default, _MEAN_SQUARE)), "gains"

_FIRST_HALF = aten.slice.Tensor, "x", 3, 0, "half"
_SECOND_HALF = aten.slice.Tensor, "x", 3, "half", torch.iinfo(torch.int64).max
_PARTNERS = aten.cat.default, [(aten.neg.default, _SECOND_HALF), _FIRST_HALF], -1
_ROTATION = ADD, (MUL, _PARTNERS, "sines"), (MUL, "x", "cosines")


class Norm(NamedTuple):
    """`x / sqrt(mean(x²) + epsilon) * (gains + offset)` along the last dimension."""

    x: fx.Node
    gains: fx.Node
    offset: float
    epsilon: float


class Rotation(NamedTuple):
    x: fx.Node  # [batch, heads, 1, head size]
    cosines: fx.Node  # [batch or 1, 1, 1, head size]
    sines: fx.Node


def match_norm(node: fx.Node) -> Norm | None:
    if (found := match(node, _RMS_NORM)) is None:
        return None
    shifted = match(found["gains"], (ADD, "gains", "offset")) or {"offset": 0.0}
    norm = Norm(**found | shifted)
    fits = (
        isinstance(norm.gains, fx.Node)
        and is_constant(norm.gains)
        and value_of(norm.gains).shape == value_of(norm.x).shape[-1:]
        and value_of(norm.gains).is_contiguous
        and all(isinstance(number, int | float) for number in (norm.offset, norm.epsilon))
    )
    return norm if fits else None


def match_rotation(node: fx.Node) -> Rotation | None:
    if (found := match(node, _ROTATION)) is None:
        return None
    batch, _, _, size = shape = value_of(node).shape
    half, rotation = found.pop("half"), Rotation(**found)
    tables_fit = all(
        isinstance(table, fx.Node)
        and is_constant(table)
        and value_of(table).is_contiguous
        and value_of(table).shape == value_of(rotation.cosines).shape
        and value_of(table).shape in ((batch, 1, 1, size), (1, 1, 1, size))
        for table in rotation[1:]
    )
    return (
        rotation
        if tables_fit and 2 * half == size and value_of(rotation.x).shape == shape
        else None
    )


def match(node: Any, pattern: Any, found: Bindings | None = None) -> Bindings | None:
    """`found` with the pattern's names added, or None if `node` does not have its form."""
    found, node = found or {}, before_casts(node)
    if isinstance(pattern, str):
        # A fused kernel reads its operands later than the ops that it replaces.
        if isinstance(node, fx.Node) and is_mutated(node):
            return None
        return found | {pattern: node} if found.get(pattern, node) == node else None
    if isinstance(pattern, list):
        if not isinstance(node, list | tuple) or len(node) != len(pattern):
            return None
        for part, part_pattern in zip(node, pattern, strict=True):
            if (extended := match(part, part_pattern, found)) is None:
                return None
            found = extended
        return found
    if not isinstance(pattern, tuple):
        return found if node == pattern else None
    op, *arguments = pattern
    if not isinstance(node, fx.Node) or node.target is not op or node.kwargs or is_mutated(node):
        return None
    in_order = match(node.args, arguments, found)
    if in_order is None and op in (ADD, MUL):
        return match(node.args[::-1], arguments, found)
    return in_order


def is_cast(node: Any) -> bool:
    if (
        not isinstance(node, fx.Node)
        or node.target is not aten._to_copy.default
        or is_mutated(node)
    ):
        return False
    before, after = value_of(node.all_input_nodes[0]), value_of(node)
    are_floats = all(v.dtype.is_floating_point and v.dtype.itemsize > 1 for v in (before, after))
    return are_floats and before.device == after.device


def before_casts(node: Any) -> Any:
    while is_cast(node):
        node = node.args[0]
    return node


def before_reshapes(node: fx.Node) -> fx.Node:
    """Passes over views that only move dimensions of size 1, as a step's transposes do."""

    def walk(node: fx.Node) -> list[tuple[int, int]]:
        value = value_of(node)
        return [pair for pair in zip(value.shape, value.strides, strict=True) if pair[0] != 1]

    while node.target in (aten.transpose.int, aten.view.default):
        if walk(node) != walk(source := node.all_input_nodes[0]):
            break
        node = source
    return node
