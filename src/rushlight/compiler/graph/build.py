"""Builds nodes the way one writes NumPy. An axis may be negative, and a step that changes nothing
adds no node.
"""

from collections.abc import Iterable, Sequence

from rushlight.compiler.graph import ops
from rushlight.compiler.graph.graph import Graph, Node
from rushlight.compiler.graph.graph import aligned as aligned
from rushlight.compiler.graph.graph import apply as apply
from rushlight.compiler.graph.graph import full as full
from rushlight.compiler.graph.graph import reshape as reshape
from rushlight.compiler.graph.graph import with_rank as with_rank
from rushlight.compiler.graph.ops.arithmetic import broadcast_shape
from rushlight.compiler.graph.types import DType
from rushlight.compiler.symbolic import Expr, Kind, Scalar, Size, Truth, expr, interval


def iota(graph: Graph, size: Size, axis: int = 0, rank: int = 1) -> Node:
    """Counts along one axis. The others have size 1."""
    return reshape(
        graph.add(ops.Iota(size)), [size if i == axis % rank else 1 for i in range(rank)]
    )


def cast(x: Node, dtype: DType) -> Node:
    return x if x.dtype is dtype else x.graph.add(ops.Cast(dtype), x)


def where(condition: Node, a: Node | Scalar, b: Node | Scalar) -> Node:
    """At least one of `a` and `b` is a tensor."""
    return apply("select", condition, a, b)


def unsqueeze(x: Node, axis: int) -> Node:
    axis %= x.rank + 1
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def squeeze(x: Node, axes: Iterable[int]) -> Node:
    dropped = {axis % x.rank for axis in axes}
    return reshape(x, (size for axis, size in enumerate(x.shape) if axis not in dropped))


def permute(x: Node, order: Iterable[int]) -> Node:
    order = tuple(axis % x.rank for axis in order)
    return x if order == tuple(range(x.rank)) else x.graph.add(ops.Permute(order), x)


def transpose(x: Node, a: int = -2, b: int = -1) -> Node:
    order = list(range(x.rank))
    order[a], order[b] = order[b], order[a]
    return permute(x, order)


def move_axis(x: Node, source: int, destination: int) -> Node:
    order = list(range(x.rank))
    order.insert(destination % x.rank, order.pop(source))
    return permute(x, order)


def expand(x: Node, shape: Iterable[Size]) -> Node:
    shape = tuple(map(x.graph.facts.simplify, shape))
    x = with_rank(x, len(shape))
    return x if shape == x.shape else x.graph.add(ops.Expand(shape), x)


def broadcast(*operands: Node) -> list[Node]:
    shape = broadcast_shape(operands[0].graph.facts, [x.shape for x in aligned(*operands)])
    return [expand(x, shape) for x in operands]


def take_range(x: Node, axis: int, start: Size, size: Size, step: Size = 1) -> Node:
    """A slice that the caller knows to be in range."""
    facts = x.graph.facts
    if step == 1 and facts.proves_equal(start, 0) and facts.proves_equal(size, x.shape[axis]):
        return x
    return x.graph.add(ops.Slice(axis % x.rank, start, size, step), x)


def narrow(x: Node, axis: int, start: Size, size: Size) -> Node:
    """A slice that is required to be in range."""
    for low, high in ((0, start), (0, size), (start + size, x.shape[axis])):
        x.graph.facts.require(expr.at_most(low, high))
    return take_range(x, axis, start, size)


def slice_range(
    length: Size, start: Size | None, end: Size | None, step: Size
) -> tuple[Size, Size]:
    """The first position and the count of Python's `[start:end:step]`, for a positive step."""

    def clamp(position: Size | None, default: Size) -> Size:
        if position is None:
            return default
        if isinstance(position, int) and abs(position) >= 2**62:  # how PyTorch says "no limit"
            return length if position > 0 else 0
        from_end = expr.maximum(position + length, 0)
        return expr.select(expr.less(position, 0), from_end, expr.minimum(position, length))  # type: ignore[no-any-return]

    first = clamp(start, 0)
    return first, expr.ceil_divide(expr.maximum(clamp(end, length) - first, 0), step)


def python_slice(x: Node, axis: int, start: Size | None, end: Size | None, step: Size = 1) -> Node:
    return take_range(x, axis, *slice_range(x.shape[axis], start, end, step), step)


