"""Evaluates the nodes that depend on weights and literals alone."""

from collections.abc import Mapping

from rushlight.compiler.graph import Array, Node, ancestors, ops
from rushlight.compiler.graph.operator import evaluate_operator


class Constants:
    def __init__(self, tensors: Mapping[str, Array]) -> None:
        self._tensors = tensors
        self._known: dict[Node, Array] = {}

    def __getitem__(self, root: Node) -> Array:
        """Only what was asked for is kept, not the steps to it."""
        values: dict[Node, Array] = {}
        for node in ancestors([root], self._known.__contains__):
            if node in self._known:
                values[node] = self._known[node]
            elif isinstance(node.op, ops.Parameter):
                values[node] = self._tensors[node.op.path]
            else:
                operands = [values[x] for x in node.operands]
                values[node] = evaluate_operator(node.op, node.type, operands)
        return self._known.setdefault(root, values[root])
