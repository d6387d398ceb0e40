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


def test_gelu_is_within_its_absolute_bound(target):
    x = arguments()
    x = x[np.isfinite(x)]
    wide = x.astype(np.float64)
    error = np.abs(computed("gelu", x, target) - wide * 0.5 * erfc(-wide / math.sqrt(2)))
    relative = error / np.maximum(np.abs(wide), 1)
    assert relative.max() <= 2e-7, x[relative.argmax()]
