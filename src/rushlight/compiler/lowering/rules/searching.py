"""Finds where values fall among boundaries, in a set, or in the bins of a histogram."""

from rushlight.compiler.graph import DType, Node, build
from rushlight.compiler.graph.build import apply, cast, where
from rushlight.compiler.graph.control_flow import Scope
from rushlight.compiler.lowering import loops
from rushlight.compiler.lowering.promotion import Operand, as_tensor, result_type
from rushlight.compiler.lowering.registry import rule
from rushlight.compiler.lowering.rules.indexing import gather
from rushlight.compiler.lowering.rules.pointwise import compare
from rushlight.compiler.lowering.rules.reductions import extreme
from rushlight.compiler.lowering.rules.views import flatten
from rushlight.compiler.symbolic import expr

# Up to this many boundaries, a search needs no loop.
_FEW_BOUNDARIES = 64


@rule("searchsorted.Tensor searchsorted.Scalar")
def search(
    boundaries: Node,
    values: Operand,
    narrow: bool,
    right: bool,
    side: str | None = None,
    sorter: Node | None = None,
) -> Node:
    graph, dtype = boundaries.graph, result_type(boundaries, values)
    table = cast(boundaries if sorter is None else gather(boundaries, -1, sorter), dtype)
    given = as_tensor(graph, values, dtype)
    wanted = flatten(given) if table.rank == 1 else given
    for size, needed in zip(wanted.shape[:-1], table.shape[:-1], strict=True):
        graph.facts.unify(size, needed)
    count = table.shape[-1]

    # Counting the boundaries passed would differ from PyTorch where they are NaN or out of order.
    def halve(among: Node, value: Node, low: Node, high: Node) -> list[Node]:
        middle = apply("shift_right", low + high, 1)
        # A search that has ended may stand one past the last boundary.
        boundary = gather(among, -1, apply("minimum", middle, among.shape[-1] - 1))
        passed = ~(value < boundary if right or side == "right" else value <= boundary)
        onwards = passed & (low < high)
        return [where(onwards, middle + 1, low), where(onwards, high, middle)]

    def step(scope: Scope, _: Node, carried: list[Node]) -> list[Node]:
        return halve(scope.capture(table), scope.capture(wanted), *carried)

    ends = [build.full(graph, wanted.shape, end, DType.INT64) for end in (0, count)]
    if graph.facts.proves(expr.at_most(count, _FEW_BOUNDARIES)):
        # Unlike the loop, these steps also run when there is no boundary to read.
        padded = build.pad(table, [*[(0, 0)] * (table.rank - 1), (0, 1)])
        for _ in range((count if isinstance(count, int) else _FEW_BOUNDARIES).bit_length()):
            ends = halve(padded, wanted, *ends)
    else:
        ends = loops.doubling(count + 1, ends, step)
    return cast(build.reshape(ends[0], given.shape), DType.INT32 if narrow else DType.INT64)


@rule("bucketize.Tensor bucketize.Scalar")
def bucketize(values: Operand, boundaries: Node, narrow: bool, right: bool) -> Node:
    return search(boundaries, values, narrow, right)


@rule("isin.Tensor_Tensor isin.Tensor_Scalar isin.Scalar_Tensor")
def is_among(values: Operand, others: Operand, distinct: bool, invert: bool) -> Node:
    graph = next(x.graph for x in (values, others) if isinstance(x, Node))
    dtype = result_type(values, others)
    wanted, table = as_tensor(graph, values, dtype), flatten(as_tensor(graph, others, dtype))
    matches = compare("equal", build.unsqueeze(wanted, -1), table)
    found = build.reduce("maximum", matches, [-1], keep=False)
    return ~found if invert else found


@rule("histc")
def histogram(x: Node, bins: int, low: float, high: float) -> Node:
    values = flatten(x)
    if low == high and values.shape[0] != 0:
        first, last = extreme("minimum", values), extreme("maximum", values)
    else:
        first, last = (build.full(x.graph, (), end, x.dtype) for end in (low, high))
    margin = cast(apply("equal", first, last), x.dtype)
    first, last = first - margin, last + margin
    inside = (values >= first) & (values <= last)
    position = cast(where(inside, (values - first) * bins / (last - first), 0), DType.INT64)
    zeros = build.full(x.graph, (bins,), 0, x.dtype)
    targets = apply("minimum", position, bins - 1)
    return build.scatter(zeros, 0, [targets], cast(inside, x.dtype), combine="add")
