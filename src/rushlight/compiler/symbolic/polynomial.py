"""The normal form of an integer expression: a sum of products of atoms.

An atom is a symbol, or an operation such as `//` that sums and products do not pass through.
A coefficient is a fraction only where the atoms are known to be multiples of its denominator.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import TypeAlias

from rushlight.compiler.symbolic.dag import Op
from rushlight.compiler.symbolic.expr import Expr, Size, floor_divide, product

Monomial: TypeAlias = tuple[Expr, ...]
Coefficient: TypeAlias = int | Fraction


def _atom_order(atom: Expr) -> tuple[bool, str, bytes]:
    return atom.op is not Op.SYMBOL, atom.name, atom.digest


def monomial_order(monomial: Monomial) -> tuple[int, list[tuple[bool, str, bytes]]]:
    return -len(monomial), [_atom_order(atom) for atom in monomial]


def without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    """`monomial / factors`, if that is a monomial."""
    rest = list(monomial)
    for factor in factors:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


def _plain(coefficient: Coefficient) -> Coefficient:
    return coefficient.numerator if coefficient.denominator == 1 else coefficient


def _wrap(terms: dict[Monomial, Coefficient]) -> Polynomial:
    """For terms that need no tidying: none is zero, and whole coefficients are `int`."""
    polynomial = object.__new__(Polynomial)
    polynomial.terms = terms
    return polynomial


class Polynomial:
    __slots__ = ("terms",)

    def __init__(self, terms: Iterable[tuple[Monomial, Coefficient]] = ()) -> None:
        total: dict[Monomial, Coefficient] = {}
        for monomial, coefficient in terms:
            total[monomial] = total.get(monomial, 0) + coefficient
        self.terms = {m: _plain(c) for m, c in total.items() if c}

    @staticmethod
    def of(value: Coefficient | Expr) -> Polynomial:
        """A constant, or a lone atom."""
        if isinstance(value, Expr):
            return _wrap({(value,): 1})
        return _wrap({(): _plain(value)} if value else {})

    def __add__(self, other: Polynomial | Coefficient) -> Polynomial:
        terms = other.terms.items() if isinstance(other, Polynomial) else [((), other)]
        total = self.terms.copy()
        for monomial, coefficient in terms:
            if combined := total.get(monomial, 0) + coefficient:
                total[monomial] = combined if type(combined) is int else _plain(combined)
            else:
                total.pop(monomial, None)
        return _wrap(total)

    def __neg__(self) -> Polynomial:
        return _wrap({m: -c for m, c in self.terms.items()})

    def __sub__(self, other: Polynomial | Coefficient) -> Polynomial:
        return self + -other

    def __mul__(self, other: Polynomial | Coefficient) -> Polynomial:
        if not isinstance(other, Polynomial):
            return _wrap({m: _plain(c * other) for m, c in self.terms.items()} if other else {})
        if other.is_constant:
            return self * other.offset
        if self.is_constant:
            return other * self.offset
        return Polynomial(
            (tuple(sorted(m + n, key=_atom_order)) if m and n else m + n, c * d)
            for m, c in self.terms.items()
            for n, d in other.terms.items()
        )

    @property
    def offset(self) -> Coefficient:
        return self.terms.get((), 0)

    @property
    def is_constant(self) -> bool:
        return not any(self.terms)

    @property
    def denominator(self) -> int:
        return math.lcm(*(c.denominator for c in self.terms.values()))

    def ordered(self) -> list[tuple[Monomial, Coefficient]]:
        if len(self.terms) < 2:
            return list(self.terms.items())
        return sorted(self.terms.items(), key=lambda term: monomial_order(term[0]))

    def atoms(self) -> list[Expr]:
        return sorted({atom for monomial in self.terms for atom in monomial}, key=_atom_order)

    def lone_atom(self) -> tuple[Coefficient, Expr] | None:
        """`(c, atom)` if this is `c*atom` plus a constant."""
        match [term for term in self.terms.items() if term[0]]:
            case [((atom,), coefficient)]:
                return coefficient, atom
        return None

    def split(self, atom: Expr) -> tuple[Polynomial, Polynomial]:
        """`(slope, rest)` such that this is `slope*atom + rest`, and `rest` lacks the atom."""
        slope = ((without(m, (atom,)) or (), c) for m, c in self.terms.items() if atom in m)
        return _wrap(dict(slope)), _wrap({m: c for m, c in self.terms.items() if atom not in m})

    def to_expr(self) -> Size:
        scale = self.denominator
        total: Size = 0
        for monomial, coefficient in sorted(self.ordered(), key=lambda t: (not t[0], t[1] < 0)):
            total = total + int(coefficient * scale) * product(monomial)
        return floor_divide(total, scale)
