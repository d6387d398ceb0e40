"""The accuracy that the inline float32 functions state, against float64."""

import math

import numpy as np
import pytest

from rushlight.compiler.graph import build
from tests.compiler.sketch import UNITS, sketch

erfc = np.vectorize(math.erfc, otypes=[np.float64])
REFERENCES = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    # As in PyTorch, the result is 0 where exp(-x) is too large for a float32.
    "sigmoid": lambda x: np.where(np.isinf(np.exp(-x).astype(np.float32)), 0, 1 / (1 + np.exp(-x))),
    "sin": np.sin,
    "cos": np.cos,
}

# One has fused multiply-add, and the other rounds twice.
pytestmark = [
    pytest.mark.parametrize("target", ["x86-64-v2", "x86-64-v3"]),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]


def arguments():
    """A spread over all bit patterns, a denser one where the functions bend, and zeros of sine."""
    patterns = np.arange(0, 2**32, 16411).astype(np.uint32).view(np.float32)
    parts = [patterns, np.linspace(-6, 6, 200_001), np.linspace(-110, 110, 100_001)]
    parts.append(np.arange(1, 700_000, 7) * (np.pi / 2))
    return np.concatenate(parts).astype(np.float32)


def computed(name, x, target):
    graph = sketch(lambda graph: build.apply(name, graph.input(x.size)))
    return graph.compile(UNITS[target]).load()(x)[0]


@pytest.mark.parametrize("name", REFERENCES)
def test_within_three_units_in_the_last_place(name, target):
    x = arguments()
    actual, exact = computed(name, x, target), REFERENCES[name](x.astype(np.float64))
    nearest = exact.astype(np.float32)
    finite = np.isfinite(nearest)
    np.testing.assert_array_equal(actual[~finite], nearest[~finite])
    units = np.abs(actual - exact)[finite] / np.spacing(np.abs(nearest[finite]))
    assert units.max() <= 3, x[finite][units.argmax()]


def test_the_logarithm_of_a_power_of_its_base_is_whole(target):
    for name, base, powers in ("log2", 2.0, np.arange(-149, 128)), ("log10", 10.0, np.arange(39)):
        actual = computed(name, (base**powers).astype(np.float32), target)
        np.testing.assert_array_equal(actual, powers)


def test_atan2_is_within_three_units_and_keeps_signs(target):
    corners = np.array([0, 1e-45, 1, 3e38, np.inf, np.nan], np.float32)
    edges = np.meshgrid(*[np.concatenate([corners, -corners])] * 2)
    spread = arguments(), np.random.default_rng(0).permutation(arguments())
    y, x = (np.concatenate([a.ravel(), b]) for a, b in zip(edges, spread, strict=True))
    graph = sketch(lambda graph: build.apply("atan2", graph.input(x.size), graph.input(x.size)))
    actual = graph.compile(UNITS[target]).load()(y, x)[0]
    exact = np.arctan2(y.astype(np.float64), x.astype(np.float64))
    known = ~np.isnan(exact)
    np.testing.assert_array_equal(np.isnan(actual), ~known)
    np.testing.assert_array_equal(np.signbit(actual[known]), np.signbit(exact[known]))
    assert (np.abs(actual - exact) / np.spacing(np.abs(exact).astype(np.float32)))[known].max() <= 3


def test_gelu_is_within_its_absolute_bound(target):
    x = arguments()
    x = x[np.isfinite(x)]
    wide = x.astype(np.float64)
    error = np.abs(computed("gelu", x, target) - wide * 0.5 * erfc(-wide / math.sqrt(2)))
    relative = error / np.maximum(np.abs(wide), 1)
    assert relative.max() <= 2e-7, x[relative.argmax()]
