"""The QR factorisation, with LAPACK's signs, and products with its reflectors."""

from rushlight.compiler.graph import Node, build, ops
from rushlight.compiler.graph.build import apply, cast, transpose, where
from rushlight.compiler.lowering import matrices
from rushlight.compiler.lowering.axes import require_at_most
from rushlight.compiler.lowering.matrices import identity, like, precise
from rushlight.compiler.lowering.registry import rule
from rushlight.compiler.lowering.rules.creation import upper_triangle
from rushlight.compiler.lowering.rules.views import select


def magnitude(a: Node) -> Node:
    """A power of two near each matrix's largest element, to keep squares from overflowing."""
    largest = build.reduce("maximum", apply("abs", a), [-2, -1])
    return apply("exp2", apply("floor", apply("log2", where(largest > 0, largest, 1))))


def reflected(rows: Node, reflectors: Node, scales: Node, last_first: bool) -> Node:
    """Each of the `rows` times Q if `last_first`, or else times its transpose, from the left."""
    batch, count = rows.shape[:-2], scales.shape[-1]
    require_at_most(rows.graph.facts, count, matrices.shorter_side(reflectors))
    used = build.take_range(reflectors, -2, 0, count)
    operands = (
        matrices.flat_batch(precise(x), batch, rank)
        for x, rank in ((rows, 2), (used, 2), (scales, 1))
    )
    return build.reshape(rows.graph.add(ops.Reflect(last_first), *operands), rows.shape)


@rule("geqrf")
def householder(a: Node) -> list[Node]:
    """R with the reflectors below its diagonal, and their scales."""
    rows, unit = a.shape[-2], magnitude(precise(a))
    both = matrices.on_each(ops.FactorQr(), transpose(precise(a) / unit))
    scales = build.take_range(select(both, -1, rows), -1, 0, matrices.shorter_side(a))
    packed = transpose(build.take_range(both, -1, 0, rows))
    below = build.iota(a.graph, rows, 0, 2) > build.iota(a.graph, a.shape[-1], 1, 2)
    return like(a, [where(below, packed, packed * unit), scales])


@rule("linalg_householder_product orgqr")
def householder_product(packed: Node, scales: Node) -> Node:
    rows, columns = packed.shape[-2:]
    require_at_most(packed.graph.facts, columns, rows)
    q = reflected(identity(packed, columns, rows), transpose(packed), scales, True)
    return cast(transpose(q), packed.dtype)


@rule("ormqr")
def multiply_by_q(packed: Node, scales: Node, x: Node, left: bool, transposed: bool) -> Node:
    rows = reflected(transpose(x) if left else x, transpose(packed), scales, left != transposed)
    return cast(transpose(rows) if left else rows, x.dtype)


@rule("linalg_qr")
def qr(a: Node, mode: str) -> list[Node]:
    packed, scales = householder(precise(a))
    rows, columns = a.shape[-2:]
    inner = rows if mode == "complete" else matrices.shorter_side(a)
    r = upper_triangle(matrices.corner(packed, inner, columns), 0)
    if mode == "r":
        return like(a, [build.full(a.graph, (0,), 0, a.dtype), r])
    q = reflected(identity(a, inner, rows), transpose(packed), scales, True)
    return like(a, [transpose(q), r])


@rule("qr")
def reduced_or_complete_qr(a: Node, reduced: bool) -> list[Node]:
    return qr(a, "reduced" if reduced else "complete")
