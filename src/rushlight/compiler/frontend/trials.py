"""Chooses the sizes at which a compiled method is compared with PyTorch."""

import math
from collections.abc import Callable, Iterable

from rushlight.compiler.frontend.cases import TracedMethod
from rushlight.compiler.frontend.declaration import Sizes
from rushlight.compiler.symbolic import expr
from rushlight.compiler.symbolic.expr import Expr

_VALUES_TRIED = 512  # for each symbol
_SYMBOLS_VARIED = 16
_SMALL = 12  # an odd size is larger than an example up to this, and else smaller, to stay quick
_LARGE = 67  # more than a vector, a register tile or a block of attention holds
_MOST_MADE_LARGE = 4
# The inputs of a trial have at most this many elements, or twice the example's if that is more.
_MOST_ELEMENTS = 2**16


class _Search:
    def __init__(self, method: TracedMethod, most_elements: int = _MOST_ELEMENTS) -> None:
        self._method, self._declaration = method, method.source.declaration
        self.start, facts = method.variants[0].sizes, method.variants[0].facts
        symbols = self._declaration.examples
        self._equal = {s: facts.simplify(s) for s in symbols if s in facts.eliminated}
        self.free = [symbol for symbol in symbols if symbol not in self._equal][:_SYMBOLS_VARIED]
        self._budget = max(most_elements, 2 * self._elements(self.start))

    def _elements(self, sizes: Sizes) -> int:
        size_of = expr.Substitution(sizes)
        return sum(math.prod(map(size_of, port.shape)) for port in self._declaration.ports)

    def changed(self, sizes: Sizes, symbol: Expr, value: int) -> Sizes | None:
        new = {**sizes, symbol: value}
        new |= {other: expr.substitute(formula, new) for other, formula in self._equal.items()}
        fits = self._declaration.allows(new) and self._elements(new) <= self._budget
        return new if fits and self._method.broken_by(new) is None else None

    def first(self, sizes: Sizes, symbol: Expr, values: Iterable[int]) -> Sizes:
        return next(filter(None, (self.changed(sizes, symbol, value) for value in values)), sizes)

    def each(self, values: Callable[[Expr, Sizes], Iterable[int]]) -> Sizes:
        """Every symbol at the first of its `values` that the method accepts."""
        sizes = self.start
        for symbol in self.free:
            sizes = self.first(sizes, symbol, values(symbol, sizes))
        return sizes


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


def trial_sizes(method: TracedMethod) -> list[Sizes]:
    """The example, the smallest sizes, odd ones, each special case, and each size being 0.

    And each of the first few sizes being large, with the others at their smallest.
    """
    search = _Search(method)
    least = search.each(_smallest)
    candidates = [method.source.declaration.examples, least, search.each(_odd)]
    candidates += (variant.sizes for variant in method.variants[1:])
    candidates += filter(None, (search.changed(search.start, x, 0) for x in search.free))
    for symbol in search.free[:_MOST_MADE_LARGE]:
        aim = max(_LARGE, search.start[symbol] * 3 // 2)
        candidates.append(search.first(least, symbol, range(aim, aim + _LARGE)))
    return [sizes for sizes in _unique(candidates) if method.broken_by(sizes) is None]


def sizes_around(method: TracedMethod, thresholds: Iterable[int]) -> list[Sizes]:
    """Each symbol in turn at and beside each threshold, where the general trace accepts that."""
    search = _Search(method, 64 * _MOST_ELEMENTS)
    values = [value for n in thresholds for value in (n - 1, n, n + 1)]
    found = (search.changed(search.start, x, value) for x in search.free for value in values)
    return _unique(filter(None, found))
