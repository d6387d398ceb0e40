"""Operators on runs of equal elements: the mode, and the distinct values."""

from rushlight.compiler.graph import DType, Node, build, ops
from rushlight.compiler.graph.build import apply, where
from rushlight.compiler.graph.control_flow import Scope
from rushlight.compiler.lowering import loops
from rushlight.compiler.lowering.axes import positions, with_axis
from rushlight.compiler.lowering.registry import rule
from rushlight.compiler.lowering.rules.data_dependent import true_positions
from rushlight.compiler.lowering.rules.reductions import position_of, scan
from rushlight.compiler.lowering.rules.sorting import picked, sort
from rushlight.compiler.lowering.rules.views import flatten


def _run_starts(x: Node, axis: int) -> Node:
    """Whether each element differs from the one before it."""
    index = build.iota(x.graph, x.shape[axis])
    previous = build.gather(x, axis, apply("maximum", index - 1, 0))
    return apply("not_equal", x, previous) | apply("equal", positions(x, axis), 0)


@rule("mode")
def mode(x: Node, dim: int, keep: bool) -> tuple[Node, Node]:
    ordered, order = sort(with_axis(x), dim)
    index = positions(ordered, dim)
    starts = where(_run_starts(ordered, dim), index, 0)
    lengths = index - x.graph.add(ops.Scan("maximum", dim % ordered.rank), starts)
    return picked(x, dim, keep, order, position_of("argmax", lengths, dim, True))


def _runs(x: Node) -> tuple[Node, Node, Node]:
    """The first of each run of equal rows, each row's run, and each run's length."""
    differs = build.reduce("maximum", _run_starts(x, 0), range(1, x.rank), keep=False)
    values, run = build.gather(x, 0, true_positions(differs)), scan("add", differs, 0) - 1
    zeros = build.full(x.graph, values.shape[:1], 0, DType.INT64)
    one = build.full(x.graph, (), 1, DType.INT64)
    return values, run, build.scatter(zeros, 0, [run], one, combine="add")


def _row_order(x: Node) -> Node:
    """Dictionary order, by a stable sort of one column after another from the last."""
    if x.rank == 1:
        return sort(x, 0)[1]
    table = flatten(x, 1)

    def by_column(scope: Scope, counter: Node, carried: list[Node]) -> list[Node]:
        column = build.gather(scope.capture(table), 0, carried[0], table.shape[1] - 1 - counter)
        return [build.gather(carried[0], 0, sort(column, 0)[1])]

    return loops.counting(table.shape[1], [build.iota(x.graph, x.shape[0])], by_column)[0]


def _unique(
    x: Node, dim: int | None, consecutive: bool, inverse: bool, counts: bool
) -> tuple[Node, Node, Node]:
    rows = flatten(x) if dim is None else build.move_axis(with_axis(x), dim, 0)
    if consecutive:
        values, run, lengths = _runs(rows)
    else:
        order = _row_order(rows)
        values, run, lengths = _runs(build.gather(rows, 0, order))
        zeros = build.full(x.graph, run.shape, 0, DType.INT64)
        run = build.scatter(zeros, 0, [order], run, distinct=True)
    if dim is not None:
        return build.move_axis(values, 0, dim), run, lengths
    nothing = build.full(x.graph, (0,), 0, DType.INT64)
    return (
        values,
        build.reshape(run, x.shape) if inverse else nothing,
        lengths if counts else nothing,
    )


@rule("unique_consecutive")
def unique_runs(x: Node, inverse: bool, counts: bool, dim: int | None) -> tuple[Node, Node, Node]:
    return _unique(x, dim, True, inverse, counts)


@rule("_unique2")
def unique(x: Node, ordered: bool, inverse: bool, counts: bool) -> tuple[Node, Node, Node]:
    return _unique(x, None, False, inverse, counts)


@rule("unique_dim")
def unique_rows(
    x: Node, dim: int, ordered: bool, inverse: bool, counts: bool
) -> tuple[Node, Node, Node]:
    return _unique(x, dim, False, inverse, counts)
