"""Decides whether a polynomial can be negative, from what is known of its atoms."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from fractions import Fraction

from rushlight.compiler.symbolic import interval
from rushlight.compiler.symbolic.dag import Op
from rushlight.compiler.symbolic.expr import Expr, Size
from rushlight.compiler.symbolic.interval import Interval
from rushlight.compiler.symbolic.polynomial import Polynomial

# A proof replaces at most DEPTH atoms in a row, and gives up after STEPS replacements in all.
DEPTH = 6
STEPS = 48

_OPAQUE = (Op.SYMBOL, Op.ADD)  # a sum is an atom when it is too long to look into


class Prover:
    def __init__(self, normal: Callable[[Size], Polynomial]) -> None:
        self.normal = normal
        self.ranges: dict[Expr, Interval] = {}
        self.upper_bounds: dict[Expr, tuple[Polynomial, ...]] = {}
        self.lower_bounds: dict[Expr, tuple[Polynomial, ...]] = {}
        self._steps = 0

    def copy(self, normal: Callable[[Size], Polynomial]) -> Prover:
        prover = Prover(normal)
        prover.ranges = dict(self.ranges)
        prover.upper_bounds, prover.lower_bounds = dict(self.upper_bounds), dict(self.lower_bounds)
        return prover

    def range_of(self, atom: Expr) -> Interval:
        return self.ranges.get(atom, atom.bounds)

    def narrow(self, atom: Expr, bounds: Interval) -> None:
        self.ranges[atom] = interval.intersection(self.range_of(atom), bounds)

    def bounds(self, polynomial: Polynomial) -> Interval:
        total, ranges = Interval(0, 0), self.ranges
        for monomial, coefficient in polynomial.terms.items():
            term = Interval(coefficient, coefficient)
            for atom in monomial:
                term = interval.multiply(term, ranges.get(atom, atom.bounds))
            total = interval.add(total, term)
        return total

    def integer_bounds(self, polynomial: Polynomial) -> Interval:
        low, high = self.bounds(polynomial)
        return Interval(
            low if math.isinf(low) else math.ceil(low),
            high if math.isinf(high) else math.floor(high),
        )

    def assume_nonnegative(self, polynomial: Polynomial) -> None:
        """Records the bound that `polynomial >= 0` puts on each atom that it is linear in."""
        for atom in polynomial.atoms():
            slope, rest = polynomial.split(atom)
            if not slope.is_constant:
                continue
            bound = rest * Fraction(-1, slope.offset)
            low, high = self.bounds(bound)
            if slope.offset > 0:
                self.narrow(atom, Interval(low if math.isinf(low) else math.ceil(low), math.inf))
            else:
                self.narrow(
                    atom, Interval(-math.inf, high if math.isinf(high) else math.floor(high))
                )
            if not bound.is_constant:
                table = self.lower_bounds if slope.offset > 0 else self.upper_bounds
                table[atom] = (*table.get(atom, ()), bound)

    def is_unbounded(self, polynomial: Polynomial) -> bool:
        """A quick way to see that no proof can succeed: some term is a symbol that nothing ties."""
        if any(len(m) > 1 or (m and m[0].op not in _OPAQUE) for m in polynomial.terms):
            return False
        return any(
            atom.op is Op.SYMBOL
            and self.range_of(atom) == interval.UNBOUNDED
            and atom not in self.upper_bounds
            and atom not in self.lower_bounds
            for monomial in polynomial.terms
            for atom in monomial
        )

    def nonnegative(self, polynomial: Polynomial) -> bool:
        """True if an integer-valued polynomial is proved to be at least 0."""
        outer, self._steps = self._steps, STEPS
        try:
            return self._above(polynomial + 1, DEPTH)
        finally:
            self._steps = outer

    def _above(self, polynomial: Polynomial, depth: int) -> bool:
        """Proves `polynomial > 0` by replacing one atom after another by its worst case."""
        low, high = self.bounds(polynomial)
        if low > 0:
            return True
        if high <= 0 or depth == 0:
            return False
        # Compound atoms first, since their bounds bring in the symbols that may then cancel.
        for atom in reversed(polynomial.atoms()):
            slope, rest = polynomial.split(atom)
            slope_bounds = self.bounds(slope)
            candidates: list[list[Polynomial]] = []
            if slope_bounds.low >= 0 or slope_bounds.high <= 0:
                candidates += ([bound] for bound in self._extremes(atom, slope_bounds.low >= 0))
            if atom.op in (Op.MINIMUM, Op.MAXIMUM, Op.SELECT):
                candidates.append([self.normal(arg) for arg in atom.args[-2:]])
            limit = self.range_of(atom)[slope_bounds.low < 0]
            nonlinear = any(len(monomial) > 1 for monomial in polynomial.terms)
            if (
                nonlinear
                and not math.isinf(limit)
                and (slope_bounds.low >= 0 or slope_bounds.high <= 0)
            ):
                candidates.append([Polynomial.of(limit)])
            for cases in candidates:
                self._steps -= 1
                if self._steps < 0:
                    return False
                if all(self._above(slope * case + rest, depth - 1) for case in cases):
                    return True
        return False

    def _extremes(self, atom: Expr, lower: bool) -> Iterator[Polynomial]:
        """Polynomials that are known to be at most (`lower`) or at least the atom."""
        yield from (self.lower_bounds if lower else self.upper_bounds).get(atom, ())
        if atom.op is (Op.MAXIMUM if lower else Op.MINIMUM):
            yield from map(self.normal, atom.args)
        elif atom.op in (Op.FLOOR_DIVIDE, Op.MODULO):
            dividend, divisor = map(self.normal, atom.args)
            if self.bounds(divisor).low < 0:
                return
            if atom.op is Op.FLOOR_DIVIDE and divisor.is_constant and divisor.offset:
                slack = divisor.offset - 1 if lower else 0
                yield (dividend - slack) * Fraction(1, divisor.offset)
            elif not lower:
                if atom.op is Op.MODULO:
                    yield divisor - 1
                if self.bounds(dividend).low >= 0:
                    yield dividend
