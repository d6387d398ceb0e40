"""Builds branches and loops from Python functions that build their bodies, and assertions."""

import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import groupby

from rushlight.compiler.graph import build, ops
from rushlight.compiler.graph.graph import Graph, Node, ancestors
from rushlight.compiler.graph.ops.control import Check
from rushlight.compiler.graph.types import DType, TensorType
from rushlight.compiler.symbolic import Condition, Expr, Scalar, expr, interval, is_fresh
from rushlight.compiler.symbolic.facts import Message
from rushlight.errors import ShapeError

# In bytes. It leaves room for values and the source line in the runtime's 2,048.
_LONGEST_MESSAGE = 1200
_CONTROLS = ("Cc", "Cf", "Cs")  # Unicode's control and format characters, and lone surrogates


class _Body(Graph):
    """The graph of a branch or a loop while it is built."""


class Scope:
    """A subgraph, and the nodes of the graph around it that are its inputs."""

    def __init__(self, outer: Graph) -> None:
        self.graph: Graph = _Body(outer.facts.fork())
        self.graph.facts.site = outer.facts.site
        self.operands: list[Node] = []
        self._captured: dict[Node, Node] = {}

    def add_input(self, outer: Node, type: TensorType | None = None) -> Node:
        self.operands.append(outer)
        return self.graph.add_input(type or outer.type)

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
    scopes = [_side(graph, taken) for taken in (condition, expr.negate(condition))]
    for scope, body in zip(scopes, (then, otherwise), strict=True):
        scope.graph.outputs = list(body(scope))
    return merge(graph, condition, *scopes)


def _side(graph: Graph, taken: Condition) -> Scope:
    scope = Scope(graph)
    if isinstance(taken, Expr):
        scope.graph.facts.assume(taken)
    return scope


def sides(graph: Graph, condition: Condition) -> list[Scope | None]:
    """The empty bodies of a branch, for `merge`, with None for one that can never run."""
    scopes: list[Scope | None] = []
    for taken in map(graph.facts.simplify, (condition, expr.negate(condition))):
        try:
            scopes.append(None if taken is False else _side(graph, taken))
        except ShapeError:
            scopes.append(None)
    return scopes


def merge(graph: Graph, condition: Condition, *scopes: Scope) -> list[Node]:
    """The results of a branch whose two bodies have their outputs."""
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
    varying: Collection[tuple[int, int]] = (),
) -> list[Node]:
    """`body` takes the carried values, and gives whether to go on and their new values.

    Each (position among `carried`, axis) in `varying` may change its size from one iteration to the
    next. It is a new symbol in the body's input, and another in the loop's result.
    """
    graph, scope = start.graph, Scope(start.graph)
    places = sorted({(position, axis % carried[position].rank) for position, axis in varying})

    def with_new_sizes() -> tuple[tuple[Expr, ...], tuple[TensorType, ...]]:
        symbols = tuple(graph.facts.fresh("size", interval.NATURAL) for _ in places)
        types = [node.type for node in carried]
        for symbol, (position, axis) in zip(symbols, places, strict=True):
            types[position] = types[position].with_size(axis, symbol)
        return symbols, tuple(types)

    inner, types = with_new_sizes()
    inputs = list(map(scope.add_input, carried, types))
    again, updated = body(scope, list(inputs))
    for position, (old, new) in enumerate(zip(inputs, updated, strict=True)):
        if (old.dtype, old.rank) != (new.dtype, new.rank):
            raise ShapeError(f"The body of {graph.facts.site} turns {old.type} into {new.type}.")
        for axis, (a, b) in enumerate(zip(old.shape, new.shape, strict=True)):
            if (position, axis) not in places:
                scope.graph.facts.unify(a, b)
    scope.graph.outputs = [_flag(again), *updated]
    final, types = with_new_sizes()
    binds = tuple(ops.Binding(symbol, *place) for symbol, place in zip(final, places, strict=True))
    op = ops.While(types, binds, inner, scope.graph)
    return build.results(graph.add(op, _flag(start), *scope.operands))


def check(graph: Graph, condition: Condition, message: Sequence[str | Scalar]) -> None:
    """Makes a call fail with the model's own message, unless the condition holds.

    That is a RunError, but for a condition of the outermost graph on the inputs' sizes alone, which
    is a constraint like any other. Raises ShapeError if every call would fail.

    The facts learn the condition, unless the message shows data that is read after the condition's.
    What they learn holds for all of a graph's nodes, so its check could not wait for that data.
    """
    facts, is_body = graph.facts, isinstance(graph, _Body)
    if facts.proves(condition):
        return
    pieces = _as_message(x if isinstance(x, str) else facts.simplify(x) for x in message)
    trial = facts.fork()
    try:
        trial.require(condition, facts.site)
    except ShapeError as error:
        if not is_body:
            text = "".join(map(str, pieces))
            raise ShapeError(
                f"An assertion in {facts.site} always fails. {text}".strip()
            ) from error
        graph.add(Check(False, pieces))
        return
    turns = {s: turn for turn, node in enumerate(graph.nodes) for s in node.op.bound_symbols}

    def known_at(value: str | Scalar) -> int:
        symbols = expr.symbols_in(value) if isinstance(value, Expr) else []
        return max((turns.get(symbol, -1) for symbol in symbols), default=-1)

    shown_at = max(map(known_at, pieces), default=-1)
    on_inputs = not is_body and not any(map(is_fresh, expr.symbols_in(facts.simplify(condition))))
    if on_inputs or all(known_at(part.condition) >= shown_at for part in trial.constraints):
        facts.require(condition, message=pieces)
    else:
        graph.add(Check(condition, pieces))


def _as_message(pieces: Iterable[str | Scalar]) -> Message:
    """With constants as text, control characters spelled out, and a long text cut short."""
    message: list[str | Expr] = []
    room = _LONGEST_MESSAGE
    for is_value, group in groupby(pieces, lambda piece: isinstance(piece, Expr)):
        if is_value:
            message += group  # type: ignore[arg-type]
            continue
        text = "".join(
            ascii(c)[1:-1] if unicodedata.category(c) in _CONTROLS and c not in "\n\t" else c
            for c in "".join(map(str, group))
        ).encode()
        if len(text) > room:
            return (*message, text[:room].decode(errors="ignore") + "...")
        room -= len(text)
        message += [text.decode()] if text else []
    return tuple(message)


def _flag(x: Node) -> Node:
    return build.cast(build.cast(build.reshape(x, ()), DType.BOOL), DType.INT64)
