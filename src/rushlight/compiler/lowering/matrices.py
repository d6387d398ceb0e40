"""What the rules of linear algebra share: batches of float64 matrices, and failing on one."""

from collections.abc import Sequence

from rushlight.compiler.graph import DType, Node, Operator, Shape, build
from rushlight.compiler.graph.build import cast, where
from rushlight.compiler.graph.ops.arithmetic import broadcast_shape
from rushlight.compiler.lowering.axes import broadcast_to, positions, settle_ones
from rushlight.compiler.lowering.rules.creation import eye
from rushlight.compiler.lowering.rules.data_dependent import assert_tensor
from rushlight.compiler.symbolic import Size, expr


def precise(x: Node) -> Node:
    return cast(x, DType.FLOAT64)


def side(x: Node) -> Size:
    """The size of a matrix that must be square."""
    return x.graph.facts.unify(x.shape[-2], x.shape[-1])


def shorter_side(x: Node) -> Size:
    return x.graph.facts.simplify(expr.minimum(*x.shape[-2:]))  # type: ignore[no-any-return]


def identity(like: Node, rows: Size, columns: Size) -> Node:
    """One for each of the matrices in `like`."""
    return build.expand(
        eye(like.graph, rows, columns, like.dtype), (*like.shape[:-2], rows, columns)
    )


def diagonal(x: Node) -> Node:
    index = build.iota(x.graph, shorter_side(x))
    return build.gather(x, -2, index, index)


def corner(x: Node, rows: Size, columns: Size) -> Node:
    return build.take_range(build.take_range(x, -2, 0, rows), -1, 0, columns)


def common_batch(*matrices: Node) -> Shape:
    facts, rank = matrices[0].graph.facts, max(x.rank for x in matrices)
    batches = [build.with_rank(x, rank).shape[:-2] for x in matrices]
    for sizes in zip(*batches, strict=True):
        settle_ones(facts, sizes)
    return broadcast_shape(facts, batches)


def with_batch(x: Node, batch: Shape, rank: int = 2) -> Node:
    """`rank` is that of one item."""
    return broadcast_to(x, (*batch, *x.shape[x.rank - rank :]))


def flat_batch(x: Node, batch: Shape, rank: int = 2) -> Node:
    spread = with_batch(x, batch, rank)
    return build.reshape(spread, (expr.product(batch), *spread.shape[len(batch) :]))


def on_each(op: Operator, *matrices: Node) -> Node:
    """An operator that takes one dimension of batch, on any number that broadcast together."""
    batch = common_batch(*matrices)
    result = matrices[0].graph.add(op, *(flat_batch(x, batch) for x in matrices))
    return build.reshape(result, (*batch, *result.shape[1:]))


def first_true(flags: Node) -> Node:
    """LAPACK's `info`: the place in each row, counted from 1, or 0 if there is none."""
    never = DType.INT64.highest
    first = build.reduce("minimum", where(flags, positions(flags, -1) + 1, never), [-1], keep=False)
    return cast(where(first < never, first, 0), DType.INT32)


def fail_if_any(flags: Node, message: str) -> None:
    failed = build.reduce("maximum", cast(flags, DType.BOOL), range(flags.rank))
    assert_tensor(~failed, message)


def are_vectors(a: Node, b: Node) -> bool:
    """Whether PyTorch takes a right-hand side for one vector for each matrix."""
    if b.rank == 1 or b.rank != a.rank - 1:
        return b.rank == 1
    return a.graph.facts.decide(expr.every(map(expr.equal, b.shape, a.shape)))


def like(x: Node, results: Sequence[Node]) -> list[Node]:
    """The floats among some results in the type of `x`."""
    return [cast(y, x.dtype) if y.dtype.is_float else y for y in results]
