"""Replaces the runs of small ops between a step's matrix products with single kernels.

Each rewrite looks at what the ops compute, so it holds for any architecture that has them.
"""

from operator import getitem
from typing import Any

import torch
from torch import fx

from mixgemm.torch.decoding.graphs import (
    Attention,
    base_of,
    is_constant,
    is_mutated,
    remove_unused,
    value_of,
)
from mixgemm.torch.decoding.patterns import (
    ADD,
    MUL,
    before_reshapes,
    is_cast,
    match,
    match_norm,
    match_rotation,
)

aten = torch.ops.aten

_GATES = {
    (aten.silu.default, None): "silu",
    (aten.gelu.default, "tanh"): "gelu_tanh",
}


def fuse(graph: fx.Graph, operations: Any) -> None:
    """`operations` has the functions of `triton_operations`."""
    for rewrite in (_fuse_attention, _fuse_norm, _fuse_gate, _skip_clone):
        for node in list(graph.nodes):
            # Later views count on the result's strides, and the kernels write dense results.
            if "value" in node.meta and value_of(node).is_contiguous and node.users:
                rewrite(node, operations)
        remove_unused(graph)


def _fuse_attention(node: fx.Node, operations: Any) -> None:
    """Takes in the cache's update, and the rotary embedding and norms of the heads if it can."""
    attention: Attention | None = node.meta.get("attention")
    if attention is None or not _reads_a_static_cache(attention):
        return
    cached = value_of(attention.keys)
    head_size = cached.shape[-1]
    if not operations.can_attend(cached.dtype, head_size):
        return
    keys, position, key = attention.keys.all_input_nodes
    values, _, value = attention.values.all_input_nodes
    query, key, options = _before_rotation_and_norm(attention.queries, key, head_size)
    scale = head_size**-0.5 if attention.scale is None else attention.scale
    operands = query, key, value, keys, values, position, attention.mask, scale
    _replace(node, operations.attend, *operands, **options)
    for update, cache in (attention.keys, keys), (attention.values, values):
        update.replace_all_uses_with(cache)
        node.graph.erase_node(update)


def _before_rotation_and_norm(
    query: fx.Node, key: fx.Node, head_size: int
) -> tuple[fx.Node, fx.Node, dict[str, Any]]:
    """The earliest query and key that attention can start from, and the options for doing so."""
    options: dict[str, Any] = {}
    query_rotation, key_rotation = match_rotation(query), match_rotation(key)
    if query_rotation and key_rotation and query_rotation[1:] == key_rotation[1:]:
        query, key = query_rotation.x, key_rotation.x
        options |= {"cosines": key_rotation.cosines, "sines": key_rotation.sines}
    query_norm, key_norm = match_norm(before_reshapes(query)), match_norm(before_reshapes(key))
    if query_norm and key_norm and query_norm[2:] == key_norm[2:]:
        gains = query_norm.gains, key_norm.gains
        if all(value_of(each).shape == (head_size,) for each in gains):
            query, key = query_norm.x, key_norm.x
            options |= {"gains": gains, "offset": key_norm.offset, "epsilon": key_norm.epsilon}
    return query, key, options


def _reads_a_static_cache(attention: Attention) -> bool:
    """Whether one new token was just written to it, with nothing reading it in between."""
    updates = attention.keys, attention.values
    # An update has no inputs left if an earlier layer that shares this cache has taken it in.
    if attention.mask is None or not all(
        update.target is aten.index_copy_.default and len(update.all_input_nodes) == 3
        for update in updates
    ):
        return False
    cached, mask = value_of(attention.keys), value_of(attention.mask)
    batch, _, capacity, _ = cached.shape
    position = attention.keys.all_input_nodes[1]
    for update in updates:
        cache, _, token = update.all_input_nodes
        if (
            (cache.op, value_of(cache), update.args[1:3]) != ("placeholder", cached, (2, position))
            or is_mutated(token)
            or any(reader <= attention.start for reader in update.users)
        ):
            return False
    return (
        cached.is_contiguous
        and value_of(attention.queries).shape[2] == 1
        and not is_mutated(attention.queries)
        and is_constant(position)
        and is_constant(attention.mask)
        and (mask.dtype, mask.strides[-1]) == (torch.bool, 1)
        and mask.shape in ((batch, 1, 1, capacity), (1, 1, 1, capacity))
    )


def _fuse_norm(node: fx.Node, operations: Any) -> None:
    """Takes in the residual sum that the norm reads, if there is one."""
    if node.target is not MUL or (norm := match_norm(node)) is None:
        return
    if len(node.users) == 1 and is_cast(cast := next(iter(node.users))):
        node = cast
    settings = norm.gains, norm.offset, norm.epsilon, value_of(node).dtype
    total = norm.x
    if match(total, (ADD, "x", "residual")) is None or not _are_alike(total, *total.args):
        _replace(node, operations.norm, total, *settings)
        return
    with node.graph.inserting_before(total):
        both = node.graph.call_function(operations.add_norm, (*total.args, *settings))
    _replace(total, getitem, both, 0)
    _replace(node, getitem, both, 1)


def _fuse_gate(node: fx.Node, operations: Any) -> None:
    if node.target is not MUL or not _are_alike(node, *node.args):
        return
    factors: Any = node.args
    for activated, up in (factors, factors[::-1]):
        activation = _GATES.get((activated.target, activated.kwargs.get("approximate")))
        if activation and not any(map(is_mutated, (activated, gate := activated.args[0]))):
            _replace(node, operations.gate, gate, up, activation)
            return


def _skip_clone(node: fx.Node, _: Any) -> None:
    """transformers copies a step's inputs, which nothing then writes to."""
    if node.target is aten.clone.default and not node.meta.get("hoisted"):
        source = node.all_input_nodes[0]
        if value_of(source) == value_of(node) and not (is_mutated(source) or is_mutated(node)):
            _replace(node, aten.alias.default, source)
            node.meta["base"] = base_of(source)


def _are_alike(*nodes: Any) -> bool:
    """Whether all are float tensors of one shape and type."""
    if not all(isinstance(node, fx.Node) for node in nodes):
        return False
    forms = {(value_of(node).shape, value_of(node).dtype) for node in nodes}
    return (
        len(forms) == 1
        and value_of(nodes[0]).is_contiguous
        and value_of(nodes[0]).dtype.is_floating_point
    )


def _replace(node: fx.Node, function: Any, *args: Any, **kwargs: Any) -> None:
    """In place, because other nodes' metadata refers to this one."""
    node.target, node.args, node.kwargs = function, args, kwargs
    node.meta.pop("base", None)
