"""The gamma, Dirichlet, Poisson and binomial distributions, which take a loop, all in float64."""

import math
from collections.abc import Callable, Sequence

import ml_dtypes

from rushlight.compiler.graph import DType, Node, build
from rushlight.compiler.graph.build import apply, cast, where
from rushlight.compiler.graph.control_flow import Scope, while_loop
from rushlight.compiler.lowering.axes import broadcast, with_axis
from rushlight.compiler.lowering.draw import DIGITS, Draw
from rushlight.compiler.lowering.registry import rule
from rushlight.compiler.lowering.rules.sampling import assert_all, draw_like

_WIDE = DType.FLOAT64
_LAYERS = 3  # that one attempt may use. The first of a draw is kept for use outside the loop.
_LARGE_MEAN = 10  # from which the transformed rejection methods hold
_LONGEST_SEARCH = 100  # a count with a smaller mean passes it with a probability below 1e-60

# From a draw and the parameters, gives a candidate and whether it is rejected. A comparison with
# NaN is false, so no parameter can keep the loop from ending.
Attempt = Callable[..., tuple[Node, Node]]


def _any(flags: Node) -> Node:
    return build.reduce("maximum", flags, range(flags.rank))


def _first_accepted(attempt: Attempt, draw: Draw, wanted: Node, *parameters: Node) -> Node:
    """For the `wanted` elements. The others are 0."""

    def body(scope: Scope, carried: list[Node]) -> tuple[Node, Sequence[Node]]:
        layer, pending, values = carried
        fresh = Draw(scope.capture(draw.key), draw.shape, layer)
        candidate, rejected = attempt(fresh, *map(scope.capture, parameters))
        still = pending & rejected
        return _any(still), [layer + _LAYERS, still, where(pending, candidate, values)]

    values = build.full(wanted.graph, draw.shape, 0, _WIDE)
    return while_loop(_any(wanted), [draw.first_layer + 1, wanted, values], body)[2]


def _by_inversion(
    ratio: Callable[..., Node], draw: Draw, wanted: Node, first: Node, *parameters: Node
) -> Node:
    """A count that is 0 with probability `first`. `ratio(k, ...)` is P(k + 1) / P(k)."""

    def body(scope: Scope, carried: list[Node]) -> tuple[Node, Sequence[Node]]:
        count, rest, mass = carried
        given = [scope.capture(x) for x in parameters]
        following = mass * ratio(count, *given)
        goes_on = (rest > mass) & (following > 0) & (count < _LONGEST_SEARCH)
        return _any(goes_on), [
            count + cast(goes_on, _WIDE),
            where(goes_on, rest - mass, 0),
            following,
        ]

    rest = where(wanted, draw.uniform(_WIDE), 0)
    zeros = build.full(wanted.graph, draw.shape, 0, _WIDE)
    return while_loop(_any(wanted), [zeros, rest, first], body)[0]


def _log(x: Node) -> Node:
    return apply("log", x)


def _log_factorial(x: Node) -> Node:
    return apply("lgamma", x + 1)


def _gamma_attempt(draw: Draw, shape: Node) -> tuple[Node, Node]:
    """Marsaglia and Tsang (2000), for a shape of at least 1."""
    normal, scale = draw.normal(_WIDE), shape - 1 / 3
    root = 1 + normal / apply("sqrt", 9 * scale)
    cube = root * root * root
    bound = normal * normal / 2 + scale * (1 - cube + _log(cube))
    return scale * cube, (root <= 0) | (_log(draw.layer(2).inside(_WIDE)) >= bound)


def _gamma(x: Node, generator: object) -> tuple[Node, Node]:
    """A value and a power of e to multiply it by, which for a tiny shape would underflow."""
    draw, shape = draw_like(x, generator), cast(x, _WIDE)
    everywhere, is_small = build.full(x.graph, x.shape, True, DType.BOOL), shape < 1
    value = _first_accepted(_gamma_attempt, draw, everywhere, where(is_small, shape + 1, shape))
    return value, where(is_small, _log(draw.inside(_WIDE)) / shape, 0)


def _above_zero(x: Node, dtype: DType) -> Node:
    return apply("maximum", cast(x, dtype), float(ml_dtypes.finfo(dtype.numpy).smallest_normal))


