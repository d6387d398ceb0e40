"""Factorisations of a batch of float64 matrices, `[batch, rows, columns]`, and solving with them.

None of them fails. What a singular matrix leaves behind is documented, for a rule to test.
"""

from dataclasses import dataclass

import numpy as np

from rushlight.compiler.graph.operator import Operator
from rushlight.compiler.graph.types import Array, DType, TensorType
from rushlight.compiler.symbolic import Facts, Size
from rushlight.errors import RunError

# Two rows count as orthogonal if the cosine between them is below this.
ORTHOGONAL = 2.0**-50
# Jacobi's method converges quadratically, in about ten sweeps.
MAX_SWEEPS = 40


def _square(facts: Facts, x: TensorType) -> Size:
    assert x.dtype is DType.FLOAT64 and x.rank == 3
    return facts.unify(x.shape[1], x.shape[2])


def _cancelled(before: Array, taken: Array, noise: float) -> Array:
    after = before - taken
    return np.where(abs(after) < noise * abs(before), 0, after)


@dataclass(frozen=True, eq=False)
class Elimination(Operator):
    """A difference that is below `noise` times its first term is exactly 0, so that rounding does
    not hide that a matrix is singular.
    """

    noise: float


@dataclass(frozen=True, eq=False)
class FactorLu(Elimination):
    """L and U in one matrix, by partial pivoting. One more row holds, for each step, the row that
    was swapped with that step's. A step whose pivot is 0 eliminates nothing.
    """

    def infer(self, facts: Facts, x: TensorType) -> TensorType:
        return x.with_size(1, x.shape[1] + 1)

    def evaluate(self, result: TensorType, x: Array) -> Array:
        packed = np.pad(x, ((0, 0), (0, 1), (0, 0)))
        a, each = packed[:, :-1], np.arange(len(x))
        for j in range(min(x.shape[1:])):
            packed[:, -1, j] = best = j + abs(a[:, j:, j]).argmax(1)
            a[each, j], a[each, best] = a[each, best], a[each, j]
            a[:, j + 1 :, j] /= np.where(a[:, j, j] == 0, 1, a[:, j, j])[:, None]
            taken = a[:, j + 1 :, j, None] * a[:, None, j, j + 1 :]
            a[:, j + 1 :, j + 1 :] = _cancelled(a[:, j + 1 :, j + 1 :], taken, self.noise)
        return packed


@dataclass(frozen=True, eq=False)
class InvertSmall(Elimination):
    """The inverses of matrices of a small, fixed size, as `[size * size + 1, batch]`.

    The last row is the number of the first step whose pivot is 0, counted from 1, or else 0.
    """

    def infer(self, facts: Facts, x: TensorType) -> TensorType:
        size = _square(facts, x)
        return x.with_shape(size * size + 1, x.shape[0])

    def evaluate(self, result: TensorType, x: Array) -> Array:
        batch, size, _ = x.shape
        wide = np.concatenate([x, np.broadcast_to(np.eye(size), x.shape)], 2)
        reduced = FactorLu(self.noise).evaluate(result, wide)[:, :-1]
        upper, right = reduced[:, :, :size], reduced[:, :, size:]
        inverse = SolveTriangular(True, False).evaluate(result, upper, right)
        zero = upper.diagonal(0, 1, 2) == 0
        first = np.where(zero.any(1), zero.argmax(1) + 1, 0)
        return np.concatenate([inverse.reshape(batch, size * size).T, first[None]])


@dataclass(frozen=True, eq=False)
class SwapOrder(Operator):
    """The order of `size` rows after row `j` is swapped with row `swaps[:, j]`, for each `j`."""

    size: Size

    def infer(self, facts: Facts, swaps: TensorType) -> TensorType:
        assert swaps.dtype is DType.INT64
        return swaps.with_size(1, self.size)

    def evaluate(self, result: TensorType, swaps: Array) -> Array:
        batch, size = result.static_shape
        for bad in swaps[(swaps < 0) | (swaps >= size)][:1]:
            raise RunError(f"index {bad} is out of range for a dimension of size {size}.")
        order, each = np.tile(np.arange(size), (batch, 1)), np.arange(batch)
        for j, other in enumerate(swaps.T):
            order[each, j], order[each, other] = order[each, other], order[each, j]
        return order


@dataclass(frozen=True, eq=False)
class FactorCholesky(Elimination):
    """The lower factor, from the lower triangle. What is above the diagonal stays as it is.

    At the first pivot that is not positive, it stores that on the diagonal and stops.
    """

    def infer(self, facts: Facts, x: TensorType) -> TensorType:
        _square(facts, x)
        return x

    def evaluate(self, result: TensorType, x: Array) -> Array:
        factors = x.copy()
        for a in factors:
            for j in range(len(a)):
                a[j, j] = _cancelled(a[j, j], a[j, :j] @ a[j, :j], self.noise)
                if not a[j, j] > 0:
                    break
                a[j, j] = np.sqrt(a[j, j])
                a[j + 1 :, j] = (a[j + 1 :, j] - a[j + 1 :, :j] @ a[j, :j]) / a[j, j]
        return factors


