"""The regularised incomplete gamma functions, in float64."""

import math
from functools import partial

from rushlight.compiler.graph import Node, build
from rushlight.compiler.graph.build import apply, where
from rushlight.compiler.graph.control_flow import Scope, while_loop
from rushlight.compiler.lowering.registry import rule
from rushlight.compiler.lowering.rules.special import precisely

# The steps grow as the root of `a`. This many suffice up to 1e9, and past that the result is NaN.
_MOST_STEPS = 2**19
_CONVERGED = 2.0**-50


def _ratio(a: Node, x: Node) -> Node:
    """The lesser tail over `x**a exp(-x) / gamma(a)`: the lower one by its series where
    `x < a + 1`, and else the upper one by Lentz's method for its continued fraction.
    """

    def step(scope: Scope, carried: list[Node]) -> tuple[Node, list[Node]]:
        (k, total, term, c, d, is_open), shape, end = carried, scope.capture(a), scope.capture(x)
        numerator, denominator = k * (shape - k), end + 1 - shape + 2 * k
        c, d = denominator + numerator / c, 1 / (denominator + numerator * d)
        term = term * end / (shape + k)
        growth = where(end < shape + 1, term / total, c * d - 1)
        total = where(is_open, total + total * growth, total)
        is_open = is_open & (apply("abs", growth) > _CONVERGED)
        again = build.reduce("maximum", is_open, range(a.rank)) & (k < _MOST_STEPS)
        return again, [k + 1, total, term, c, d, is_open]

    one, d = build.full(a.graph, (), 1, a.dtype), 1 / (x + 1 - a)
    c, is_open = build.full(a.graph, a.shape, math.inf, a.dtype), (a > 0) & (x > 0)
    first = where(x < a + 1, 1 / a, d)
    _, total, *_, is_open = while_loop(one, [one, first, 1 / a, c, d, is_open], step)
    return where(is_open, math.nan, total)


def _tail(upper: bool, *operands: Node) -> Node:
    a, x = build.broadcast(*operands)
    lesser = _ratio(a, x) * apply("exp", a * apply("log", x) - x - apply("lgamma", a))
    value = where(x < a + 1, *(1 - lesser, lesser)[:: 1 if upper else -1])
    is_empty = apply("equal", x, 0) | apply("equal", a, math.inf)
    is_whole = apply("equal", a, 0) | apply("equal", x, math.inf)
    value = where(is_empty, int(upper), where(is_whole, int(not upper), value))
    both_ends = apply("equal", a, x) & is_empty
    return where((a >= 0) & (x >= 0) & ~both_ends, value, math.nan)


rule("igamma special_gammainc prims::igamma")(partial(precisely, partial(_tail, False)))
rule("igammac special_gammaincc prims::igammac")(partial(precisely, partial(_tail, True)))
