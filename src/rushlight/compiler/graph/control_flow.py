"""Builds branches and loops from Python functions that build their bodies."""

from collections.abc import Callable, Sequence

from rushlight.compiler.graph import build, ops
from rushlight.compiler.graph.graph import Graph, Node, ancestors
from rushlight.compiler.graph.types import DType
from rushlight.compiler.symbolic import Condition, Expr, expr, interval
from rushlight.errors import ShapeError


class Scope:
    """A subgraph, and the nodes of the graph around it that are its inputs."""

    def __init__(self, outer: Graph) -> None:
        self.graph = Graph(outer.facts.fork())
        self.graph.facts.site = outer.facts.site
        self.operands: list[Node] = []
        self._captured: dict[Node, Node] = {}

    def add_input(self, outer: Node) -> Node:
        self.operands.append(outer)
        return self.graph.add_input(outer.type)

    def capture(self, outer: Node) -> Node:
        """An outer node, for use inside. Weights are copied in, so that passes can pack them."""
        captured = self._captured
        if outer not in captured and not outer.is_fixed:
            captured[outer] = self.add_input(outer)
        for node in ancestors([outer], captured.__contains__):
            if node not in captured:
                operands = tuple(captured[operand] for operand in node.operands)
                captured[node] = self.graph.append(node.op, operands, node.types)
        return captured[outer]


def cond(
    graph: Graph,
    condition: Condition,
    then: Callable[[Scope], Sequence[Node]],
    otherwise: Callable[[Scope], Sequence[Node]],
) -> list[Node]:
    """A size that differs between the branches becomes a new symbol."""
    condition = graph.facts.simplify(condition)
    scopes = []
    for body, taken in ((then, condition), (otherwise, expr.negate(condition))):
        scope = Scope(graph)
        if isinstance(taken, Expr):
            scope.graph.facts.assume(taken)
        scope.graph.outputs = list(body(scope))
        scopes.append(scope)
    first, second = (scope.graph for scope in scopes)
    inner = {s for g in (first, second) for node in g.nodes for s in node.op.bound_symbols}
    types, binds = [], []
    for position, (a, b) in enumerate(zip(first.outputs, second.outputs, strict=True)):
        if (a.dtype, a.rank) != (b.dtype, b.rank):
            raise ShapeError(f"The branches of {graph.facts.site} give {a.type} and {b.type}.")
        shape = []
        for axis, (x, y) in enumerate(zip(a.shape, b.shape, strict=True)):
            if first.facts.proves_equal(x, y) and inner.isdisjoint(expr.symbols_in(y)):
                shape.append(y)
            elif second.facts.proves_equal(x, y) and inner.isdisjoint(expr.symbols_in(x)):
                shape.append(x)
            else:
                binds.append(
                    ops.Binding(graph.facts.fresh("size", interval.NATURAL), position, axis)
                )
                shape.append(binds[-1].symbol)
        types.append(a.type.with_shape(*shape))
    op = ops.Cond(tuple(types), tuple(binds), condition, first, second)
    return build.results(graph.add(op, *scopes[0].operands, *scopes[1].operands))


def while_loop(
    start: Node,
    carried: Sequence[Node],
    body: Callable[[Scope, list[Node]], tuple[Node, Sequence[Node]]],
) -> list[Node]:
    """`body` takes the carried values, and gives whether to go on and their new values."""
    scope = Scope(start.graph)
    inputs = [scope.add_input(node) for node in carried]
    again, updated = body(scope, inputs)
    for old, new in zip(inputs, updated, strict=True):
        if (old.dtype, old.rank) != (new.dtype, new.rank):
            raise ShapeError(
                f"The body of {start.graph.facts.site} turns {old.type} into {new.type}."
            )
        for a, b in zip(old.shape, new.shape, strict=True):
            scope.graph.facts.unify(a, b)
    scope.graph.outputs = [_flag(again), *updated]
    return build.results(start.graph.add(ops.While(scope.graph), _flag(start), *scope.operands))


def _flag(x: Node) -> Node:
    return build.cast(build.cast(build.reshape(x, ()), DType.BOOL), DType.INT64)
