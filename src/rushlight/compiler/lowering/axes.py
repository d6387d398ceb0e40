"""PyTorch's conventions for naming dimensions and broadcasting them."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from rushlight.compiler.graph import Node, Shape, build
from rushlight.compiler.lowering.registry import UnsupportedError
from rushlight.compiler.symbolic import Expr, Facts, Scalar, Size, expr

T = TypeVar("T")


def axes_of(x: Node, dims: int | Sequence[int] | None) -> list[int]:
    """The axes of a reduction, where naming none means all."""
    if isinstance(dims, int):
        dims = [dims]
    return sorted({dim % x.rank for dim in dims}) if dims and x.rank else list(range(x.rank))


def with_axis(x: Node) -> Node:
    """PyTorch lets a tensor of rank 0 pass for one of size 1 where a dimension is named."""
    return x if x.rank else build.reshape(x, (1,))


def resized(shape: Shape, axis: int, *sizes: Size) -> Shape:
    """`shape` with one dimension replaced by any number of others."""
    axis %= len(shape)
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def along(vector: Node, axis: int, rank: int) -> Node:
    """A vector laid along one axis of a tensor of `rank`."""
    return build.reshape(vector, resized((1,) * rank, axis, vector.type.elements))


def positions(x: Node, axis: int) -> Node:
    """Each element's position along an axis of `x`, shaped to broadcast against it."""
    return build.iota(x.graph, x.shape[axis], axis, x.rank)


def per_axis(values: Sequence[T], count: int) -> tuple[T, ...]:
    """An argument such as a stride, which may be given once for all spatial dimensions."""
    given = tuple(values) if isinstance(values, Sequence) else (values,)
    return given * count if len(given) == 1 else given


def fixed(value: Scalar, what: str) -> int:
    if isinstance(value, Expr):
        raise UnsupportedError(f"{what} must be a constant, but is {value}")
    return int(value)


def require_at_most(facts: Facts, *rising: Size) -> None:
    for position in range(1, len(rising)):
        facts.require(expr.at_most(rising[position - 1], rising[position]))


def settle_ones(facts: Facts, sizes: Iterable[Size]) -> None:
    """Requires those of some sizes that broadcast together to be 1 that are evidently meant so.

    That is a size like `min(seq, 1)`, or one that is 1 in the example while another is not.
    """
    open_sizes = [size for size in dict.fromkeys(map(facts.simplify, sizes)) if size != 1]
    if len(open_sizes) < 2:
        return
    ones = [s for s in open_sizes if facts.examples(s) == 1 or facts.bounds(s).high == 1]
    if len(ones) == len(open_sizes):
        ones = [size for size in ones if facts.bounds(size).high == 1]
    for size in ones:
        facts.require(expr.equal(size, 1))


def broadcastable(*operands: Node) -> list[Node]:
    """The operands, with a plain 1 for each size that is repeated."""
    facts = operands[0].graph.facts
    for axis in range(-max(x.rank for x in operands), 0):
        settle_ones(facts, (x.shape[axis] for x in operands if x.rank >= -axis))
    return [_with_plain_ones(x) for x in operands]


def _with_plain_ones(x: Node) -> Node:
    simplify = x.graph.facts.simplify
    stale = any(isinstance(size, Expr) and simplify(size) == 1 for size in x.shape)
    return build.reshape(x, x.shape) if stale else x


def broadcast(*operands: Node) -> list[Node]:
    return build.broadcast(*broadcastable(*operands))


def broadcast_to(x: Node, shape: Sequence[Size]) -> Node:
    facts = x.graph.facts
    for old, new in zip(reversed(x.shape), reversed(shape), strict=False):
        if not facts.proves_equal(old, new):
            only_here = facts.examples(old) == 1 and facts.examples(new) != 1
            if only_here or facts.bounds(old).high == 1:
                facts.require(expr.equal(old, 1))
    return build.expand(_with_plain_ones(x), shape)
