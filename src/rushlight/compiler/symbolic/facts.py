"""What is known of the sizes in a graph, and the constraints that the run must check."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum
from typing import Any, NoReturn, TypeAlias

from rushlight.compiler.site import NOWHERE, Site
from rushlight.compiler.symbolic import expr
from rushlight.compiler.symbolic.dag import Op
from rushlight.compiler.symbolic.expr import Condition, Expr, Kind, Scalar, Size
from rushlight.compiler.symbolic.interval import Interval
from rushlight.compiler.symbolic.polynomial import Polynomial
from rushlight.compiler.symbolic.simplifier import Simplifier
from rushlight.errors import ShapeError

# Pieces of text, and the values that the run writes between them.
Message: TypeAlias = tuple[str | Scalar, ...]


class Truth(Enum):
    YES = "yes"
    NO = "no"
    UNKNOWN = "unknown"

    def __bool__(self) -> NoReturn:
        raise TypeError("compare with Truth.YES or Truth.NO: the answer may be UNKNOWN")


@dataclass(frozen=True)
class Constraint:
    """A condition that the earlier constraints did not prove, in the form that they give it."""

    condition: Expr
    site: Site
    message: Message | None = None  # if it is one of the model's own assertions


class UndecidedError(Exception):
    """The compiler must know something that depends on the data in a tensor."""


class Facts:
    def __init__(self) -> None:
        self._simplifier = Simplifier()
        self._order: dict[Expr, int] = {}
        self.constraints: list[Constraint] = []
        self.examples = expr.Substitution({})  # each input symbol's value in the example
        self.site = NOWHERE  # what is asking, unless `require` is told
        self._outer: list[Constraint] = []
        self._learned: list[Expr] = []  # the constraints, and what was assumed
        self._trusting = False

    def fork(self) -> Facts:
        """Facts for a branch or a loop body: what they add holds there alone."""
        other = Facts()
        other._simplifier = self._simplifier.copy()
        other._order, other.examples = self._order, self.examples
        other._outer = self._outer + self.constraints
        other._learned = self._learned.copy()
        return other

    @property
    def basis(self) -> tuple[list[Expr], ...]:
        """What every answer follows from: what the run checks, all that is taken to hold, and the
        symbols in the order of their declaration."""
        return [c.condition for c in self.constraints], self._learned, list(self._order)

    def declare(self, symbol: Expr, example: Scalar | None = None) -> Expr:
        """Of two symbols that are found equal, the one declared first remains."""
        self._order.setdefault(symbol, len(self._order))
        if example is not None:
            self.examples.values[symbol] = example
        return symbol

    def fresh(self, stem: str, bounds: Interval, kind: Kind = Kind.INTEGER) -> Expr:
        """A new symbol, for a value that comes from data. No user's name can equal its name."""
        return self.declare(expr.symbol(f"{stem}#{len(self._order)}", bounds, kind))

    def counter(self, stem: str, extent: Size) -> Expr:
        """A new symbol that is at least 0 and less than `extent`."""
        symbol = self.fresh(stem, Interval(0, max(self.bounds(extent).high - 1, 0)))
        if isinstance(extent, Expr):
            self._simplifier.prover.upper_bounds[symbol] = (self.normal(extent - 1),)
        return symbol

    def simplify(self, value: Scalar) -> Any:
        return self._simplifier.simplify(value)

    def normal(self, value: Size) -> Polynomial:
        return self._simplifier.normal(value)

    def bounds(self, value: Size) -> Interval:
        return self._simplifier.bounds(value)

    @property
    def eliminated(self) -> dict[Expr, Size]:
        """The symbols that an equality removed, each with what it equals."""
        replacements = self._simplifier.replacements.items()
        return {atom: value for atom, value in replacements if atom.op is Op.SYMBOL}

    def prove(self, condition: Condition) -> Truth:
        match condition:
            case Expr(op=Op.AT_MOST, args=(a, b)) if expr.kind_of(a) is Kind.INTEGER:
                if self._simplifier.is_open(condition, a, b):
                    return Truth.UNKNOWN
        result = self.simplify(condition)
        return Truth.UNKNOWN if isinstance(result, Expr) else Truth.YES if result else Truth.NO

    def proves(self, condition: Condition) -> bool:
        return self.prove(condition) is Truth.YES

    def proves_equal(self, a: Size, b: Size) -> bool:
        return a == b or self.proves(expr.equal(a, b))

    def decide(self, condition: Condition) -> bool:
        """The answer in the example, which becomes a constraint unless it can be proved."""
        condition = self.simplify(condition)
        answer = self.examples(condition)
        if isinstance(answer, Expr):
            raise UndecidedError(f"whether {condition} depends on the data in a tensor")
        self.require(condition if answer else expr.negate(condition))
        return bool(answer)

    def unify(self, a: Size, b: Size) -> Size:
        if a != b:
            self.require(expr.equal(a, b))
        return self.simplify(a)  # type: ignore[no-any-return]

    def require(
        self, condition: Condition, site: Site | None = None, message: Message | None = None
    ) -> None:
        """Adds a constraint. Raises ShapeError if it can never hold."""
        site = site or self.site
        pending = [condition]
        while pending:
            asked = pending.pop()
            simple = self.simplify(asked)
            if simple is False:
                raise ShapeError(self._contradiction(asked, site))
            if simple is True or self._trusting or _holds_in_64_bits(simple):
                continue
            if parts := _conjuncts(simple):
                pending += reversed(parts)
            elif (bound := self._as_bound(simple)) is not None:
                pending.append(bound)
            else:
                self.constraints.append(Constraint(simple, site, message))
                pending += self._learn(simple)

    @contextmanager
    def trusting(self) -> Iterator[None]:
        """Within this, `require` records nothing: for restating what is already known to fit."""
        outer, self._trusting = self._trusting, True
        try:
            yield
        finally:
            self._trusting = outer

    def assume(self, condition: Condition) -> None:
        """Adds what holds by construction, and so needs no check."""
        count = len(self.constraints)
        self.require(condition)
        del self.constraints[count:]

    def _as_bound(self, condition: Expr) -> Condition | None:
        """`n != 0` as `n >= 1`, where the excluded value ends the range."""
        match condition:
            case Expr(op=Op.NOT, args=(Expr(op=Op.EQUAL, args=(a, b)),)):
                for low, high in ((a, b), (b, a)):
                    if expr.kind_of(a) is Kind.INTEGER and self.proves(expr.at_most(low, high)):
                        bound = self.simplify(expr.less(low, high))
                        return bound if bound is not True else None
        return None

    def _learn(self, condition: Expr) -> list[Condition]:
        """Teaches the simplifier a condition, and returns those that must be required with it."""
        known = self._simplifier
        self._learned.append(condition)
        negated = condition.op is Op.NOT
        known.truths[condition.args[0] if negated else condition] = not negated
        further: list[Condition] = []
        if condition.op in (Op.EQUAL, Op.AT_MOST):
            left, right = condition.args
            if expr.kind_of(left) is Kind.INTEGER:
                difference = self.normal(right) - self.normal(left)
                if condition.op is Op.AT_MOST:
                    known.prover.assume_nonnegative(difference)
                else:
                    further = self._learn_zero(difference)
        known.forget_forms()
        return further

    def _learn_zero(self, difference: Polynomial) -> list[Condition]:
        known = self._simplifier
        for symbol in sorted(difference.atoms(), key=lambda atom: -self._order.get(atom, -1)):
            slope, rest = difference.split(symbol)
            if symbol.op is not Op.SYMBOL or not slope.is_constant or abs(slope.offset) != 1:
                continue
            value = (rest * -slope.offset).to_expr()
            others = expr.symbols_in(value)
            # A value from data cannot stand in for a symbol that is needed before it is known.
            position = self._order.get(symbol, -1)
            early = all(not is_fresh(s) or self._order[s] < position for s in others)
            if symbol not in others and early:
                return self._eliminate(symbol, value)
        match difference.lone_atom():
            case (_, Expr(op=Op.MODULO, args=(Expr() as inner, int(divisor))) as atom):
                if not difference.offset and self.normal(inner).terms == {(inner,): 1}:
                    known.divisors[inner] = math.lcm(known.divisors.get(inner, 1), divisor)
                known.replacements[atom] = int(-difference.offset * difference.terms[atom,])
        known.prover.assume_nonnegative(difference)
        known.prover.assume_nonnegative(-difference)
        return []

    def _eliminate(self, symbol: Expr, value: Size) -> list[Condition]:
        """Replaces a symbol, and carries what was known of it over to its value."""
        known = self._simplifier
        known.replacements[symbol] = value
        known.forget_forms()
        for earlier in (self._outer + self.constraints)[:-1]:
            if symbol in expr.symbols_in(earlier.condition):
                carried = expr.substitute(earlier.condition, {symbol: value})
                if self.simplify(carried) is False:
                    raise ShapeError(
                        self._contradiction(expr.equal(symbol, value), self.constraints.pop().site)
                    )
                self.assume(carried)
        low, high = symbol.bounds
        return [
            True if math.isinf(low) else expr.at_most(low, value),
            True if math.isinf(high) else expr.at_most(value, high),
        ]

    def _contradiction(self, condition: Condition, site: Site) -> str:
        if not isinstance(condition, Expr):
            return f"The sizes do not fit together in {site}."
        symbols = set(expr.symbols_in(condition))
        related = []
        for earlier in reversed(self._outer + self.constraints):
            shared = set(expr.symbols_in(earlier.condition))
            if shared & symbols:
                symbols |= shared
                related.append(f"\n  {earlier.condition} is required by {earlier.site}.")
        reason = "these rule that out:" if related else "that can never hold."
        return f"{condition} is required by {site}, but {reason}{''.join(reversed(related))}"


def is_fresh(symbol: Expr) -> bool:
    """Whether a symbol came from `Facts.fresh`, and so not from the inputs' shapes."""
    return "#" in symbol.name


def _holds_in_64_bits(condition: Expr) -> bool:
    """PyTorch guards against overflow with bounds that no register could exceed, or even hold."""
    limit = condition.args[1] if condition.op is Op.AT_MOST else None
    return isinstance(limit, int) and limit >= 2**63 - 1


def _conjuncts(condition: Expr) -> list[Condition]:
    match condition:
        case Expr(op=Op.AND):
            return list(condition.args)
        case Expr(op=Op.NOT, args=(Expr(op=Op.OR) as inner,)):
            return [expr.negate(arg) for arg in inner.args]
    return []
