"""Nodes, their shape rules, the printer and the fingerprint."""

import pytest

from rushlight import ShapeError
from rushlight.compiler.graph import DType, build, ops
from rushlight.compiler.graph.fingerprint import fingerprint
from rushlight.compiler.graph.ops.views import reshape_groups
from rushlight.compiler.graph.printer import format_graph
from rushlight.compiler.symbolic import Facts, expr
from tests.compiler.sketch import Sketch, sketch


def test_a_graph_prints_its_constraints_its_live_nodes_and_its_updates():
    graph = Sketch()
    (n,) = graph.sizes("n")
    total, x = graph.state(2), graph.input(n)
    build.apply("exp", x)
    graph.updates[total] = total + build.narrow(x, 0, 1, 2)
    assert format_graph(graph.returning(x)).splitlines() == [
        "require n >= 3",
        "%0: float32[2] = state(path='s0')",
        "%1: float32[n] = input(position=0)",
        "%2: float32[2] = slice(%1, axis=0, start=1, size=2, step=1)",
        "%3: float32[2] = add(%0, %2)",
        "update %0 = %3",
        "return %1",
    ]


def test_equal_nodes_are_one_but_the_two_zeros_differ():
    x = Sketch().input(3)
    assert x + float("nan") is x + float("nan")
    assert x * 0.0 is not x * -0.0


def test_broadcasting_makes_two_symbols_equal_and_never_guesses_that_one_is_1():
    graph = sketch(lambda g, m, n: g.input(m, 1) * g.input(n, 4), "m n")
    assert graph.outputs[0].shape == (graph.symbols[0], 4)
    with pytest.raises(ShapeError):
        graph.expected(graph.arguments([3, 1]), [3, 1])


@pytest.mark.parametrize(
    "write",
    [
        lambda g: g.input(3) + g.input(4),
        lambda g: build.matmul(g.input(2, 3), g.input(4, 2)),
        lambda g: build.reshape(g.input(6), [4]),
        lambda g: build.concat([g.input(2, 3), g.input(2, 4)], 0),
        lambda g: build.pad(g.input(2), [(-2, -1)]),
        lambda g: build.reduce("argmax", g.input(0), [0]),
        lambda g: g.add(ops.Windows(0, (3,), (1,), (2,)), g.input(4)),
    ],
)
def test_sizes_that_can_never_fit_are_refused_when_the_node_is_built(write):
    with pytest.raises(ShapeError):
        sketch(write)


def test_slices_clamp_as_pythons_do():
    n, ends = expr.symbol("n"), [None, -7, -2, 0, 1, 4, 2**63 - 1]
    for start, end, step in ((a, b, c) for a in ends for b in ends for c in (1, 3)):
        first, count = map(Facts().simplify, build.slice_range(n, start, end, step))
        for size in range(9):
            known = expr.Substitution({n: size})
            picked = [known(first) + i * step for i in range(known(count))]
            assert picked == list(range(size))[start:end:step]


def test_a_reshape_splits_into_groups_of_axes():
    n = expr.symbol("n")
    assert reshape_groups(Facts(), (n, 3, 8), (3 * n, 1, 2, 4)) == [([0, 1], [0]), ([2], [2, 3])]
    assert reshape_groups(Facts(), (n, 3), (3, n)) == [([0, 1], [0, 1])]


def test_only_what_comes_from_weights_and_literals_is_fixed():
    graph = Sketch()
    (n,) = graph.sizes("n")
    weight = graph.weight(4)
    assert (weight * 2).is_fixed
    varying = weight * n, weight + graph.state(4), build.python_slice(weight, 0, n % 2, 3)
    assert not any(node.is_fixed for node in varying)


def test_the_fingerprint_ignores_dead_nodes_and_order_but_nothing_that_is_computed():
    def graph(order=("exp", "tanh"), first="exp", factor=0.0, dtype=DType.FLOAT32, name="n"):
        def write(g, n):
            x = g.input(n, dtype=dtype)
            made = {function: build.apply(function, x) for function in order}
            return made[first] - made["tanh"] * factor

        return fingerprint(sketch(write, name))

    assert graph() == graph(order=("log", "tanh", "exp"))
    changes = {"first": "tanh", "factor": -0.0, "dtype": DType.FLOAT64, "name": "m"}
    assert len({graph(), *(graph(**{key: value}) for key, value in changes.items())}) == 5
