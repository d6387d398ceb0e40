"""An index that comes from data is checked before it is used, and only if it is used."""

import numpy as np
import pytest

from rushlight import RunError, ShapeError
from rushlight.compiler.graph import DType, build
from tests.compiler.guard_pages import guarded
from tests.compiler.sketch import assert_close, sketch

ROWS = 5


def gather(x, axis, index, wrap):
    return build.gather(x, axis, index, wrap=wrap)


def scatter(x, axis, index, wrap):
    return build.scatter(x, axis, [index], build.full(x.graph, (), 1, x.dtype), wrap=wrap)


@pytest.mark.parametrize("wrap", [False, True])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("use", [gather, scatter])
def test_an_index_out_of_range_is_reported_with_its_value(use, axis, wrap):
    graph = sketch(
        lambda g, n: use(g.input(ROWS, ROWS), axis, g.indices(n, below=ROWS, wrap=wrap), wrap), "n"
    )
    model, (table, good) = graph.compile().load(), graph.arguments([37])
    for position in (0, 20, 36):
        for bad in (ROWS, -ROWS - 1 if wrap else -1, 2**32, 2**63 - 1, -(2**63)):
            indices = good.copy()
            indices[position] = bad
            with pytest.raises(RunError, match=rf"{bad}\b.*\b{ROWS}\b"):
                model(guarded(table), indices)
    np.testing.assert_array_equal(model(table, good)[0], graph.expected([table, good], [37])[0])


@pytest.mark.parametrize(
    ("positions", "error", "message"),
    [(lambda i: i + 5, ShapeError, "at most 3"), (lambda i: i * 3, RunError, r"\b9\b.*\b8\b")],
    ids=["a plain range is a constraint", "others are checked by the kernel"],
)
def test_positions_that_may_pass_the_end_are_checked(positions, error, message):
    def write(g, n):
        return build.gather(g.weight(8), 0, positions(build.iota(g, n))) + g.input(n)

    graph = sketch(write, "n")
    graph.check((3,), (0,))
    with pytest.raises(error, match=message):
        graph.compile().load()(np.zeros(4))


@pytest.mark.parametrize("columns", [32, 48])
def test_an_epilogue_checks_every_lane_of_every_row(columns):
    """A whole row is one vector, and the last register tile has a row more than the others."""

    def write(g, batch):
        shape = (batch, 25, columns)
        product = build.matmul(g.input(batch, 25, 4), g.weight(4, columns))
        picked = build.gather(g.input(ROWS), 0, g.indices(*shape, below=ROWS))
        divisor = g.input(*shape, dtype=DType.INT64, make=lambda _, shape, __: np.full(shape, 3))
        quotient = build.apply("floor_divide", 7, divisor)
        return product + picked + build.cast(quotient, DType.FLOAT32)

    graph = sketch(write, "batch")
    model, good = graph.compile().load(), graph.arguments([1])
    for place in [(0, 0, 0), (0, 23, 17), (0, 24, columns - 1)]:
        for argument, bad, message in [(2, 77, r"\b77\b"), (3, 0, "zero")]:
            arguments = [x.copy() for x in good]
            arguments[argument][place] = bad
            with pytest.raises(RunError, match=message):
                model(*map(guarded, arguments))
    assert_close(model(*good)[0], graph.expected(good, [1])[0])


def test_padding_and_unused_lanes_fail_no_check():
    def write(g, n):
        divisor = g.input(n, dtype=DType.INT64, make=lambda rng, shape, _: np.full(shape, 3))
        picked = build.gather(g.input(4), 0, divisor - 2)
        quotient = build.apply("floor_divide", 7, divisor)
        return build.pad(picked, [(3, 20)]), build.concat([divisor, quotient, divisor], 0)

    sketch(write, "n").check((0,), (1,), (21,))


def test_dividing_no_elements_by_zero_is_no_error():
    def write(g, n):
        threes, whole = build.full(g, [n], 3, DType.INT64), g.input(n, dtype=DType.INT64)
        return [build.pad(build.apply("remainder", x, n), [(2, 2)]) for x in (threes, whole)]

    sketch(write, "n").check((0,), (2,))


def test_an_empty_lookup_in_an_empty_table_is_no_error():
    sketch(lambda g, m, n: build.gather(g.input(m, 3), 0, g.indices(n, below=m)), "m n").check(
        (0, 0)
    )
