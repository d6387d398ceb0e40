"""Brings expressions to a canonical form, using what has been assumed of their symbols.

A result equals the original wherever the assumptions hold and the original divides by no zero.
"""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

from rushlight.compiler.symbolic import expr, identities, interval
from rushlight.compiler.symbolic.dag import Op, walk
from rushlight.compiler.symbolic.expr import Condition, Expr, Kind, Scalar, Size
from rushlight.compiler.symbolic.interval import Interval
from rushlight.compiler.symbolic.polynomial import Coefficient, Monomial, Polynomial, without
from rushlight.compiler.symbolic.prover import Prover

# A larger sum or product is kept as an atom, so that the work for one node stays bounded.
MAX_TERMS = 24
MAX_SORTED_TERMS = 8
MAX_DEGREE = 12

_RANGE_RULES = {
    Op.FLOOR_DIVIDE: interval.floor_divide,
    Op.MODULO: interval.modulo,
    Op.MINIMUM: interval.minimum,
    Op.MAXIMUM: interval.maximum,
}


class Simplifier:
    def __init__(self) -> None:
        self.prover = Prover(self.normal)
        self.replacements: dict[Expr, Size] = {}  # atoms that equal something simpler
        self.divisors: dict[Expr, int] = {}
        self.truths: dict[Expr, bool] = {}
        self._forms: dict[Expr, Any] = {}  # a Polynomial for an integer, else the simplified value
        self._simplified: dict[Expr, Size] = {}

    def copy(self) -> Simplifier:
        other = Simplifier()
        other.prover = self.prover.copy(other.normal)
        other.replacements, other.divisors = dict(self.replacements), dict(self.divisors)
        other.truths = dict(self.truths)
        return other

    def forget_forms(self) -> None:
        """To be called when an assumption is added, since it may allow simpler forms."""
        self._forms.clear()
        self._simplified.clear()

    def simplify(self, value: Scalar) -> Any:
        if not isinstance(value, Expr):
            return value
        if value.kind is not Kind.INTEGER:
            return self._form(value)
        if value not in self._simplified:
            polynomial = self.normal(value)
            if self._is_long_sum(value, polynomial):
                result = expr.rebuild(value, map(self.simplify, value.args))
                self._forms.setdefault(result, polynomial)
            else:
                result = self._to_expr(polynomial)
            self._simplified[value] = result
            if isinstance(result, Expr) and self._forms[result] is polynomial:
                self._simplified[result] = result
        return self._simplified[value]

    def _is_long_sum(self, value: Expr, polynomial: Polynomial) -> bool:
        """One in which nothing cancels. It keeps its order, so running sums share their parts."""
        if value.op is not Op.ADD or len(polynomial.terms) <= MAX_SORTED_TERMS:
            return False
        counts = [len(self.normal(arg).terms) for arg in value.args]
        return sum(counts) == len(polynomial.terms) and all(counts)

    def is_open(self, comparison: Expr, a: Size, b: Size) -> bool:
        """True if a new comparison of `a` and `b` plainly cannot be decided."""
        return comparison not in self._forms and self.prover.is_unbounded(
            self.normal(b) - self.normal(a)
        )

    def normal(self, value: Size) -> Polynomial:
        if not isinstance(value, Expr):
            return Polynomial.of(value)
        return self._form(value)  # type: ignore[no-any-return]

    def _form(self, value: Expr) -> Any:
        forms = self._forms
        if value not in forms:
            for node in walk(value, forms):
                # A proof about this node may meet the node again, in a bound of its parts. There
                # it stands for itself.
                if node.kind is Kind.INTEGER:
                    forms[node] = Polynomial.of(node)
                    forms[node] = self._integer(node)
                else:
                    forms[node] = node
                    forms[node] = self._other(node)
        return forms[value]

    def _to_expr(self, polynomial: Polynomial) -> Size:
        result = polynomial.to_expr()
        if isinstance(result, Expr):
            self._forms.setdefault(result, polynomial)
        return result

    def _atom(self, value: Size) -> Polynomial:
        if not isinstance(value, Expr):
            return Polynomial.of(value)
        if value in self.replacements:
            return self.normal(self.replacements[value])
        low, high = self.prover.range_of(value)
        return Polynomial.of(low if low == high else value)

    def _compound(self, op: Op, a: Polynomial, b: Polynomial) -> Polynomial:
        x, y = self._to_expr(a), self._to_expr(b)
        value = expr.CONSTRUCTORS[op](x, y)
        if not isinstance(value, Expr) or value is x or value is y:
            return self.normal(value)
        bounds = self.prover.integer_bounds
        self.prover.narrow(value, _RANGE_RULES[op](bounds(a), bounds(b)))
        return self._atom(value)

    def _integer(self, node: Expr) -> Polynomial:
        if node.op is Op.SYMBOL:
            return self._atom(node)
        if node.op in (Op.SELECT, Op.TO_INTEGER):
            value = expr.rebuild(node, map(self.simplify, node.args))
            return self._atom(value) if value is node else self.normal(value)
        a, b = map(self.normal, node.args)
        if node.op in (Op.ADD, Op.MULTIPLY):
            result = (
                identities.without_remainders(a + b, self.normal) if node.op is Op.ADD else a * b
            )
            if len(result.terms) <= MAX_TERMS and all(len(m) <= MAX_DEGREE for m in result.terms):
                return result
            whole = expr.rebuild(node, map(self.simplify, node.args))
            return Polynomial.of(whole)
        if node.op is Op.FLOOR_DIVIDE:
            return self._floor_divide(a, b)
        if node.op is Op.MODULO:
            return self._modulo(a, b)
        smaller = node.op is Op.MINIMUM
        if self.prover.nonnegative(b - a):
            return a if smaller else b
        if self.prover.nonnegative(a - b):
            return b if smaller else a
        a, b = sorted((a, b), key=lambda p: (p.is_constant, expr.digest_of(p.to_expr())))
        return self._compound(node.op, a, b)

    def _whole(self, monomial: Monomial, coefficient: Coefficient) -> bool:
        multiple = math.prod(self.divisors.get(atom, 1) for atom in monomial)
        return (coefficient * multiple).denominator == 1

    def _divide(self, a: Polynomial, b: Polynomial) -> tuple[Polynomial, Polynomial]:
        """An integer-valued `quotient` and a `rest` such that `a == quotient*b + rest`."""
        lead, lead_coefficient = b.ordered()[0]
        quotient, rest = Polynomial(), a
        for monomial, _ in a.ordered():
            factor = without(monomial, lead)
            if factor is not None and monomial in rest.terms:
                whole, excess = divmod(rest.terms[monomial], lead_coefficient)
                if excess and not self.divisors:
                    continue
                ratio = Fraction(rest.terms[monomial], lead_coefficient) if excess else whole
                if self._whole(factor, ratio):
                    term = Polynomial([(factor, ratio)])
                    quotient, rest = quotient + term, rest - term * b
        if b.is_constant and lead_coefficient > 0:
            carry = rest.offset // lead_coefficient
            return quotient + carry, rest - carry * lead_coefficient
        if len(b.terms) > 1 and rest.terms and not self._is_remainder(rest, b):
            return Polynomial(), a
        return quotient, rest

    def _is_remainder(self, rest: Polynomial, divisor: Polynomial) -> bool:
        return self.prover.nonnegative(rest) and self.prover.nonnegative(divisor - rest - 1)

    def _floor_divide(self, a: Polynomial, b: Polynomial) -> Polynomial:
        if not b.terms:
            return self._compound(Op.FLOOR_DIVIDE, a, b)
        if b.is_constant and b.offset < 0:
            a, b = -a, -b
        if b.is_constant and isinstance(b.offset, int):
            a = identities.unclamped(a, b.offset, self.prover) or a
        quotient, rest = self._divide(a, b)
        if not rest.terms or self._is_remainder(rest, b):
            return quotient
        if not b.is_constant:
            if (factored := identities.common_factor(rest, b)) is not None:
                return quotient + self._floor_divide(*factored[1:])
            return quotient + self._compound(Op.FLOOR_DIVIDE, rest, b)
        rest, divisor = rest * rest.denominator, int(b.offset) * rest.denominator
        common = math.gcd(divisor, *(int(c) for m, c in rest.terms.items() if m))
        rest = (rest - rest.offset % common) * Fraction(1, common)
        divisor //= common
        match rest.lone_atom():
            case (1, Expr(op=Op.FLOOR_DIVIDE, args=(inner, int(first)))) if first > 0:
                merged = self.normal(inner) + rest.offset * first
                return quotient + self._floor_divide(merged, Polynomial.of(first * divisor))
        return quotient + self._compound(Op.FLOOR_DIVIDE, rest, Polynomial.of(divisor))

    def _modulo(self, a: Polynomial, b: Polynomial) -> Polynomial:
        rest = self._divide(a, b)[1] if b.terms else a
        if b.terms and (not rest.terms or self._is_remainder(rest, b)):
            return rest
        if (factored := identities.common_factor(rest, b)) is not None:
            return factored[0] * self._modulo(*factored[1:])
        if (plainer := identities.inner_remainder_dropped(rest, b)) is not None:
            return self._modulo(self.normal(plainer), b)
        return self._compound(Op.MODULO, rest, b)

    def _other(self, node: Expr) -> Scalar:
        result: Scalar
        if node.op in (Op.EQUAL, Op.AT_MOST) and expr.kind_of(node.args[0]) is Kind.INTEGER:
            difference = self.normal(node.args[1]) - self.normal(node.args[0])
            if node.op is Op.EQUAL:
                difference = identities.without_remainders(difference, self.normal)
            result = self._zero(difference) if node.op is Op.EQUAL else self._positive(difference)
        else:
            result = expr.rebuild(node, map(self.simplify, node.args))
            if node.op is Op.NOT and isinstance(result, Expr) and result.op is Op.AT_MOST:
                result = self.simplify(result)
        return self.truths.get(result, result) if isinstance(result, Expr) else result

    def _sides(self, difference: Polynomial) -> tuple[Size, Size]:
        """`(left, right)` with no negative coefficient, such that `right - left == difference`."""
        right = Polynomial(term for term in difference.terms.items() if term[1] > 0)
        return self._to_expr(right - difference), self._to_expr(right)

    def _positive(self, difference: Polynomial) -> Condition:
        """The condition `difference >= 0`."""
        if self.prover.nonnegative(difference):
            return True
        if self.prover.nonnegative(-difference - 1):
            return False
        difference, common = _without_fractions(difference)
        difference = (difference - difference.offset % common) * Fraction(1, common)
        match difference.lone_atom():
            case (sign, Expr(op=Op.FLOOR_DIVIDE, args=(inner, int(divisor)))) if divisor > 0:
                slack = 0 if sign > 0 else divisor - 1
                return self._positive(
                    self.normal(inner) * sign + difference.offset * divisor + slack
                )
            case (sign, Expr(op=Op.MINIMUM | Op.MAXIMUM) as atom) if int in map(type, atom.args):
                # The constant side did not settle the question, so the other side does.
                other = next(arg for arg in atom.args if isinstance(arg, Expr))
                return self._positive(self.normal(other) * sign + difference.offset)
        return expr.at_most(*self._sides(difference))

    def _zero(self, difference: Polynomial) -> Condition:
        """The condition `difference == 0`."""
        if difference.is_constant:
            return not difference.terms
        difference, common = _without_fractions(difference)
        if difference.offset % common:
            return False
        difference = difference * Fraction(1, common)
        if difference.ordered()[0][1] > 0:
            difference = -difference
        if (multiple := self._as_remainder(difference)) is not None:
            return multiple
        for identity in (identities.equal_quotients, identities.whole_tiles):
            if (plainer := identity(difference, self.prover)) is not None:
                return self.simplify(plainer)  # type: ignore[no-any-return]
        for side in (difference, -difference):
            if self.prover.nonnegative(side):
                bound = self._positive(-side)
                if not isinstance(bound, Expr):
                    return bound
        # `min(a, b) == a` reads better, and tells the prover more, as `a <= b`.
        for atom in difference.atoms():
            if atom.op in (Op.MINIMUM, Op.MAXIMUM):
                for a, b in (atom.args, atom.args[::-1]):
                    slope, rest = difference.split(atom)
                    if slope.is_constant and not (slope * self.normal(a) + rest).terms:
                        gap = self.normal(b) - self.normal(a)
                        return self._positive(gap if atom.op is Op.MINIMUM else -gap)
        for atom in difference.atoms():
            slope, rest = difference.split(atom)
            if not rest.terms and not slope.is_constant:
                return expr.either(self._zero(Polynomial.of(atom)), self._zero(slope))
        match difference.lone_atom():
            case (sign, Expr(op=Op.MINIMUM | Op.MAXIMUM, args=(other, int(limit)))):
                if limit * sign + difference.offset:
                    return self._zero(self.normal(other) * sign + difference.offset)
        return expr.equal(*self._sides(difference))

    def _as_remainder(self, difference: Polynomial) -> Condition | None:
        """`n == 2 * ((n + 1) // 2)` as `n % 2 == 0`, from which more can be learnt."""
        for atom in difference.atoms():
            match atom.op, atom.args:
                case Op.FLOOR_DIVIDE, (inner, int(divisor)) if divisor > 0:
                    dividend = self.normal(inner)
                    for side in (difference, -difference):
                        rest = dividend - Polynomial.of(atom) * divisor - side
                        if rest.is_constant and 0 <= rest.offset < divisor:
                            shifted = (dividend - dividend.offset).to_expr()
                            wanted = int(rest.offset - dividend.offset) % divisor
                            return self.simplify(expr.equal(shifted % divisor, wanted))  # type: ignore[no-any-return]
        return None

    def bounds(self, value: Size) -> Interval:
        return self.prover.integer_bounds(self.normal(value))


def _without_fractions(polynomial: Polynomial) -> tuple[Polynomial, int]:
    """A positive multiple with whole coefficients, and the divisor common to all but the offset."""
    polynomial = polynomial * polynomial.denominator
    return polynomial, math.gcd(*(int(c) for m, c in polynomial.terms.items() if m)) or 1
