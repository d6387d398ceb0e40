"""Sizes that come from data, branches and loops, against the NumPy evaluation."""

import numpy as np
import pytest

from rushlight import ShapeError
from rushlight.compiler.graph import DType, build, ops
from rushlight.compiler.graph.control_flow import cond, while_loop
from rushlight.compiler.symbolic import expr
from tests.compiler.sketch import sketch

SIZES = [(n,) for n in (5, 0, 1, 40, 2, 3)]


def size_as_data(g, n):
    return g.input(dtype=DType.INT64, make=lambda rng, shape, size: np.array(size(n)))


def running(x):
    """A step that needs a buffer of its own."""
    return x.graph.add(ops.Scan("add", 0), x)


def test_buffers_live_on_past_a_size_that_comes_from_data():
    def write(g, n):
        early = running(g.input(n))
        count = build.item(build.reduce("add", build.cast(early > 0, DType.INT64), [0]))
        late = running(build.narrow(running(early), 0, 0, count))
        return running(build.concat([late, early], 0)), early

    sketch(write, "n").check(*SIZES)


def test_a_size_from_data_is_checked_before_it_is_used():
    def write(g):
        count = build.item(g.input(dtype=DType.INT64) + 1)
        return build.narrow(g.input(4), 0, 0, count)

    model = sketch(write).compile().load()
    for bad in (4, -2):
        with pytest.raises(ShapeError, match="from the data"):
            model(np.array(bad), np.zeros(4))
    assert model(np.array(1), np.arange(4.0))[0].tolist() == [0, 1]


def test_branches_may_give_different_sizes():
    def write(g, n):
        x = running(g.input(n))
        (y,) = cond(
            g,
            expr.equal(n % 2, 0),
            lambda scope: [build.concat([scope.capture(x)] * 3, 0)],
            lambda scope: [scope.capture(x)],
        )
        return running(y), x

    sketch(write, "n").check(*SIZES)


def test_a_branch_checks_its_constraints_only_when_it_is_taken():
    def write(g, n):
        x = g.input(n)
        return cond(
            g,
            expr.at_most(3, build.item(size_as_data(g, n))),
            lambda scope: [build.narrow(scope.capture(x), 0, 1, 2)],
            lambda scope: [build.full(scope.graph, [2], n, x.dtype)],
        )

    sketch(write, "n").check(*SIZES)


def test_a_loop_may_permute_and_update_what_it_carries():
    def write(g, n):
        limit, weight, start = size_as_data(g, n), g.weight(3), g.input(3)

        def body(scope, carried):
            i, a, b, c, rows = carried
            rows = build.scatter(rows, 0, [i], a)
            updated = [i + 1, b, a, c * 0.5 + a * scope.capture(weight), rows]
            return updated[0] < scope.capture(limit), updated

        zero = build.full(g, (), 0, DType.INT64)
        carried = [zero, start, g.input(3), start, g.input(n, 3)]
        return *while_loop(zero < limit, carried, body), start

    sketch(write, "n").check(*SIZES)


def test_a_branch_in_a_loop_may_size_its_work_by_the_counter():
    def write(g, n):
        limit, x = size_as_data(g, n), g.input(n)

        def body(scope, carried):
            i, total = carried
            count, whole = build.item(i), scope.capture(x)
            (part,) = cond(
                scope.graph,
                expr.equal(count % 3, 0),
                lambda inner: [running(build.narrow(inner.capture(whole), 0, 0, count))],
                lambda inner: [inner.capture(total)],
            )
            total = total * 0.25 + build.reduce("add", part, [0]) * 0.5
            return i + 1 < scope.capture(limit), [i + 1, total]

        zero = build.full(g, (), 0, DType.INT64)
        return while_loop(zero < limit, [zero, g.input(1)], body)

    sketch(write, "n").check(*SIZES)


def test_scalar_arithmetic_is_pythons():
    def write(g, n):
        m = build.item(size_as_data(g, n)) - 4
        root = expr.call("pow", expr.to_float(n + 1), -0.5)
        values = [m // 3, m % -3, expr.select(expr.less(m, 0), -m, n * n), expr.minimum(m, 1)]
        values += [root, expr.to_integer(expr.divide(m, 3)), expr.at_most(root, 0.5)]
        return [g.input(n), *(build.full(g, [2], value, DType.FLOAT64) for value in values)]

    sketch(write, "n").check(*SIZES)
