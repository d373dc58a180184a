"""What a trace notes about its nodes, and how to run one."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn


class Value(NamedTuple):
    """A node's `meta["value"]`. Keeping the tensors themselves would hold every layer's memory."""

    shape: torch.Size
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    is_contiguous: bool

    @staticmethod
    def of(tensor: Tensor) -> "Value":
        dense = tensor.is_contiguous()
        return Value(tensor.shape, tensor.stride(), tensor.dtype, tensor.device, dense)


class Attention(NamedTuple):
    """`meta["attention"]` of the node that is an attention's result."""

    queries: fx.Node
    keys: fx.Node
    values: fx.Node
    mask: fx.Node | None
    scale: float | None
    start: fx.Node  # The last node before the attention's own.


def value_of(node: fx.Node) -> Value:
    value: Value = node.meta["value"]
    return value


def base_of(node: Any) -> fx.Node:
    """The node that owns the memory, which differs for views and in-place ops."""
    base: fx.Node = node.meta.get("base", node)
    return base


def is_mutating(node: fx.Node) -> bool:
    return hasattr(node.target, "_schema") and bool(node.target._schema.is_mutable)


def is_mutated(node: fx.Node) -> bool:
    """Whether some op writes to this node's memory, so that it matters when it is read."""
    return bool(base_of(node).meta.get("mutated"))


def is_constant(node: fx.Node) -> bool:
    """Whether this node's memory was complete before the step began."""
    base = base_of(node)
    return bool(base.meta.get("hoisted")) or (base.op == "placeholder" and not is_mutated(node))


def remove_unused(graph: fx.Graph) -> None:
    graph.eliminate_dead_code(lambda node: node.op == "output" or is_mutating(node))


def run(graph: fx.Graph) -> Any:
    values: dict[fx.Node, Any] = {node: node.meta["tensor"] for node in placeholders(graph)}
    interpreter = fx.Interpreter(nn.Module(), graph=graph)
    return interpreter.run(initial_env=values, enable_io_processing=False)


def placeholders(graph: fx.Graph) -> list[fx.Node]:
    return [node for node in graph.nodes if node.op == "placeholder"]
