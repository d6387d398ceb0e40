"""Chooses the sizes at which a compiled method is compared with its source."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from rushlight.compiler.signature.declaration import Declaration, Sizes
from rushlight.compiler.symbolic import Expr, Facts, expr
from rushlight.sizes.solver import move

_VALUES_TRIED = 512  # for each symbol
_SYMBOLS_VARIED = 16
_SMALL = 12  # an odd size is larger than an example up to this, and else smaller, to stay quick
_LARGE = 67  # more than a vector, a register tile or a block of attention holds
_MOST_MADE_LARGE = 4
# The inputs of a trial have at most this many elements, or twice the example's if that is more.
_MOST_ELEMENTS = 2**16


class SizeSpace(NamedTuple):
    """The sizes that a traced method accepts."""

    declaration: Declaration
    general: Sizes  # those of its general trace
    facts: Facts  # all that holds there
    special: Sequence[Sizes]  # those of its other traces
    accepts: Callable[[Sizes], bool]


class _Search:
    def __init__(self, space: SizeSpace, most_elements: int = _MOST_ELEMENTS) -> None:
        self._space, symbols, facts = space, space.declaration.examples, space.facts
        self._equal = {s: facts.simplify(s) for s in symbols if s in facts.eliminated}
        self.free = [symbol for symbol in symbols if symbol not in self._equal][:_SYMBOLS_VARIED]
        self._budget = max(most_elements, 2 * self._elements(space.general))

    def _elements(self, sizes: Sizes) -> int:
        size_of = expr.Substitution(sizes)
        return sum(math.prod(map(size_of, port.shape)) for port in self._space.declaration.ports)

    def _completed(self, sizes: Sizes) -> Sizes:
        return {**sizes, **{s: expr.substitute(value, sizes) for s, value in self._equal.items()}}

    def _is_unfit(self, sizes: Sizes) -> bool:
        space, sizes = self._space, self._completed(sizes)
        is_allowed = space.declaration.allows(sizes) and self._elements(sizes) <= self._budget
        return not (is_allowed and space.accepts(sizes))

    def first(self, sizes: Sizes, symbol: Expr, values: Iterable[int]) -> Sizes:
        return self._completed(move(sizes, symbol, values, self._is_unfit))

    def each(self, values: Callable[[Expr, Sizes], Iterable[int]]) -> Sizes:
        """Every symbol at the first of its `values` that the method accepts."""
        sizes = self._space.general
        for symbol in self.free:
            sizes = self.first(sizes, symbol, values(symbol, sizes))
        return sizes

    def one_at_a_time(self, values: Sequence[int]) -> list[Sizes]:
        """The general sizes with one symbol at one of the values, where the method accepts that."""
        start = self._space.general
        moved = (self.first(start, symbol, [value]) for symbol in self.free for value in values)
        return [sizes for sizes in _unique(moved) if sizes != start]


def _smallest(symbol: Expr, sizes: Sizes) -> Iterable[int]:
    return range(1, min(sizes[symbol], _VALUES_TRIED))


def _odd(symbol: Expr, sizes: Sizes) -> Iterable[int]:
    now = sizes[symbol]
    aim = now + 1 if now <= _SMALL else now * 2 // 3
    nearby = range(max(aim - _VALUES_TRIED // 2, 2), max(now, 0) * 2 + _SMALL)[:_VALUES_TRIED]
    taken = set(sizes.values())
    return sorted(nearby, key=lambda n: (n in taken, n % 2 == 0, abs(n - aim)))


def _unique(candidates: Iterable[Sizes]) -> list[Sizes]:
    return list({frozenset(sizes.items()): sizes for sizes in candidates}.values())


def trial_sizes(space: SizeSpace) -> list[Sizes]:
    """The example, the smallest sizes, odd ones, each special case, and each size being 0.

    And each of the first few sizes being large, with the others at their smallest.
    """
    search = _Search(space)
    least = search.each(_smallest)
    candidates = [space.declaration.examples, least, search.each(_odd)]
    candidates += space.special
    candidates += search.one_at_a_time([0])
    for symbol in search.free[:_MOST_MADE_LARGE]:
        aim = max(_LARGE, space.general[symbol] * 3 // 2)
        candidates.append(search.first(least, symbol, range(aim, aim + _LARGE)))
    return [sizes for sizes in _unique(candidates) if space.accepts(sizes)]


def sizes_around(space: SizeSpace, thresholds: Iterable[int]) -> list[Sizes]:
    """Each symbol in turn at and beside each threshold, where the general trace accepts that."""
    values = [value for n in thresholds for value in (n - 1, n, n + 1)]
    return _Search(space, 64 * _MOST_ELEMENTS).one_at_a_time(values)
