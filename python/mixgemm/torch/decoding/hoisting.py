"""Takes out of a step the ops that depend on its position but not on its tokens.

They make the masks and the rotary tables, in some twenty tiny kernels. Run ahead, beside the
previous step's layers, they cost nothing, and attention can read them before it waits.
"""

from collections.abc import Sequence

from torch import Tensor, fx

from mixgemm.torch.decoding.graphs import base_of, is_mutated, remove_unused, run


def mark_hoisted(graph: fx.Graph, tokens: Tensor, positions: Sequence[Tensor]) -> None:
    """Sets `meta["hoisted"]` on those ops, so that fusions know their results to be ready."""
    late: set[fx.Node] = set()
    positional: set[fx.Node] = set()
    for node in graph.nodes:
        sources = node.all_input_nodes
        if _holds(node, [tokens]) or is_mutated(node) or not late.isdisjoint(sources):
            late.add(node)
        elif _holds(node, positions) or not positional.isdisjoint(sources):
            positional.add(node)
            node.meta["hoisted"] = True


class Preamble:
    """Removes the marked ops from `graph`, which then reads their results from `buffers`."""

    def __init__(self, graph: fx.Graph) -> None:
        staying = [node for node in graph.nodes if not node.meta.get("hoisted")]
        needed = dict.fromkeys(base_of(s) for node in staying for s in node.all_input_nodes)
        hoisted = [node for node in needed if node.meta.get("hoisted")]

        self._graph = fx.Graph()
        copies: dict[fx.Node, fx.Node] = {}
        self._graph.graph_copy(graph, copies)
        output = self._graph.output([copies[node] for node in hoisted])
        self._graph.eliminate_dead_code(lambda node: node is output)

        self.buffers = [values.clone() for values in self.compute()]
        for node, buffer in zip(hoisted, self.buffers, strict=True):
            node.op, node.target, node.args, node.kwargs = "placeholder", node.name, (), {}
            node.meta["tensor"] = buffer
        remove_unused(graph)

    def compute(self) -> list[Tensor]:
        """The results for the positions as they are now."""
        return list(run(self._graph))

    def publish(self, results: Sequence[Tensor]) -> None:
        for buffer, values in zip(self.buffers, results, strict=True):
            buffer.copy_(values)

    def last_reader(self, graph: fx.Graph) -> fx.Node:
        """The node of `graph` after which new results may be published."""
        nodes: list[fx.Node] = list(graph.nodes)
        for node in reversed(nodes):
            if any(_holds(base_of(source), self.buffers) for source in node.all_input_nodes):
                return node
        return nodes[0]


def _holds(node: fx.Node, tensors: Sequence[Tensor]) -> bool:
    return any(node.meta.get("tensor") is tensor for tensor in tensors)
