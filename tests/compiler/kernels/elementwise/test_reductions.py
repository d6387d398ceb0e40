"""What reductions promise beyond agreeing with NumPy on ordinary values."""

import numpy as np
import pytest

from rushlight.compiler.graph import DType, build, ops
from tests.compiler.sketch import sketch


@pytest.mark.parametrize("axis", [0, 1])
def test_a_long_sum_loses_no_small_terms(axis):
    graph = sketch(lambda g, m, n: build.reduce("add", g.input(m, n), [axis]), "m n")
    x = np.full((2, 3_000_000) if axis else (3_000_000, 2), 0.1, np.float32)
    np.testing.assert_allclose(graph.compile().load()(x)[0], 300_000, rtol=2e-7)


@pytest.mark.parametrize("dtype", [DType.FLOAT16, DType.BFLOAT16], ids=lambda dtype: dtype.value)
def test_half_precision_sums_round_only_their_results(dtype):
    def write(g):
        x = g.input(4096, dtype=dtype)
        return build.reduce("add", x, [0]), g.add(ops.Scan("add", 0), x)

    total, running = sketch(write).compile().load()(np.ones(4096))
    assert total[0] == running[-1] == 4096


def test_nan_reaches_the_result_from_every_position():
    def write(g, n):
        x = g.input(n, n)
        names = ("maximum", "minimum", "add")
        reduced = [build.reduce(name, x, [axis]) for name in names for axis in (0, 1)]
        return *reduced, g.add(ops.Softmax(1), x)

    x = np.where(np.eye(37), np.nan, 1)
    assert all(np.isnan(result).all() for result in sketch(write, "n").compile().load()(x))


def test_normalising_keeps_its_accuracy_far_from_zero():
    graph = sketch(lambda g, n: g.add(ops.Normalize((1,), 0.0), g.input(1, n)), "n")
    signs = np.resize([1, -1], (1, 770))
    np.testing.assert_allclose(graph.compile().load()(10_000.0 + signs)[0], signs, rtol=1e-5)


def test_softmax_takes_scores_that_would_overflow_and_minus_infinity():
    graph = sketch(lambda g: g.add(ops.Softmax(0), g.input(4)))
    assert graph.compile().load()([3e38, -np.inf, 3e38, -3e38])[0].tolist() == [0.5, 0, 0.5, 0]
