"""LU and Cholesky factors, and the solutions, inverses and determinants that come from them.

All are computed in float64.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rushlight.compiler.graph import DType, Node, build, ops
from rushlight.compiler.graph.build import apply, cast, transpose, where
from rushlight.compiler.lowering import matrices
from rushlight.compiler.lowering.axes import fixed, positions
from rushlight.compiler.lowering.matrices import fail_if_any, identity, like, on_each, precise, side
from rushlight.compiler.lowering.registry import UnsupportedError, rule
from rushlight.compiler.lowering.rules.creation import lower_triangle, upper_triangle
from rushlight.compiler.lowering.rules.indexing import gather
from rushlight.compiler.lowering.rules.pointwise import sign
from rushlight.compiler.lowering.rules.products import matmul
from rushlight.compiler.lowering.rules.views import select
from rushlight.compiler.symbolic import expr

_SMALL = 4  # the largest size that is inverted in registers
_SINGULAR = "the matrix is singular"


def _noise(x: Node) -> float:
    """Far below what float32 can tell from 0, and well above the rounding of float64."""
    return 0.0 if x.dtype is DType.FLOAT64 else 2.0**-44


def _as_columns(solve: Callable[[Node], Node], a: Node, b: Node) -> Node:
    """One matrix takes a batch of right-hand sides as more columns, and so is not repeated."""
    batch = matrices.common_batch(a, b)
    b = matrices.with_batch(b, batch)
    if any(size != 1 for size in a.shape[:-2]) or not batch:
        return solve(b)
    rows = build.move_axis(b, -2, 0)
    joined = build.reshape(rows, (rows.shape[0], expr.product(rows.shape[1:])))
    return build.move_axis(build.reshape(solve(joined), rows.shape), 0, -2)


def substitute(a: Node, b: Node, upper: bool, unit: bool = False) -> Node:
    op = ops.SolveTriangular(upper, unit)
    return _as_columns(lambda right: on_each(op, precise(a), right), a, precise(b))


@rule("linalg_solve_triangular")
def solve_triangular(a: Node, b: Node, upper: bool, left: bool, unit: bool) -> Node:
    if left:
        return cast(substitute(a, b, upper, unit), b.dtype)
    return transpose(solve_triangular(transpose(a), transpose(b), not upper, True, unit))


@rule("triangular_solve")
def triangular_solve(b: Node, a: Node, upper: bool, transposed: bool, unit: bool) -> list[Node]:
    x = solve_triangular(transpose(a) if transposed else a, b, upper != transposed, True, unit)
    return [x, matrices.with_batch(a, x.shape[:-2])]


class _Lu(NamedTuple):
    packed: Node  # L below the diagonal, and U on and above it
    swaps: Node  # counted from 0

    @classmethod
    def of(cls, a: Node, pivot: bool = True) -> "_Lu":
        if not pivot:
            raise UnsupportedError("PyTorch has no LU without pivoting on the CPU")
        both, rows = on_each(ops.FactorLu(_noise(a)), precise(a)), a.shape[-2]
        swaps = build.take_range(select(both, -2, rows), -1, 0, matrices.shorter_side(a))
        return cls(build.take_range(both, -2, 0, rows), cast(swaps, DType.INT64))

    @classmethod
    def given(cls, packed: Node, pivots: Node) -> "_Lu":
        packed.graph.facts.unify(pivots.shape[-1], matrices.shorter_side(packed))
        return cls(packed, cast(pivots, DType.INT64) - 1)

    @property
    def pivots(self) -> Node:
        return cast(self.swaps + 1, DType.INT32)

    @property
    def info(self) -> Node:
        return matrices.first_true(apply("equal", matrices.diagonal(self.packed), 0))

    @property
    def order(self) -> Node:
        """The row of the matrix that each row of the factors stands for."""
        batch, rows = self.packed.shape[:-2], self.packed.shape[-2]
        order = self.swaps.graph.add(ops.SwapOrder(rows), matrices.flat_batch(self.swaps, batch, 1))
        return build.reshape(order, (*batch, rows))

    @property
    def signs(self) -> Node:
        """What each step does to the sign of the determinant."""
        stays = apply("equal", self.swaps, positions(self.swaps, -1))
        return precise(stays) * 2 - 1

    def solve(self, b: Node, transposed: bool = False) -> Node:
        self.packed.graph.facts.unify(side(self.packed), b.shape[-2])
        b = matrices.with_batch(b, matrices.common_batch(self.packed, b))
        order = self.order
        if transposed:
            factors = transpose(self.packed)
            b = substitute(factors, substitute(factors, b, False), True, unit=True)
            order = order.graph.add(ops.ArgSort(order.shape[-1], False), order)
        b = gather(b, -2, build.expand(build.unsqueeze(order, -1), b.shape))
        if transposed:
            return b
        return substitute(self.packed, substitute(self.packed, b, False, unit=True), True)


@rule("linalg_lu_factor_ex")
def lu_factor_with_info(a: Node, pivot: bool, checks: bool) -> list[Node]:
    lu = _Lu.of(a, pivot)
    if checks:
        fail_if_any(lu.info, _SINGULAR)
    return like(a, [lu.packed, lu.pivots, lu.info])


@rule("_lu_with_info")
def unchecked_lu_factor(a: Node, pivot: bool, checks: bool) -> list[Node]:
    """PyTorch ignores `checks` here."""
    return lu_factor_with_info(a, pivot, False)


@rule("linalg_lu_factor")
def lu_factor(a: Node, pivot: bool) -> list[Node]:
    return lu_factor_with_info(a, pivot, True)[:2]


@rule("lu_unpack")
def lu_unpack(packed: Node, pivots: Node, has_factors: bool, has_order: bool) -> list[Node]:
    (rows, columns), steps = packed.shape[-2:], matrices.shorter_side(packed)
    permutation = lower = upper = build.full(packed.graph, (0,), 0, packed.dtype)
    if has_order:
        order = build.unsqueeze(_Lu.given(packed, pivots).order, -2)
        permutation = cast(apply("equal", order, build.iota(order.graph, rows, 0, 2)), packed.dtype)
    if has_factors:
        lower = lower_triangle(matrices.corner(packed, rows, steps), -1)
        lower = lower + identity(packed, rows, steps)
        upper = upper_triangle(matrices.corner(packed, steps, columns), 0)
    return [permutation, lower, upper]


@rule("linalg_lu")
def lu_matrices(a: Node, pivot: bool) -> list[Node]:
    packed, pivots, _ = lu_factor_with_info(a, pivot, False)
    return lu_unpack(packed, pivots, True, True)


@rule("linalg_lu_solve")
def solve_by_factors(packed: Node, pivots: Node, b: Node, left: bool, adjoint: bool) -> Node:
    lu = _Lu.given(packed, pivots)
    x = lu.solve(b, adjoint) if left else transpose(lu.solve(transpose(b), not adjoint))
    return cast(x, b.dtype)


@rule("lu_solve")
def lu_solve(b: Node, packed: Node, pivots: Node) -> Node:
    return solve_by_factors(packed, pivots, b, True, False)


@rule("_linalg_solve_ex")
def solve_with_factors(a: Node, b: Node, left: bool, checks: bool) -> list[Node]:
    lu, vectors = _Lu.of(a), matrices.are_vectors(a, b)
    if checks:
        fail_if_any(lu.info, _SINGULAR)
    b = build.unsqueeze(b, -1) if vectors else b
    x = lu.solve(b) if left else transpose(lu.solve(transpose(b), transposed=True))
    return like(a, [build.squeeze(x, [-1]) if vectors else x, lu.packed, lu.pivots, lu.info])


@rule("linalg_solve_ex")
def solve_with_info(a: Node, b: Node, left: bool, checks: bool) -> list[Node]:
    x, _, _, info = solve_with_factors(a, b, left, checks)
    return [x, info]


@rule("linalg_solve")
def solve(a: Node, b: Node, left: bool = True) -> Node:
    return solve_with_factors(a, b, left, True)[0]


@rule("linalg_inv_ex")
def inverse_with_info(a: Node, checks: bool) -> list[Node]:
    batch, size = a.shape[:-2], side(a)
    if isinstance(size, int) and 0 < size <= _SMALL:
        both = a.graph.add(ops.InvertSmall(_noise(a)), matrices.flat_batch(precise(a), batch))
        x = build.reshape(transpose(build.take_range(both, 0, 0, size * size)), a.shape)
        info = cast(build.reshape(select(both, 0, -1), batch), DType.INT32)
    else:
        lu = _Lu.of(a)
        x, info = lu.solve(identity(a, size, size)), lu.info
    if checks:
        fail_if_any(info, _SINGULAR)
    return like(a, [x, info])


@rule("linalg_inv inverse")
def inverse(a: Node) -> Node:
    return inverse_with_info(a, True)[0]


@rule("_linalg_check_errors")
def check_info(info: Node, name: str, is_matrix: bool) -> None:
    fail_if_any(info, f"{name} cannot factorise the matrix")


@rule("linalg_matrix_power matrix_power")
def matrix_power(a: Node, exponent: int) -> Node:
    size, exponent = side(a), fixed(exponent, "the exponent")
    if not exponent:
        return identity(a, size, size)
    result = base = inverse(precise(a)) if exponent < 0 else a
    for digit in f"{abs(exponent):b}"[1:]:
        result = matmul(result, result)
        result = matmul(result, base) if digit == "1" else result
    return cast(result, a.dtype)


@rule("linalg_tensorinv")
def tensor_inverse(x: Node, split: int) -> Node:
    rows, columns = x.shape[:split], x.shape[split:]
    matrix = build.reshape(x, map(expr.product, (rows, columns)))
    return build.reshape(inverse(matrix), (*columns, *rows))


@rule("linalg_tensorsolve")
def tensor_solve(a: Node, b: Node, last: Sequence[int] | None) -> Node:
    moved = [axis % a.rank for axis in last or ()]
    a = build.permute(a, [axis for axis in range(a.rank) if axis not in moved] + moved)
    count = b.type.elements
    x = solve(build.reshape(a, (count, expr.product(a.shape[b.rank :]))), build.reshape(b, [count]))
    return build.reshape(x, a.shape[b.rank :])


@rule("_linalg_det")
def determinant_with_factors(a: Node) -> list[Node]:
    side(a)
    lu = _Lu.of(a)
    value = build.reduce("multiply", matrices.diagonal(lu.packed) * lu.signs, [-1], keep=False)
    return like(a, [value, lu.packed, lu.pivots])


@rule("linalg_det det")
def determinant(a: Node) -> Node:
    return determinant_with_factors(a)[0]


@rule("_linalg_slogdet")
def sign_and_log_with_factors(a: Node) -> list[Node]:
    side(a)
    lu = _Lu.of(a)
    pivots = matrices.diagonal(lu.packed)
    signs = build.reduce("multiply", sign(pivots) * lu.signs, [-1], keep=False)
    logs = build.reduce("add", apply("log", apply("abs", pivots)), [-1], keep=False)
    return like(a, [signs, logs, lu.packed, lu.pivots])


@rule("linalg_slogdet slogdet")
def sign_and_log(a: Node) -> list[Node]:
    return sign_and_log_with_factors(a)[:2]


@rule("logdet")
def log_determinant(a: Node) -> Node:
    signs, logs = sign_and_log(a)
    return where(signs < 0, math.nan, logs)


@rule("linalg_cholesky_ex")
def cholesky_with_info(a: Node, upper: bool, checks: bool) -> list[Node]:
    factor = on_each(ops.FactorCholesky(_noise(a)), precise(transpose(a) if upper else a))
    info = matrices.first_true(~(matrices.diagonal(factor) > 0))
    if checks:
        fail_if_any(info, "the matrix is not positive definite")
    lower = lower_triangle(factor, 0)
    return like(a, [transpose(lower) if upper else lower, info])


@rule("linalg_cholesky cholesky")
def cholesky(a: Node, upper: bool) -> Node:
    return cholesky_with_info(a, upper, True)[0]


@rule("cholesky_solve _cholesky_solve_helper")
def cholesky_solve(b: Node, factor: Node, upper: bool) -> Node:
    first, second = (transpose(factor), factor) if upper else (factor, transpose(factor))
    return cast(substitute(second, substitute(first, b, False), True), b.dtype)


@rule("cholesky_inverse")
def cholesky_inverse(factor: Node, upper: bool) -> Node:
    fail_if_any(apply("equal", matrices.diagonal(factor), 0), _SINGULAR)
    return cholesky_solve(identity(factor, side(factor), side(factor)), factor, upper)
