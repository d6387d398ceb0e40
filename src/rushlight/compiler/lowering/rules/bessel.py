"""Bessel's functions J, Y and K of the orders 0 and 1, in float64."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from rushlight.compiler.graph import Node, build
from rushlight.compiler.graph.build import apply, cast, where
from rushlight.compiler.lowering.registry import rule
from rushlight.compiler.lowering.rules.special import polynomial, precisely

_TERMS = 32
# Here the cancellation in a power series and the error of an asymptotic one are both near 1e-12.
_FAR = 13
# The spacing and the number of the points at which the integral for K is sampled.
_STEP, _POINTS = 0.3, 22


def _series(order: int, sign: int, x: Node, weight: Callable[[int], float] = lambda _: 1) -> Node:
    """That of J if `sign` is -1, and of I if it is 1, with a weight for each term."""
    terms = [weight(k) / (math.factorial(k) * math.factorial(k + order)) for k in range(_TERMS)]
    return polynomial(x * x * (sign / 4), terms) * (x / 2 if order else 1)


def _logarithmic(order: int, sign: int, x: Node) -> Node:
    """What Y and K have in common near 0."""

    def digamma(k: int) -> float:
        return sum(1 / j for j in range(1, k + 1)) - np.euler_gamma

    rest = _series(order, sign, x, lambda k: (digamma(k) + digamma(k + order)) / 2)
    regular = apply("log", x / 2) * _series(order, sign, x) - rest
    return regular + sign / x if order else regular


def _wave(order: int, lag: float, x: Node) -> Node:
    """Hankel's expansion of J, or of Y if it lags by a quarter of a turn."""
    terms = [
        (-1) ** (k // 2)
        * math.prod((4 * order**2 - (2 * j - 1) ** 2) / (8 * j) for j in range(1, k + 1))
        for k in range(2 * _FAR)
    ]
    even, odd = (polynomial(1 / (x * x), terms[first::2]) for first in (0, 1))
    phase = x - (math.pi * (order / 2 + 0.25) + lag)
    swing = even * apply("cos", phase) - odd / x * apply("sin", phase)
    return swing * apply("sqrt", 2 / math.pi / x)


def _first_kind(order: int, x: Node) -> Node:
    far = _wave(order, 0, apply("abs", x))
    return where(
        apply("abs", x) < _FAR, _series(order, -1, x), where(x < 0, far * (-1) ** order, far)
    )


def _second_kind(order: int, x: Node) -> Node:
    near = where(apply("equal", x, 0), -math.inf, _logarithmic(order, -1, x) * (2 / math.pi))
    return where(x < _FAR, near, _wave(order, math.pi / 2, x))


def _modified_second_kind(order: int, scaled: bool, x: Node) -> Node:
    """Past 2, the trapezoid rule on the integral of `exp(-x cosh t) cosh(order t)`, in the
    variable `s` whose square is `x (cosh t - 1)`.
    """
    s = cast(build.iota(x.graph, _POINTS, 0, x.rank + 1), x.dtype) * _STEP
    heights = apply("exp", -s * s) / apply("sqrt", 2 * x + s * s) * (1 + s * s / x if order else 1)
    far = build.reduce("add", where(s > 0, heights * 2, heights), [0], keep=False) * _STEP
    near = where(apply("equal", x, 0), math.inf, _logarithmic(order, 1, x) * (1 if order else -1))
    if scaled:
        return where(x > 2, far, near * apply("exp", x))
    return where(x > 2, far * apply("exp", -x), near)


for _order in (0, 1):
    _FORMULAS = {
        f"special_bessel_j{_order} prims::bessel_j{_order}": partial(_first_kind, _order),
        f"special_bessel_y{_order}": partial(_second_kind, _order),
        f"special_modified_bessel_k{_order}": partial(_modified_second_kind, _order, False),
        f"special_scaled_modified_bessel_k{_order}": partial(_modified_second_kind, _order, True),
    }
    for _names, _formula in _FORMULAS.items():
        rule(_names)(partial(precisely, _formula))