@dataclass(frozen=True, eq=False)
class SolveTriangular(Operator):
    """The `x` with `a @ x == b`. It reads one triangle of `a`, without the diagonal if `unit`."""

    upper: bool
    unit: bool

    def infer(self, facts: Facts, a: TensorType, b: TensorType) -> TensorType:
        facts.unify(a.shape[0], b.shape[0])
        facts.unify(_square(facts, a), b.shape[1])
        return b

    def evaluate(self, result: TensorType, a: Array, b: Array) -> Array:
        x, size = b.copy(), a.shape[1]
        for i in reversed(range(size)) if self.upper else range(size):
            known = slice(i + 1, size) if self.upper else slice(i)
            x[:, i] -= (a[:, i, None, known] @ x[:, known])[:, 0]
            x[:, i] /= 1 if self.unit else a[:, i, i, None]
        return x


def _reflect(rows: Array, reflector: Array, scale: Array, j: int) -> None:
    vector = np.concatenate([np.ones((len(rows), 1)), reflector[:, j + 1 :]], 1)
    shares = rows[:, :, j:] @ vector[:, :, None] * scale[:, None, None]
    rows[:, :, j:] -= shares * vector[:, None]


@dataclass(frozen=True, eq=False)
class FactorQr(Operator):
    """Householder's QR of the transposed matrix, with LAPACK's signs.

    Row `j` holds column `j` of R up to the diagonal, then reflector `j` without its leading 1, and
    in one more column that reflector's scale.
    """

    def infer(self, facts: Facts, x: TensorType) -> TensorType:
        return x.with_size(2, x.shape[2] + 1)

    def evaluate(self, result: TensorType, x: Array) -> Array:
        packed = np.pad(x, ((0, 0), (0, 0), (0, 1)))
        a = packed[:, :, :-1]
        for j in range(min(x.shape[1:])):
            head, tail = a[:, j, j].copy(), np.square(a[:, j, j + 1 :]).sum(1)
            new = np.where(tail == 0, head, -np.copysign(np.sqrt(head * head + tail), head))
            packed[:, j, -1] = np.where(tail == 0, 0, (new - head) / new)
            a[:, j, j + 1 :] /= np.where(tail == 0, 1, head - new)[:, None]
            a[:, j, j] = new
            _reflect(a[:, j + 1 :], a[:, j], packed[:, j, -1], j)
        return packed


@dataclass(frozen=True, eq=False)
class Reflect(Operator):
    """Each row of `x` after the reflectors, which are rows as `FactorQr` has them, in turn."""

    last_first: bool

    def infer(
        self, facts: Facts, x: TensorType, reflectors: TensorType, scales: TensorType
    ) -> TensorType:
        for size, needed in zip(reflectors.shape, (*scales.shape, x.shape[2]), strict=True):
            facts.unify(size, needed)
        facts.unify(x.shape[0], scales.shape[0])
        return x

    def evaluate(self, result: TensorType, x: Array, reflectors: Array, scales: Array) -> Array:
        rows = x.copy()
        for j in range(scales.shape[1])[:: -1 if self.last_first else 1]:
            _reflect(rows, reflectors[:, j], scales[:, j], j)
        return rows


@dataclass(frozen=True, eq=False)
class Orthogonalise(Operator):
    """Rotates pairs of rows until their first `width` columns are orthogonal: one-sided Jacobi.

    The elements are at most about 1, so that their squares are finite.
    """

    width: Size

    def infer(self, facts: Facts, x: TensorType) -> TensorType:
        return x

    def evaluate(self, result: TensorType, x: Array) -> Array:
        # Rows of an odd and an even place are paired and then change places, so each meets each.
        a, count = x.copy(), x.shape[1]
        order = np.arange(count)
        for _ in range(MAX_SWEEPS):
            moved = False
            for turn in range(count):
                places = np.arange(turn % 2, count - 1, 2)
                left, right = order[places], order[places + 1]
                order[places], order[places + 1] = right, left
                p, q = a[:, left], a[:, right]
                pp, qq, pq = (
                    (u * v)[..., : self.width].sum(2, keepdims=True)
                    for u, v in ((p, p), (q, q), (p, q))
                )
                turns = abs(pq) > ORTHOGONAL * np.sqrt(pp) * np.sqrt(qq) + 1e-150
                moved |= bool(turns.any())
                ratio = (qq - pp) / (2 * pq)
                tangent = np.where(turns, np.copysign(1, ratio), 0) / np.where(
                    turns, abs(ratio) + np.hypot(1, ratio), 1
                )
                cosine = 1 / np.hypot(1, tangent)
                a[:, left], a[:, right] = cosine * (p - tangent * q), cosine * (q + tangent * p)
            if not moved:
                break
        return a
