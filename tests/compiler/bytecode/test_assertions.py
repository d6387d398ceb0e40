"""The model's own assertions, with their messages."""

import numpy as np
import pytest
import torch

from rushlight import RunError, ShapeError
from rushlight.compiler.graph import DType, build
from rushlight.compiler.graph.control_flow import check, cond, while_loop
from rushlight.compiler.site import Site
from rushlight.compiler.symbolic import expr
from tests.compiler.sketch import sketch
from tests.compiling import compiled


def failure(model, kind, *arguments):
    with pytest.raises(kind) as raised:
        model(*arguments)
    return str(raised.value)


def test_a_condition_on_sizes_is_a_constraint_with_the_message():
    def write(g, n):
        x = g.input(n)
        with g.at(Site("assert", "model.py", 7)):
            check(g, expr.equal(n, 3), ["need 3, not ", n])
        assert g.facts.simplify(n) == 3
        return x + 1

    model = sketch(write, "n").compile().load()
    assert failure(model, ShapeError, np.zeros(5, np.float32)) == (
        "need 3, not 5\n  n is 5 (x0.shape[0]), but must be 3.\n  Required by assert in model.py:7."
    )
    assert model(np.zeros(3, np.float32))[0].tolist() == [1, 1, 1]


@pytest.mark.parametrize("is_read_late", [False, True])
def test_a_condition_on_data_shows_values_as_python_does(is_read_late):
    def write(g):
        x, count = g.input(dtype=DType.FLOAT64), g.input(dtype=DType.INT64)
        if is_read_late:
            k, value = build.item(-count) * -1, build.item(-x) * -1.0
        else:
            value, k = build.item(-x) * -1.0, build.item(-count) * -1
        with g.at(Site("assert", "model.py", 7)):
            check(g, expr.less(0, k), ["x=", value, " k=", k, " ", expr.equal(k, -1), " ", 2.5])
        return build.full(g, (3,), 6 // k, DType.INT64)

    model = sketch(write).compile().load()
    values = (0.1, -3.0, 1e-5, 1e16, 123456789012345.6, 1 / 3, 5e-324, -0.0, 1e-4, np.inf, np.nan)
    for value in values:
        said = failure(model, RunError, np.array(value), np.array(0))
        assert said == f"x={value} k=0 False 2.5\n  Required by assert in model.py:7."
    assert model(np.array(1.0), np.array(2))[0].tolist() == [3, 3, 3]


def test_a_branch_fails_only_when_it_is_taken():
    def write(g, n):
        x = g.input(n)

        def raises(scope):
            check(scope.graph, False, ["too long: ", 12 // (n - 2)])
            return [scope.capture(x)]

        def asserts(scope):
            check(scope.graph, expr.unequal(n, 1), [])
            return [-scope.capture(x)]

        return cond(g, expr.less(2, n), raises, asserts)

    model = sketch(write, "n").compile().load()
    assert failure(model, RunError, np.ones(5, np.float32)) == "too long: 4"
    assert failure(model, RunError, np.ones(1, np.float32)) == "An assertion of the model failed."
    assert model(np.ones(2, np.float32))[0].tolist() == [-1, -1]


def test_an_assertion_that_always_fails_is_refused():
    with pytest.raises(ShapeError, match=r"always fails\. negative"):
        sketch(lambda g, n: check(g, expr.less(n, 0), ["negative"]), "n")


def test_the_message_stays_text():
    def function(x):
        torch._assert_async((x > 0).all(), "100%s {0} %n \x1b[2J\x00\u202e é" + "long " * 900)
        return x.log()

    model = compiled(function, torch.ones(2))
    said = failure(model, RunError, np.array([1, -1], np.float32))
    assert said.startswith(r"100%s {0} %n \x1b[2J\x00\u202e élong ")
    assert "...\n  Required by _assert_async in test_assertions.py:" in said
    assert model(np.ones(2, np.float32)).tolist() == [0, 0]


def test_an_assertion_in_a_loop_leaves_no_half_done_work_in_the_state():
    def write(g):
        total, limit = g.state(2), g.input(dtype=DType.INT64)

        def body(scope, carried):
            turn, x = carried
            check(scope.graph, expr.less(build.item(turn), 3), ["too many"])
            return turn + 1 < scope.capture(limit), [turn + 1, x + 1]

        zero = build.full(g, (), 0, DType.INT64)
        g.updates[total] = while_loop(zero < limit, [zero, total], body)[1]
        return limit + 0

    model = sketch(write).compile().load()
    before = model.state["s0"]
    assert failure(model, RunError, np.array(5)) == "too many"
    model(np.array(2))
    np.testing.assert_allclose(model.state["s0"], before + 2)
