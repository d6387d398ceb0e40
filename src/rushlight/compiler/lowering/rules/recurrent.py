"""LSTM, GRU and plain recurrent layers, as loops over a sequence of any length."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from rushlight.compiler.graph import Node, build
from rushlight.compiler.graph.build import apply, cast
from rushlight.compiler.graph.control_flow import Scope
from rushlight.compiler.lowering import loops
from rushlight.compiler.lowering.axes import require_at_most
from rushlight.compiler.lowering.promotion import widen
from rushlight.compiler.lowering.registry import rule
from rushlight.compiler.lowering.rules.activations import relu
from rushlight.compiler.lowering.rules.data_dependent import size_from
from rushlight.compiler.lowering.rules.joining import stack
from rushlight.compiler.lowering.rules.products import linear
from rushlight.compiler.lowering.rules.reductions import scan
from rushlight.compiler.lowering.rules.training import dropout
from rushlight.compiler.lowering.rules.views import select
from rushlight.compiler.symbolic import Size

# Takes the projections of the input and of the hidden state, and the state. Gives the next state.
Cell = Callable[[Node, Node, list[Node]], list[Node]]


class _Weights(NamedTuple):
    input: Node
    hidden: Node
    input_bias: Node | None
    hidden_bias: Node | None
    projection: Node | None = None


def _gates(x: Node, count: int) -> list[Node]:
    width = x.shape[-1] // count
    return [build.take_range(x, -1, gate * width, width) for gate in range(count)]


def _lstm(given: Node, hidden: Node, state: list[Node]) -> list[Node]:
    admit, keep, candidate, emit = _gates(given + hidden, 4)
    cell = apply("sigmoid", keep) * state[1] + apply("sigmoid", admit) * apply("tanh", candidate)
    return [apply("sigmoid", emit) * apply("tanh", cell), cell]


def _gru(given: Node, hidden: Node, state: list[Node]) -> list[Node]:
    new, old = _gates(given, 3), _gates(hidden, 3)
    reset, update = (apply("sigmoid", new[gate] + old[gate]) for gate in (0, 1))
    candidate = apply("tanh", new[2] + reset * old[2])
    return [(state[0] - candidate) * update + candidate]


_CELLS: dict[str, Cell] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": lambda given, hidden, _: [apply("tanh", given + hidden)],
    "rnn_relu": lambda given, hidden, _: [relu(given + hidden)],
}


def _advance(cell: Cell, weights: _Weights, given: Node, state: Sequence[Node]) -> list[Node]:
    hidden = linear(state[0], weights.hidden, weights.hidden_bias)
    updated = cell(widen(given), widen(hidden), [widen(x) for x in state])
    first, *rest = (cast(x, given.dtype) for x in updated)
    return [first if weights.projection is None else linear(first, weights.projection, None), *rest]


def _captured(scope: Scope, weights: _Weights) -> _Weights:
    """Those that one step reads."""
    bias, projection = (
        None if y is None else scope.capture(y) for y in (weights.hidden_bias, weights.projection)
    )
    hidden = scope.capture(weights.hidden)
    return weights._replace(hidden=hidden, hidden_bias=bias, projection=projection)


def _sweep(
    cell: Cell, time: int, weights: _Weights, x: Node, state: list[Node], backwards: bool
) -> list[Node]:
    """One direction of one layer: its outputs, followed by its last state."""
    length = x.shape[time]
    projected = linear(x, weights.input, weights.input_bias)

    def step(scope: Scope, counter: Node, carried: list[Node]) -> list[Node]:
        moment = length - 1 - counter if backwards else counter
        inner = _captured(scope, weights)
        given = build.gather(scope.capture(projected), time, moment)
        updated = _advance(cell, inner, given, carried[1:])
        return [build.scatter(carried[0], time, [moment], updated[0], distinct=True), *updated]

    outputs = build.full(x.graph, (*x.shape[:2], state[0].shape[-1]), 0, x.dtype)
    return loops.counting(length, [outputs, *state], step)


def _packed_sweep(
    cell: Cell, batch_sizes: Node, weights: _Weights, x: Node, state: list[Node], backwards: bool
) -> list[Node]:
    """As `_sweep`. Each step advances only the sequences that reach it, which are the first."""
    (length,), starts = batch_sizes.shape, scan("add", batch_sizes, 0) - batch_sizes
    projected = linear(x, weights.input, weights.input_bias)

    def step(scope: Scope, counter: Node, carried: list[Node]) -> list[Node]:
        outputs, *held = carried
        moment = length - 1 - counter if backwards else counter
        start, count = (
            size_from(build.gather(scope.capture(y), 0, moment)) for y in (starts, batch_sizes)
        )
        given = build.narrow(scope.capture(projected), 0, start, count)
        active = [build.narrow(y, 0, 0, count) for y in held]
        updated = _advance(cell, _captured(scope, weights), given, active)
        held = [build.update_range(y, 0, 0, new) for y, new in zip(held, updated, strict=True)]
        return [build.update_range(outputs, 0, start, updated[0]), *held]

    outputs = build.full(x.graph, (x.shape[0], state[0].shape[-1]), 0, x.dtype)
    return loops.counting(length, [outputs, *state], step)


def _layers(
    sweep: Callable[[_Weights, Node, list[Node], bool], list[Node]],
    x: Node,
    time: int,
    batch: Size,
    initial: Node | Sequence[Node],
    parameters: Sequence[Node],
    has_biases: bool,
    layers: int,
    dropped: float,
    train: bool,
    bidirectional: bool,
) -> tuple[Node, ...]:
    states = [initial] if isinstance(initial, Node) else initial
    for state in states:
        x.graph.facts.unify(batch, state.shape[1])
    directions = 1 + bidirectional
    each = len(parameters) // (layers * directions)
    finals = []
    for layer in range(layers):
        outputs = []
        for number in range(layer * directions, (layer + 1) * directions):
            first, second, *rest = parameters[number * each : (number + 1) * each]
            weights = _Weights(first, second, *(rest if has_biases else [None, None, *rest]))
            start = [select(state, 0, number) for state in states]
            output, *final = sweep(weights, x, start, bool(number % directions))
            outputs.append(output)
            finals.append(final)
        x = build.concat(outputs, -1)
        if (
            train and dropped and layer + 1 < layers
        ):  # with time first, in the order of PyTorch's draws
            x = build.transpose(dropout(build.transpose(x, 0, time), dropped, train), 0, time)
    return x, *(stack(parts, 0) for parts in zip(*finals, strict=True))


def _padded(cell: Cell, x: Node, *settings: Any) -> tuple[Node, ...]:
    """`settings` are those of `_layers`, and then `batch_first`."""
    time = int(settings[-1])
    require_at_most(x.graph.facts, 1, x.shape[time])
    return _layers(partial(_sweep, cell, time), x, time, x.shape[1 - time], *settings[:-1])


def _packed(cell: Cell, x: Node, batch_sizes: Node, *settings: Any) -> tuple[Node, ...]:
    batch = size_from(select(batch_sizes, 0, 0))
    return _layers(partial(_packed_sweep, cell, batch_sizes), x, 0, batch, *settings)


def _one_step(
    cell: Cell,
    x: Node,
    state: Node | Sequence[Node],
    first: Node,
    second: Node,
    first_bias: Node | None,
    second_bias: Node | None,
) -> Node | list[Node]:
    weights = _Weights(first, second, first_bias, second_bias)
    given = linear(x, first, first_bias)
    if isinstance(state, Node):
        return _advance(cell, weights, given, [state])[0]
    return _advance(cell, weights, given, state)


for _name, _cell in _CELLS.items():
    rule(f"{_name}.input")(partial(_padded, _cell))
    rule(f"{_name}.data")(partial(_packed, _cell))
    rule(f"{_name}_cell")(partial(_one_step, _cell))
