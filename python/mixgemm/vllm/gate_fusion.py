"""A pass for PyTorch's compiler that moves an MLP's activation and gate into the product.

It finds `activation(y[..., :n]) * y[..., n:]` where nothing else reads the product `y`. By then the
activation has been decomposed into arithmetic that differs between PyTorch's releases, so it is
recognized by comparison with a fresh trace of each activation that the kernels have.
"""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.nn import functional

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
}
# Positions among the op's arguments.
_RESIDUAL, _ACTIVATION, _GATED = 4, 5, 6


class _Gate(NamedTuple):
    activation: str
    result: Node
    nodes: set[Node]  # all that the product's epilogue replaces, the result included


def fuse_gates(graph: Graph) -> None:
    for product in graph.find_nodes(op="call_function", target=torch.ops.mixgemm.linear.default):
        try:
            gate = _gate_after(product)
        except Exception as error:  # The graph is right as it is, and vLLM must start.
            logging.getLogger("vllm.mixgemm").warning("mixgemm cannot fuse a gate: %r", error)
            return
        if gate is None:
            continue
        product.update_arg(_ACTIVATION, gate.activation)
        product.update_arg(_GATED, True)
        product.meta["val"] = gate.result.meta["val"]
        product.meta.pop("tensor_meta", None)
        gate.result.replace_all_uses_with(product)
        for node in sorted(gate.nodes, reverse=True):
            graph.erase_node(node)


def _gate_after(product: Node) -> _Gate | None:
    if any(product.args[_RESIDUAL : _GATED + 1]) or len(product.users) != 2:
        return None
    half, odd = divmod(product.meta["val"].shape[-1], 2)
    slices = {_columns(user, product): user for user in product.users}
    gate, up = slices.get(range(half)), slices.get(range(half, 2 * half))
    if odd or gate is None or up is None or len(up.users) != 1:
        return None
    (result,) = up.users
    if result.target != torch.ops.aten.mul.Tensor:
        return None
    activated = result.args[result.args[0] is up]
    for name, function in _ACTIVATIONS.items():
        nodes = {gate, up, result}
        if _matches(activated, _trace(function, gate.meta["val"]), gate, nodes):
            is_private = all(node.users.keys() <= nodes for node in nodes - {result})
            return _Gate(name, result, nodes) if is_private else None
    return None


def _columns(node: Node, source: Node) -> range | None:
    """The part of the last dimension that `node` takes, if it is a slice of that."""
    shape = source.meta["val"].shape
    if node.target != torch.ops.aten.slice.Tensor or len(node.args) < 4:
        return None
    arguments: tuple[Any, ...] = node.args
    _, dimension, *bounds = arguments
    if dimension not in (-1, len(shape) - 1) or any(isinstance(b, Node) for b in bounds):
        return None
    columns: range = range(shape[-1])[slice(*bounds)]
    return columns


def _trace(function: Callable[[Tensor], Tensor], like: Tensor) -> Any:
    """The last node of the function's graph, decomposed as the compiler decomposes it."""
    from torch._inductor.pattern_matcher import fwd_only

    module = fwd_only(lambda x: function(x), [like.new_empty(2)])
    return module.graph.output_node().all_input_nodes[0]


def _matches(value: Any, pattern: Any, argument: Node, seen: set[Node]) -> bool:
    """Whether `value` is the traced `pattern` applied to `argument`. Adds its nodes to `seen`."""
    if not isinstance(pattern, Node):
        return bool(value == pattern)
    if pattern.op == "placeholder":
        return value is argument
    if not isinstance(value, Node) or (value.target, value.kwargs) != (
        pattern.target,
        pattern.kwargs,
    ):
        return False
    seen.add(value)
    return len(value.args) == len(pattern.args) and all(
        _matches(*pair, argument, seen) for pair in zip(value.args, pattern.args, strict=True)
    )
