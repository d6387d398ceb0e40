"""Identities of `//` and `%` that padding, cropping, striding and reshaping bring up.

Each gives an expression that equals its operand, for the simplifier to go on with, or None.
"""

import math
from collections.abc import Callable
from fractions import Fraction

from rushlight.compiler.symbolic import expr
from rushlight.compiler.symbolic.dag import Op
from rushlight.compiler.symbolic.expr import Condition, Expr, Size
from rushlight.compiler.symbolic.polynomial import Polynomial, without
from rushlight.compiler.symbolic.prover import Prover


def _by_constant(atom: Expr, op: Op) -> tuple[Size, int] | None:
    """The operands of `x // k` or `x % k`, for a positive integer k."""
    if atom.op is op and isinstance(divisor := atom.args[1], int) and divisor > 0:
        return atom.args[0], divisor
    return None


def _cancels(a: Polynomial, b: Polynomial) -> bool:
    """Whether some term with an atom in it drops out of their sum."""
    return any(term and b.terms.get(term) == -c for term, c in a.terms.items())


def without_remainders(total: Polynomial, normal: Callable[[Size], Polynomial]) -> Polynomial:
    """`n - n % 4` as `4*(n // 4)`, and `n + -n % 4` as `4*((n + 3) // 4)`: plainly multiples."""
    if len(total.terms) < 2:
        return total
    for atom in dict.fromkeys(x for term in total.terms for x in term if x.op is Op.MODULO):
        if (parts := _by_constant(atom, Op.MODULO)) is None:
            continue
        (inner, divisor), (slope, rest) = parts, total.split(atom)
        if divisor == 2 and _cancels(slope * normal(-inner), rest):  # -n % 2 is n % 2
            inner = -inner
        dividend = normal(inner)
        shifted = slope * dividend
        if not _cancels(shifted, rest):
            continue
        if dividend.ordered()[0][1] < 0:
            quotient = -normal((divisor - 1 - inner) // divisor)
        else:
            quotient = normal(inner // divisor)
        other = rest + shifted - slope * quotient * divisor
        if sum(map(bool, other.terms)) < sum(map(bool, total.terms)):
            return without_remainders(other, normal)
    return total


def inner_remainder_dropped(dividend: Polynomial, divisor: Polynomial) -> Size | None:
    """For `% 4`, the dividend `-(n % 8)` as `-n`."""
    if not divisor.is_constant or divisor.offset <= 0:
        return None
    match dividend.lone_atom():
        case (1 | -1 as sign, atom) if parts := _by_constant(atom, Op.MODULO):
            if parts[1] % divisor.offset == 0 and isinstance(dividend.offset, int):
                return int(sign) * parts[0] + dividend.offset
    return None


def common_factor(a: Polynomial, b: Polynomial) -> tuple[Polynomial, Polynomial, Polynomial] | None:
    """`8*b*n` and `32*b` as `8*b`, `n` and `4`."""
    terms = [*a.terms.items(), *b.terms.items()]
    if not a.terms or not b.terms or any(isinstance(c, Fraction) for _, c in terms):
        return None
    scale, shared = math.gcd(*(int(c) for _, c in terms)), tuple[Expr, ...]()
    for atom in terms[-1][0]:
        if all(without(monomial, (*shared, atom)) is not None for monomial, _ in terms):
            shared += (atom,)
    if scale == 1 and not shared:
        return None
    a, b = (
        Polynomial((without(m, shared) or (), c // scale) for m, c in x.terms.items())
        for x in (a, b)
    )
    return Polynomial([(shared, scale)]), a, b


def unclamped(dividend: Polynomial, divisor: int, prover: Prover) -> Polynomial | None:
    """For `// 2`, the dividend `n - min(n, 1) + 1` as `n`. It is the length of `x[1::2]`."""
    for atom in (term[0] for term in dividend.terms if len(term) == 1):
        match atom.op, atom.args:
            case Op.MINIMUM, (Expr() as inner, int(limit)):
                size = prover.normal(inner)
                rest = dividend + Polynomial.of(atom) - size
                low = prover.integer_bounds(size).low
                if not rest.is_constant or math.isinf(low):
                    continue
                # Below the limit the dividend is `rest`, and its stand-in is no greater.
                if (low - limit + rest.offset) // divisor == rest.offset // divisor:
                    return size - limit + rest
    return None


def equal_quotients(difference: Polynomial, prover: Prover) -> Condition | None:
    """`n // 2 == (n + 1) // 2` as `n % 2 == 0`."""
    match [*difference.terms.items()]:
        case [((first,), a), ((second,), b)] if a == -b:
            x, y = (_by_constant(atom, Op.FLOOR_DIVIDE) for atom in (first, second))
            if x and y and x[1] == y[1]:
                gap = prover.normal(y[0]) - prover.normal(x[0])
                if gap.is_constant:
                    remainder = (x[0] if gap.offset > 0 else y[0]) % x[1]
                    most = x[1] - 1 - abs(int(gap.offset))
                    return expr.at_most(remainder, most) if most else expr.equal(remainder, 0)
    return None


def whole_tiles(difference: Polynomial, prover: Prover) -> Condition | None:
    """`h*w == 16*(h // 4)*(w // 4)` as: both are multiples of 4, or one is 0."""
    if len(difference.terms) != 2:
        return None
    terms = sorted(difference.terms.items(), key=lambda term: term[1] * term[1])
    (sizes, unit), (counts, scale) = terms
    tiles = [parts for atom in counts if (parts := _by_constant(atom, Op.FLOOR_DIVIDE))]
    if (
        not len(sizes) == len(counts) == len(tiles) > 1
        or without(sizes, tuple(size for size, _ in tiles if isinstance(size, Expr))) != ()
        or scale != -unit * math.prod(side for _, side in tiles)
        or any(prover.range_of(size).low < 0 for size in sizes)
    ):
        return None
    condition = expr.every(expr.equal(size % side, 0) for size, side in tiles)
    for size in sizes:
        condition = expr.either(expr.equal(size, 0), condition)
    return condition