@rule("_standard_gamma")
def gamma(shape: Node, generator: object) -> Node:
    value, power = _gamma(shape, generator)
    return _above_zero(value * apply("exp", power), shape.dtype)


@rule("_sample_dirichlet")
def dirichlet(concentration: Node, generator: object) -> Node:
    value, power = _gamma(with_axis(concentration), generator)
    parts = value * apply("exp", power - build.reduce("maximum", power, [-1]))
    shares = _above_zero(parts / build.reduce("add", parts, [-1]), concentration.dtype)
    below_one = 1 - 2.0 ** -DIGITS[concentration.dtype]
    return build.reshape(apply("minimum", shares, below_one), concentration.shape)


def _transformed(draw: Draw, a: Node, b: Node, centre: Node) -> tuple[Node, Node]:
    """Hörmann's (1993) candidate, and the logarithm of a height under his hat, but for a factor."""
    offset = draw.inside(_WIDE) - 0.5
    margin = 0.5 - apply("abs", offset)
    height = _log(draw.layer(1).inside(_WIDE) / (a / (margin * margin) + b))
    return apply("floor", (2 * a / margin + b) * offset + centre), height


def _log_poisson(count: Node, mean: Node) -> Node:
    """The logarithm of a count's probability."""
    direct = count * _log(mean) - mean - _log_factorial(count)
    # Stirling's series, in which the terms as large as the mean cancel before they are rounded.
    excess = count - mean
    series = excess - count * apply("log1p", excess / mean) - _log(count * math.tau) / 2
    return where(count < 1000, direct, series - 1 / (12 * count))


def _poisson_attempt(draw: Draw, mean: Node) -> tuple[Node, Node]:
    b = 0.931 + 2.53 * apply("sqrt", mean)
    count, height = _transformed(draw, 0.02483 * b - 0.059, b, mean + 0.43)
    height = height + _log(1.1239 + 1.1328 / (b - 3.4))
    return count, (count < 0) | (height > _log_poisson(count, mean))


@rule("poisson")
def poisson(rate: Node, generator: object) -> Node:
    mean = cast(rate, _WIDE)
    assert_all(mean >= 0, "poisson needs rates that are at least 0.")
    draw, is_small = draw_like(rate, generator), mean < _LARGE_MEAN
    small = _by_inversion(lambda k, mean: mean / (k + 1), draw, is_small, apply("exp", -mean), mean)
    large = _first_accepted(_poisson_attempt, draw, ~is_small, mean)
    return cast(where(is_small, small, large), rate.dtype)


def _binomial_attempt(draw: Draw, trials: Node, chance: Node) -> tuple[Node, Node]:
    mean, failures = trials * chance, trials * (1 - chance)
    deviation = apply("sqrt", mean * (1 - chance))
    b = 1.15 + 2.53 * deviation
    count, height = _transformed(draw, 0.0248 * b + 0.01 * chance - 0.0873, b, mean + 0.5)
    height = height + _log((2.83 + 5.1 / b) * deviation)

    def log_mass(k: Node) -> Node:
        """But for a constant: successes and failures are Poisson counts with a given sum."""
        return _log_poisson(k, mean) + _log_poisson(trials - k, failures)

    bound = log_mass(count) - log_mass(apply("floor", (trials + 1) * chance))
    return count, (count < 0) | (count > trials) | (height > bound)


@rule("binomial")
def binomial(count: Node, probability: Node, generator: object) -> Node:
    trials, given = (cast(x, _WIDE) for x in broadcast(count, probability))
    draw, is_flipped = draw_like(trials, generator), given > 0.5
    trials = apply("maximum", trials, 0)
    chance = apply("maximum", where(is_flipped, 1 - given, given), 0)
    is_small = trials * chance < _LARGE_MEAN

    def ratio(k: Node, trials: Node, odds: Node) -> Node:
        return (trials - k) / (k + 1) * odds

    none = apply("exp", trials * apply("log1p", -chance))
    small = _by_inversion(ratio, draw, is_small, none, trials, chance / (1 - chance))
    large = _first_accepted(_binomial_attempt, draw, ~is_small, trials, chance)
    rarer = where(is_small, small, large)
    return cast(where(is_flipped, trials - rarer, rarer), count.dtype)