def flip(x: Node, axis: int) -> Node:
    return take_range(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


def pad(x: Node, widths: Iterable[tuple[Size, Size]], value: Scalar = 0) -> Node:
    simplify = x.graph.facts.simplify
    widths = tuple((simplify(before), simplify(after)) for before, after in widths)
    if all(width == (0, 0) for width in widths):
        return x
    return x.graph.add(
        ops.Pad(widths, value if isinstance(value, Expr) else x.dtype.hold(value)), x
    )


def concat(parts: Sequence[Node], axis: int) -> Node:
    first = parts[0]
    return first if len(parts) == 1 else first.graph.add(ops.Concat(axis % first.rank), *parts)


def _last_position(index: Node, steps: int = 8) -> Size | None:
    """The greatest element of a range that starts at a constant, however it was reshaped."""
    match index.op, index.operands:
        case ops.Iota(size), _:
            return size - 1
        case ops.Reshape() | ops.Permute(), (x,) if steps:
            return _last_position(x, steps - 1)
        case ops.Elementwise("add"), (x, Node(op=ops.Full(value=int(start))) as full) if (
            steps and not full.rank
        ):
            last = _last_position(x, steps - 1)
            return None if last is None else last + start
    return None


def gather(x: Node, axis: int, *indices: Node, wrap: bool = False) -> Node:
    """A range of positions that outgrows its table is a constraint, rather than a bad index."""
    if len(indices) == 1 and (last := _last_position(indices[0])) is not None:
        facts, fits = x.graph.facts, expr.less(last, x.shape[axis])
        always_fits_when_empty = facts.proves(
            expr.at_most(last - indices[0].type.elements + 1, x.shape[axis])
        )
        if facts.prove(fits) is Truth.UNKNOWN and always_fits_when_empty:
            facts.require(fits)
    wide = (cast(index, DType.INT64) for index in aligned(*indices))
    return x.graph.add(ops.Gather(axis % x.rank, wrap), x, *wide)


def scatter(
    x: Node,
    axis: int,
    indices: Sequence[Node],
    values: Node,
    *,
    wrap: bool = False,
    combine: str | None = None,
    distinct: bool = False,
) -> Node:
    """`values` broadcasts to the shape that `gather` would give."""
    op = ops.Scatter(axis % x.rank, wrap, combine, distinct)
    wide = [cast(index, DType.INT64) for index in aligned(*indices)]
    selection = op.selection(x.graph.facts, x.type, [index.type for index in wide])
    return x.graph.add(op, x, expand(values, selection.shape), *wide)


def update_range(x: Node, axis: int, start: Size, values: Node, step: Size = 1) -> Node:
    """`x` with a slice replaced by `values`, which has the slice's shape."""
    positions = iota(x.graph, values.shape[axis]) * step + start
    return scatter(x, axis, [positions], values, distinct=True)


def reduce(function: str, x: Node, axes: Iterable[int], keep: bool = True) -> Node:
    axes = tuple(sorted({axis % x.rank for axis in axes}))
    result = x.graph.add(ops.Reduce(function, axes), x) if axes else x
    return result if keep else squeeze(result, axes)


def mean(x: Node, axes: Sequence[int], keep: bool = True) -> Node:
    count = expr.product(x.shape[axis] for axis in axes)
    return reduce("add", x, axes, keep) / count


def matmul(a: Node, b: Node) -> Node:
    """Of operands of rank 2 or more."""
    return a.graph.add(ops.Matmul(), *((a, b) if b.rank == 2 else aligned(a, b)))


def item(x: Node) -> Scalar:
    """The one element of a tensor, as a symbolic value."""
    kind, dtype = (Kind.FLOAT, DType.FLOAT64) if x.dtype.is_float else (Kind.INTEGER, DType.INT64)
    symbol = x.graph.facts.fresh("item", interval.UNBOUNDED, kind)
    x.graph.add(ops.Item(symbol), cast(reshape(x, ()), dtype))
    return expr.unequal(symbol, 0) if x.dtype is DType.BOOL else symbol


def results(node: Node) -> list[Node]:
    assert isinstance(node.types, tuple)
    return [node.graph.add(ops.Result(position), node) for position in range(len(node.types))]
