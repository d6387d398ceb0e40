"""Finds the values that can take over the memory of an earlier one, through branches and loops.

A tensor that a loop carries is often the last one with a small change: a scatter, some more rows,
or one of those on one side of a branch. To copy it in each iteration would take quadratic time.
"""

from collections.abc import Iterator
from typing import NamedTuple

from rushlight.compiler.graph import Graph, Node, ops
from rushlight.compiler.kernels.schedules import is_in_place


class Origin(NamedTuple):
    node: Node
    is_changed: bool


def appends_rows(node: Node) -> bool:
    """Whether it is a concatenation whose memory starts with all of its first operand's."""
    return isinstance(node.op, ops.Concat) and all(n == 1 for n in node.shape[: node.op.axis])


def bodies_of(node: Node) -> Iterator[tuple[str, Graph, tuple[Node, ...]]]:
    """Each body of a branch or a loop, by name, with the operands that are its inputs."""
    match node.op:
        case ops.Cond(then=then, otherwise=otherwise):
            yield "then", then, node.operands[: len(then.inputs)]
            yield "otherwise", otherwise, node.operands[len(then.inputs) :]
        case ops.While(body=body):
            yield "body", body, node.operands[1:]


class Origins:
    """It remembers its answers, so one serves a graph and all its bodies."""

    def __init__(self) -> None:
        self._first: dict[Node, Origin] = {}
        self._results: dict[Node, dict[int, Origin]] = {}

    def first(self, node: Node) -> Origin:
        """The value of the same graph that the node is, after any number of changes in place."""
        chain = []
        while node not in self._first and (step := self._previous(node)):
            chain.append((node, step.is_changed))
            node = step.node
        origin = self._first.get(node, Origin(node, False))
        for later, is_changed in reversed(chain):
            origin = self._first[later] = Origin(origin.node, origin.is_changed or is_changed)
        return origin

    def _previous(self, node: Node) -> Origin | None:
        if isinstance(node.op, ops.Result):
            return self.of_results(node.operands[0]).get(node.op.position)
        if isinstance(node.op, ops.Reshape):
            return Origin(node.operands[0], False)
        return (
            Origin(node.operands[0], True) if is_in_place(node.op) or appends_rows(node) else None
        )

    def of_results(self, node: Node) -> dict[int, Origin]:
        """By position, the operand that each result of a branch or a loop starts from, if any."""
        if node not in self._results:
            self._results[node] = dict(self._find(node))
        return self._results[node]

    def _find(self, node: Node) -> Iterator[tuple[int, Origin]]:
        if isinstance(node.op, ops.While):
            body = node.op.body
            for position, new in enumerate(body.outputs[1:]):
                is_same = self.first(new) == (body.inputs[position], False)
                yield position, Origin(node.operands[1 + position], not is_same)
        elif isinstance(node.op, ops.Cond):
            for position in range(len(node.op.types)):
                sides = []
                for _, body, operands in bodies_of(node):
                    start, is_changed = self.first(body.outputs[position])
                    if isinstance(start.op, ops.Input):
                        sides.append(Origin(operands[start.op.position], is_changed))
                if len(sides) == 2 and sides[0] == sides[1]:
                    yield position, sides[0]
                elif sides:
                    # Of two, one that was computed just for this is cheaper to copy than an input.
                    chosen = max(sides, key=self._is_input)
                    yield position, Origin(chosen.node, True)

    def _is_input(self, origin: Origin) -> bool:
        return isinstance(self.first(origin.node).node.op, ops.Input | ops.State)
