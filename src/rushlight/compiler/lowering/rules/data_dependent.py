"""Operators that give a size or a number, often from data, and assertions on those."""

from collections.abc import Sequence

from rushlight.compiler.graph import DType, Graph, Node, build
from rushlight.compiler.graph.build import apply, cast, where
from rushlight.compiler.graph.control_flow import check
from rushlight.compiler.lowering.axes import broadcast, positions, require_at_most, with_axis
from rushlight.compiler.lowering.registry import rule
from rushlight.compiler.lowering.rules.pointwise import compare
from rushlight.compiler.lowering.rules.reductions import accumulate, scan
from rushlight.compiler.lowering.rules.views import flatten
from rushlight.compiler.symbolic import Scalar, Size, expr


def size_from(x: Node) -> Size:
    """The value of an integer tensor of one element, as a size."""
    size = expr.to_integer(build.item(x))
    require_at_most(x.graph.facts, 0, size)
    return size


def _first_true(flags: Node, count: Size) -> Node:
    """The positions of the first `count` true elements of a vector, and -1 for any that lack."""
    rank = scan("add", flags, 0) - 1
    # What is false, or comes too late, lands in one extra element at the end.
    targets = where(flags & (rank < count), rank, count)
    room = build.full(flags.graph, (count + 1,), -1, DType.INT64)
    found = build.scatter(room, 0, [targets], build.iota(flags.graph, flags.shape[0]))
    return build.take_range(found, 0, 0, count)


def true_positions(mask: Node) -> Node:
    """The positions of the elements other than zero, in the flattened tensor."""
    flags = flatten(cast(mask, DType.BOOL))
    total = accumulate("add", flags, None)
    # Two selections by one mask must have one size, so the earlier symbol is found again.
    known = (n.op.bound_symbols for n in reversed(mask.graph.nodes) if n.operands == (total,))
    count = next((symbols[0] for symbols in known if symbols), None)
    if count is not None:
        return _first_true(flags, count)
    size = size_from(total)
    mask.graph.facts.assume(expr.at_most(size, flags.shape[0]))
    return _first_true(flags, size)


def _coordinates(flat: Node, shape: Sequence[Size]) -> list[Node]:
    coordinates = []
    for size in reversed(shape[1:]):
        coordinates.append(apply("remainder", flat, expr.maximum(size, 1)))
        flat = apply("floor_divide", flat, expr.maximum(size, 1))
    return [flat, *reversed(coordinates)]


@rule("nonzero_numpy where")
def true_coordinates(mask: Node) -> list[Node]:
    return _coordinates(true_positions(mask), with_axis(mask).shape)


def _as_rows(flat: Node, shape: Sequence[Size]) -> Node:
    if not shape:
        return build.full(flat.graph, (flat.shape[0], 0), 0, DType.INT64)
    return build.concat([build.unsqueeze(x, 1) for x in _coordinates(flat, shape)], 1)


@rule("nonzero argwhere")
def nonzero(x: Node) -> Node:
    return _as_rows(true_positions(x), x.shape)


@rule("nonzero_static")
def nonzero_static(x: Node, count: Size, fill: int) -> Node:
    flat = _first_true(flatten(cast(x, DType.BOOL)), count)
    return where(build.unsqueeze(flat, 1) < 0, fill, _as_rows(flat, x.shape))


@rule("masked_select")
def masked_select(x: Node, mask: Node) -> Node:
    x, mask = broadcast(x, mask)
    return build.gather(flatten(x), 0, true_positions(mask))


def run_numbers(ends: Node, size: Size) -> Node:
    """For each position up to `size`, how many of a row's `ends` are at or before it."""
    zeros = build.full(ends.graph, (*ends.shape[:-1], size + 1), 0, DType.INT64)
    one = build.full(ends.graph, (), 1, DType.INT64)
    indices = [*(positions(ends, axis) for axis in range(ends.rank - 1)), ends]
    marks = build.scatter(zeros, 0, indices, one, combine="add")
    return build.take_range(scan("add", marks, -1), -1, 0, size)


@rule("repeat_interleave.Tensor")
def repeated_positions(counts: Node, total: Size | None) -> Node:
    facts, wide = counts.graph.facts, cast(counts, DType.INT64)
    assert_tensor(build.reduce("minimum", wide >= 0, [0]), "A count of repeats is negative.")
    size = size_from(accumulate("add", wide, None))
    size = size if total is None else facts.unify(total, size)
    return cast(run_numbers(scan("add", wide, 0), size), counts.dtype)


@rule("bincount")
def count_values(x: Node, weights: Node | None, at_least: Size) -> Node:
    top = build.reduce("maximum", cast(x, DType.INT64), [0])
    size = size_from(apply("maximum", apply("maximum", top, -1) + 1, at_least))
    if weights is None:
        weights = build.full(x.graph, (), 1, DType.INT64)
    elif weights.dtype is not DType.FLOAT32:
        weights = cast(weights, DType.FLOAT64)
    zeros = build.full(x.graph, (size,), 0, weights.dtype)
    return build.scatter(zeros, 0, [x], weights, combine="add")


def upper_pairs(graph: Graph, size: Size) -> tuple[Node, Node]:
    """Each pair `i < j` of positions up to `size`, in order."""
    rows = build.iota(graph, size)
    ends = scan("add", size - 1 - rows, 0)
    count = size * expr.maximum(size - 1, 0) // 2
    first = run_numbers(ends, count)
    return first, build.iota(graph, count) - build.gather(ends, 0, first) + size


@rule("sym_size.int size.int")
def size_of(x: Node, dim: int) -> Size:
    return x.shape[dim]


@rule("sym_numel numel")
def elements_of(x: Node) -> Size:
    return x.type.elements


rule("_local_scalar_dense item prims::item")(build.item)


@rule("is_nonzero")
def is_nonzero(x: Node) -> Scalar:
    return build.item(cast(x, DType.BOOL))


@rule("equal")
def all_equal(a: Node, b: Node) -> Scalar:
    same = a.rank == b.rank and a.graph.facts.decide(expr.every(map(expr.equal, a.shape, b.shape)))
    return same and build.item(build.reduce("minimum", compare("equal", a, b), range(a.rank)))


@rule("_assert_scalar", takes_graph=True)
def assert_number(graph: Graph, condition: Scalar, message: str) -> None:
    is_condition = expr.kind_of(condition) is expr.Kind.BOOLEAN
    graph.facts.require(condition if is_condition else expr.unequal(condition, 0))  # type: ignore[arg-type]


@rule("_assert_async _assert_async.msg")
def assert_tensor(x: Node, message: str = "") -> None:
    check(x.graph, expr.unequal(is_nonzero(x), 0), [message])


@rule("_assert_tensor_metadata")
def assert_metadata(
    x: Node, shape: Sequence[Size] | None, strides: object, dtype: DType | None
) -> None:
    for size, needed in zip(x.shape, shape or (), strict=False):
        x.graph.facts.unify(size, needed)


@rule("sym_constrain_range", takes_graph=True)
def constrain(graph: Graph, value: Size, low: int | None, high: int | None) -> None:
    if low is not None:
        require_at_most(graph.facts, low, value)
    if high is not None:
        require_at_most(graph.facts, value, high)


@rule("sym_constrain_range_for_size", takes_graph=True)
def constrain_size(graph: Graph, value: Size, low: int | None, high: int | None) -> None:
    constrain(graph, value, low or 0, high)
