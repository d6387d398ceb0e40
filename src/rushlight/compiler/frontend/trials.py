"""Chooses the sizes at which a compiled method is compared with PyTorch."""

from collections.abc import Callable, Iterable

from rushlight.compiler.frontend.cases import TracedMethod
from rushlight.compiler.frontend.declaration import Sizes
from rushlight.compiler.symbolic import expr
from rushlight.compiler.symbolic.expr import Expr

_VALUES_TRIED = 512  # for each symbol
_SYMBOLS_VARIED = 16
_SMALL = 12  # an odd size is larger than an example up to this, and else smaller, to stay quick


def trial_sizes(method: TracedMethod) -> list[Sizes]:
    """The example, the smallest sizes, odd ones, each special case, and each size being 0."""
    declaration, general = method.source.declaration, method.variants[0]
    facts = general.facts
    equal = {s: facts.simplify(s) for s in declaration.examples if s in facts.eliminated}
    free = [symbol for symbol in declaration.examples if symbol not in equal][:_SYMBOLS_VARIED]

    def changed(sizes: Sizes, symbol: Expr, value: int) -> Sizes | None:
        new = {**sizes, symbol: value}
        new |= {other: expr.substitute(formula, new) for other, formula in equal.items()}
        return new if declaration.allows(new) and method.broken_by(new) is None else None

    def search(values: Callable[[Expr, Sizes], Iterable[int]]) -> Sizes:
        sizes = general.sizes
        for symbol in free:
            found = (changed(sizes, symbol, value) for value in values(symbol, sizes))
            sizes = next(filter(None, found), sizes)
        return sizes

    def smallest(symbol: Expr, sizes: Sizes) -> Iterable[int]:
        return range(1, min(sizes[symbol], _VALUES_TRIED))

    def odd(symbol: Expr, sizes: Sizes) -> Iterable[int]:
        now = sizes[symbol]
        aim = now + 1 if now <= _SMALL else now * 2 // 3
        nearby = range(max(aim - _VALUES_TRIED // 2, 2), max(now, 0) * 2 + _SMALL)[:_VALUES_TRIED]
        taken = set(sizes.values())
        return sorted(nearby, key=lambda n: (n in taken, n % 2 == 0, abs(n - aim)))

    least = search(smallest)
    candidates = [declaration.examples, least, search(odd)]
    candidates += (variant.sizes for variant in method.variants[1:])
    candidates += filter(None, (changed(general.sizes, symbol, 0) for symbol in free))
    unique = {frozenset(sizes.items()): sizes for sizes in candidates}
    return [sizes for sizes in unique.values() if method.broken_by(sizes) is None]
