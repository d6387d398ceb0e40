"""The Fourier kernel with each target's vectors, against NumPy."""

import pytest

from rushlight.compiler.lowering.fourier import transform
from tests.compiler.sketch import UNITS, assert_close, sketch


@pytest.mark.slow
@pytest.mark.parametrize("target", UNITS)
def test_every_kind_of_signal_matches_numpy(target):
    def write(graph):
        rows, n = graph.sizes("rows n")
        x, y = graph.input(rows, n + 1), graph.input(rows, n + 1)
        return [
            transform("complex", n + 1, 1.0, x, y),
            transform("real", n + 1, 0.5, x),
            transform("hermitian", 2 * n + 1, 1.0, x, y),
        ]

    graph = sketch(write)
    model = graph.compile(UNITS[target]).load()
    for rows in 0, 1, 9:
        for n in 0, 1, 5, 10, 21, 63, 209:
            arguments = graph.arguments((rows, n))
            pairs = zip(model(*arguments), graph.expected(arguments, (rows, n)), strict=True)
            for actual, expected in pairs:
                assert_close(actual, expected, (rows, n))
