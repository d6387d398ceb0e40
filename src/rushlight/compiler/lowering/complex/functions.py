"""Arithmetic and the elementary functions of complex numbers, on their real and imaginary parts.

On a branch cut, the sign of a zero part chooses the side, as in C99.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rushlight.compiler.graph import DType, Node, build, ops
from rushlight.compiler.graph.build import apply, cast, where


class Pair(NamedTuple):
    """Two real tensors that broadcast together."""

    real: Node
    imaginary: Node

    def map(self, function: Callable[[Node], Node]) -> Pair:
        return Pair(function(self.real), function(self.imaginary))


def filled(like: Node, value: float) -> Node:
    return build.full(like.graph, like.shape, value, like.dtype)


def is_zero(x: Node) -> bool:
    """Whether it is known to hold nothing but zeros."""
    while isinstance(x.op, ops.View | ops.Cast):
        x = x.operands[0]
    return isinstance(x.op, ops.Full) and x.op.value == 0


def _equals(x: Node, value: Node | float) -> Node:
    return apply("equal", x, value)


def select(condition: Node, a: Pair, b: Pair) -> Pair:
    return Pair(where(condition, a.real, b.real), where(condition, a.imaginary, b.imaginary))


def conjugate(z: Pair) -> Pair:
    return Pair(z.real, -z.imaginary)


def add(z: Pair, w: Pair) -> Pair:
    return Pair(z.real + w.real, z.imaginary + w.imaginary)


def subtract(z: Pair, w: Pair) -> Pair:
    return Pair(z.real - w.real, z.imaginary - w.imaginary)


def multiply(z: Pair, w: Pair) -> Pair:
    (a, b), (c, d) = z, w
    return Pair(a * c - b * d, a * d + b * c)


def divide(z: Pair, w: Pair) -> Pair:
    """Smith's method, which squares no part and so overflows only if the quotient does."""
    (a, b), (c, d) = z, w
    if is_zero(d):
        return Pair(a / c, b / c)
    is_wide = apply("abs", d) <= apply("abs", c)
    larger, smaller = where(is_wide, c, d), where(is_wide, d, c)
    ratio = where(_equals(larger, 0), 0, smaller / larger)
    scale = larger + smaller * ratio
    real = where(is_wide, a + b * ratio, a * ratio + b)
    return Pair(real / scale, where(is_wide, b - a * ratio, b * ratio - a) / scale)


