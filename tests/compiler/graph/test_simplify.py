import pytest

from rushlight.compiler.graph import DType, build, ops
from rushlight.compiler.graph.simplify import simplify
from tests.compiler.passes.before_and_after import after, operators


def test_steps_that_change_nothing_go():
    def write(g, n):
        x = build.transpose(build.transpose(g.input(n, 4)))
        return build.apply("exp", build.reshape(build.reshape(x * 1.0 - 0.0, [4 * n]), [n, 4]))

    assert after(simplify, write, "n") == ["%1: float32[n, 4] = exp(%0)", "return %1"]


def test_literals_fold():
    def write(g):
        return g.input(3) * build.apply("sqrt", build.full(g, [3], 3, DType.FLOAT32) + 1)

    assert after(simplify, write) == [
        "%1: float32[] = full(value=2.0)",
        "%2: float32[3] = multiply(%0, %1)",
        "return %2",
    ]


def test_nodes_that_become_equal_merge_and_dead_ones_go():
    def write(g):
        x = g.input(3)
        build.apply("tanh", x)
        return build.apply("exp", x) + build.apply("exp", x / 1.0)

    assert after(simplify, write) == [
        "%1: float32[3] = exp(%0)",
        "%2: float32[3] = add(%1, %1)",
        "return %2",
    ]


def test_work_is_done_before_it_is_repeated():
    def write(g):
        return build.apply("exp", build.expand(g.input(1, 4), [9, 4]))

    assert after(simplify, write) == [
        "%1: float32[1, 4] = exp(%0)",
        "%2: float32[9, 4] = expand(%1)",
        "return %2",
    ]


@pytest.mark.parametrize(
    ("step", "kept"),
    [
        (lambda x: x * 0.0, "multiply"),  # of infinity and NaN
        (lambda x: x + 0.0, "add"),  # turns -0 into 0
        (lambda x: x - -0.0, "subtract"),
        (lambda x: x - x, "subtract"),
        (lambda x: build.apply("floor_divide", x, 1.0), "floor_divide"),
        (lambda x: build.apply("remainder", x, 1.0), "remainder"),
        (lambda x: build.cast(build.cast(x, DType.FLOAT16), DType.FLOAT32), "cast"),
    ],
)
def test_what_holds_only_for_integers_is_not_applied_to_floats(step, kept):
    assert kept in operators(after(simplify, lambda g: step(g.input(3))))


def test_a_mask_that_hides_nothing_is_dropped():
    def write(g, n):
        x = g.input(1, n, 2, 4)
        return g.add(ops.Attention(0.5), x, x, x, build.iota(g, n, 2, 4) >= 0)

    (line, _) = after(simplify, write, "n")
    assert line.startswith("%1: float32[1, n, 2, 4] = attention(%0, %0, %0, scale=0.5")


def test_a_comparison_that_the_sizes_do_not_settle_stays():
    def write(g, n):
        return g.input(n), build.iota(g, n) < 2, build.iota(g, 3) < 2, build.iota(g, 3) <= 2

    assert operators(after(simplify, write, "n")).count("less") == 2


def test_empty_parts_leave_a_concatenation():
    def write(g):
        return build.concat([g.input(0, 2), g.input(3, 2)], 0)

    assert after(simplify, write) == ["return %1"]
