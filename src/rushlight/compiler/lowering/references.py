"""Tensors that can be written to, on top of a graph whose values cannot.

A view is the nodes that lead from its base's value to its own. It is read by applying those to what
the base holds now, and written by undoing them one after another.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.compiler.graph import DType, Graph, Node, build, ops
from rushlight.compiler.graph.ops.complex_parts import ComplexView
from rushlight.compiler.lowering.complex.parts import written_through
from rushlight.compiler.symbolic import Expr, Kind, expr


class UntrackedViewError(Exception):
    """A view's elements cannot be traced back to those of its base."""


class Reference:
    def __init__(self, value: Node, base: Reference | None = None) -> None:
        self._value, self._base = value, base
        self.root: Reference = self if base is None else base.root
        self.writes: int = self.root.writes if base else 0  # the root's count that `_value` is of
        self._steps = None if base is None else _steps(base.read(), value)

    def read(self) -> Node:
        stale = []
        view = self
        while view._base is not None and view.writes != self.root.writes:
            stale.append(view)
            view = view._base
        value = view._value
        for view in reversed(stale):
            for step in view._known_steps():
                value = _redo(step, value)
            view._value, view.writes = value, self.root.writes
        return value

    def write(self, value: Node) -> None:
        written, view = value, self
        while view._base is not None:
            steps, operands = view._known_steps(), [view._base.read()]
            for step in steps[:-1]:
                operands.append(_redo(step, operands[-1]))
            for step, operand in zip(reversed(steps), reversed(operands), strict=False):
                value = _undo(step, operand, value)
            view = view._base
        view._value = value
        view.writes += 1
        self._value, self.writes = written, view.writes

    def moved(
        self, move: Callable[[Reference], Reference], capture: Callable[[Node], Node]
    ) -> Reference:
        """Its stand-in within a body, given those of other tensors and of nodes."""
        if self._base is None:
            return Reference(capture(self.read()))
        base = move(self._base)
        if self._steps is None:
            view = Reference(capture(self.read()), base)
            view.writes = 0  # so that it is known to be out of date after any write in the body
            return view
        value = base.read()
        for step in self._steps:
            value = value.graph.add(step.op, value, *map(capture, step.operands[1:]))
        return Reference(value, base)

    def _known_steps(self) -> list[Node]:
        if self._steps is None:
            raise UntrackedViewError("it shares memory with a tensor that is written to")
        return self._steps


def read(value: Any) -> Any:
    """`value` with each tensor as the node that it holds now."""
    if isinstance(value, list | tuple):
        return [read(item) for item in value]
    return value.read() if isinstance(value, Reference) else value


def as_references(value: Any) -> Any:
    """`value` with each node in a tensor of its own."""
    if isinstance(value, list | tuple):
        return [as_references(item) for item in value]
    return Reference(value) if isinstance(value, Node) else value


def as_tensor(graph: Graph, value: Node | Expr | float) -> Node:
    """A number as a tensor of rank 0."""
    if isinstance(value, Node):
        return value
    dtypes = {Kind.INTEGER: DType.INT64, Kind.FLOAT: DType.FLOAT64, Kind.BOOLEAN: DType.BOOL}
    return build.full(graph, (), value, dtypes[expr.kind_of(value)])


def _steps(base: Node, view: Node) -> list[Node] | None:
    steps = []
    while view is not base:
        if not isinstance(view.op, ops.View | ops.Gather | ops.Bitcast | ComplexView):
            return None
        steps.append(view)
        view = view.operands[0]
    return steps[::-1]


def _redo(step: Node, operand: Node) -> Node:
    return operand.graph.add(step.op, operand, *step.operands[1:])


def _undo(step: Node, operand: Node, value: Node) -> Node:
    """`operand`, with `value` in place of the elements that `step` takes from it."""
    match step.op:
        case ops.Reshape():
            return build.reshape(value, operand.shape)
        case ops.Permute(order=order):
            return build.permute(value, map(order.index, range(len(order))))
        case ops.Bitcast():
            return value.graph.add(ops.Bitcast(operand.dtype), value)
        case ComplexView() as view:
            return written_through(view, operand, value)
        case ops.Slice(axis=axis, start=start, step=stride):
            return build.update_range(operand, axis, start, value, stride)
        case ops.Gather(axis=axis, wrap=wrap):
            return build.scatter(operand, axis, step.operands[1:], value, wrap=wrap)
    count = operand.type.elements
    positions = _redo(step, build.reshape(build.iota(operand.graph, count), operand.shape))
    flat = build.scatter(build.reshape(operand, (count,)), 0, [positions], value)
    return build.reshape(flat, operand.shape)