def magnitude(z: Pair) -> Node:
    """As `hypot`, in vectors: parts whose squares would leave the range are scaled first."""
    a, b = z.map(lambda x: apply("abs", x))
    reach = int(np.finfo(a.dtype.numpy).maxexp)
    limit, shift = 2.0 ** (reach * 3 // 8), 2.0 ** (reach * 3 // 4)
    is_huge, is_tiny = a + b > limit, a + b < 1 / limit
    one = build.full(a.graph, (), 1, a.dtype)
    there = where(is_huge, 1 / shift, where(is_tiny, shift, one))
    back = where(is_huge, shift, where(is_tiny, 1 / shift, one))
    x, y = a * there, b * there
    is_infinite = _equals(a, math.inf) | _equals(b, math.inf)
    return where(is_infinite, math.inf, apply("sqrt", x * x + y * y) * back)


def angle(z: Pair) -> Node:
    return apply("atan2", z.imaginary, z.real)


def polar(radius: Node, phase: Node) -> Pair:
    return Pair(radius * apply("cos", phase), radius * apply("sin", phase))


def _times(large: Node, factor: Node) -> Node:
    """A product that is 0 where `factor` is, even if the other has overflowed."""
    return where(_equals(factor, 0), factor * apply("copysign", 1, large), large * factor)


def exp(z: Pair) -> Pair:
    radius, (x, y) = apply("exp", z.real), z
    result = Pair(radius * apply("cos", y), _times(radius, apply("sin", y)))
    vanishes = _equals(x, -math.inf) & ~(apply("abs", y) < math.inf)
    return result.map(lambda part: where(vanishes, 0, part))


def expm1(z: Pair) -> Pair:
    x, y = z
    half = apply("sin", y * 0.5)
    return Pair(apply("expm1", x) * apply("cos", y) - 2 * half * half, exp(z).imaginary)


def log(z: Pair) -> Pair:
    """Near the unit circle the magnitude has rounded the real part away, so `log1p` finds it."""
    a, b = z.map(lambda x: apply("abs", x))
    larger, smaller, radius = apply("maximum", a, b), apply("minimum", a, b), magnitude(z)
    near = apply("log1p", (larger - 1) * (larger + 1) + smaller * smaller) * 0.5
    return Pair(where((radius > 0.75) & (radius < 1.5), near, apply("log", radius)), angle(z))


def log1p(z: Pair) -> Pair:
    x, y = z
    far = log(Pair(x + 1, y))
    near = apply("log1p", x * (x + 2) + y * y) * 0.5
    return Pair(where(magnitude(z) < 0.5, near, far.real), far.imaginary)


def sqrt(z: Pair) -> Pair:
    x, y = z
    larger = apply("sqrt", magnitude(z) * 0.5 + apply("abs", x) * 0.5)
    smaller = where(_equals(larger, 0), 0, apply("abs", y) / (larger * 2))
    is_infinite = _equals(apply("abs", y), math.inf)
    larger, smaller = (where(is_infinite, math.inf, part) for part in (larger, smaller))
    return Pair(where(x < 0, smaller, larger), apply("copysign", where(x < 0, larger, smaller), y))


def power(z: Pair, w: Pair) -> Pair:
    return exp(multiply(w, log(z)))


def _turned(z: Pair) -> Pair:
    """`z` times i."""
    return Pair(-z.imaginary, z.real)


def _turned_back(z: Pair) -> Pair:
    return Pair(z.imaginary, -z.real)


def sinh(z: Pair) -> Pair:
    x, y = z
    return Pair(apply("sinh", x) * apply("cos", y), _times(apply("cosh", x), apply("sin", y)))


def cosh(z: Pair) -> Pair:
    x, y = z
    return Pair(apply("cosh", x) * apply("cos", y), _times(apply("sinh", x), apply("sin", y)))


def tanh(z: Pair) -> Pair:
    """Divided through by cosh(x) squared, so that a large real part overflows nothing."""
    x, y = z
    slope, secant = apply("tanh", x), 1 / apply("cosh", x)
    sine, cosine = apply("sin", y) * secant, apply("cos", y) * secant
    scale = slope * slope + cosine * cosine
    return Pair(slope / scale, sine * cosine / scale)


def sigmoid(z: Pair) -> Pair:
    x, y = exp(z.map(lambda part: -part))
    return divide(Pair(filled(x, 1), filled(x, 0)), Pair(x + 1, y))


# The inverse functions are Kahan's, from "Branch cuts for complex elementary functions".
def _roots(z: Pair) -> tuple[Pair, Pair]:
    """The square roots of 1 - z and 1 + z."""
    return sqrt(Pair(1 - z.real, -z.imaginary)), sqrt(Pair(1 + z.real, z.imaginary))


def asin(z: Pair) -> Pair:
    (a, b), (c, d) = _roots(z)
    return Pair(apply("atan2", z.real, a * c - b * d), apply("asinh", a * d - b * c))


def acos(z: Pair) -> Pair:
    (a, b), (c, d) = _roots(z)
    return Pair(apply("atan2", a, c) * 2, apply("asinh", c * b - d * a))


def acosh(z: Pair) -> Pair:
    x, y = acos(z)
    return Pair(apply("abs", y), apply("copysign", x, z.imaginary))


def atanh(z: Pair) -> Pair:
    return subtract(log1p(z), log1p(z.map(lambda part: -part))).map(lambda part: part * 0.5)


def product(combine: Callable[[str, Node], Node], z: Pair) -> Pair:
    """Of many numbers, whose magnitudes `combine` multiplies and whose angles it adds."""
    wide = z.map(lambda part: cast(part, DType.FLOAT64))
    result = polar(combine("multiply", magnitude(wide)), combine("add", angle(wide)))
    return result.map(lambda part: cast(part, z.real.dtype))


def matmul(z: Pair, w: Pair) -> Pair:
    (a, b), (c, d), times = z, w, build.matmul
    if is_zero(b):
        return Pair(times(a, c), times(a, d))
    if is_zero(d):
        return Pair(times(a, c), times(b, c))
    return Pair(times(a, c) - times(b, d), times(a, d) + times(b, c))


# By the names of the graph's elementwise functions.
FUNCTIONS: dict[str, Callable[..., Pair | Node]] = {
    "add": add,
    "subtract": subtract,
    "multiply": multiply,
    "divide": divide,
    "negate": lambda z: z.map(lambda part: -part),
    "equal": lambda z, w: _equals(z.real, w.real) & _equals(z.imaginary, w.imaginary),
    "not_equal": lambda z, w: ~(_equals(z.real, w.real) & _equals(z.imaginary, w.imaginary)),
    "select": select,
    "pow": power,
    "sqrt": sqrt,
    "exp": exp,
    "exp2": lambda z: exp(z.map(lambda part: part * math.log(2))),
    "expm1": expm1,
    "log": log,
    "log2": lambda z: log(z).map(lambda part: part / math.log(2)),
    "log10": lambda z: log(z).map(lambda part: part / math.log(10)),
    "log1p": log1p,
    "sigmoid": sigmoid,
    "sin": lambda z: _turned_back(sinh(_turned(z))),
    "cos": lambda z: cosh(_turned(z)),
    "tan": lambda z: _turned_back(tanh(_turned(z))),
    "sinh": sinh,
    "cosh": cosh,
    "tanh": tanh,
    "asin": asin,
    "acos": acos,
    "atan": lambda z: _turned_back(atanh(_turned(z))),
    "asinh": lambda z: _turned_back(asin(_turned(z))),
    "acosh": acosh,
    "atanh": atanh,
}
