"""Loops that run a number of times that is known only when the program runs."""

from collections.abc import Callable, Sequence

from rushlight.compiler.graph import DType, Node, build, control_flow
from rushlight.compiler.graph.control_flow import Scope
from rushlight.compiler.symbolic import Size

# Takes the loop's scope, its counter and the carried values, and gives their new values.
LoopBody = Callable[[Scope, Node, list[Node]], Sequence[Node]]


def _loop(
    first: int, factor: int, end: Size, carried: Sequence[Node], step: LoopBody
) -> list[Node]:
    def body(scope: Scope, values: list[Node]) -> tuple[Node, list[Node]]:
        counter = values[0] + 1 if factor == 1 else values[0] * factor
        return counter < end, [counter, *step(scope, values[0], values[1:])]

    counter = build.full(carried[0].graph, (), first, DType.INT64)
    return control_flow.while_loop(counter < end, [counter, *carried], body)[1:]


def counting(end: Size, carried: Sequence[Node], step: LoopBody) -> list[Node]:
    """The counter is 0, 1, 2 and so on, while it is less than `end`."""
    return _loop(0, 1, end, carried, step)


def doubling(end: Size, carried: Sequence[Node], step: LoopBody) -> list[Node]:
    """The counter is 1, 2, 4 and so on, while it is less than `end`."""
    return _loop(1, 2, end, carried, step)
