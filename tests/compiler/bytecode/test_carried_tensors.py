"""Loops whose tensors change size, and what an iteration costs."""

import random

import numpy as np
import pytest

from rushlight.compiler.graph import DType, build, ops
from rushlight.compiler.graph.control_flow import cond, while_loop
from rushlight.compiler.symbolic import expr
from rushlight.format.executable.opcodes import Opcode
from tests.compiler.sketch import sketch

SIZES = [(n,) for n in (5, 0, 1, 40, 2, 3)]


def repeat(count, graph, carried, step, varying=()):
    """`step(scope, counter, values)` gives the new values."""

    def body(scope, values):
        return values[0] + 1 < count, [values[0] + 1, *step(scope, values[0], values[1:])]

    zero = build.full(graph, (), 0, DType.INT64)
    shifted = [(position + 1, axis) for position, axis in varying]
    return while_loop(zero < count, [zero, *carried], body, shifted)[1:]


def no_rows(graph):
    return build.full(graph, (0, 3), 0, DType.FLOAT32)


def test_a_loop_may_lengthen_shorten_and_swap_what_it_carries():
    def write(g, n):
        def step(scope, i, values):
            rows, columns, shrinking, a, b = values
            row = build.reduce("add", shrinking, [0])
            return [
                build.concat([rows, row, row * 2], 0),
                build.pad(columns, [(0, 0), (1, 0)], 7),
                build.python_slice(shrinking, 0, 1, None),
                b,
                build.concat([a, row], 0),
            ]

        carried = [no_rows(g), g.input(2, 1), g.input(n, 3), g.input(1, 3), g.input(4, 3)]
        results = repeat(n, g, carried, step, [(0, 0), (1, -1), (2, 0), (3, 0), (4, 0)])
        return *results, results[0] + 1, carried[3]

    sketch(write, "n").check(*SIZES)


def test_a_body_may_give_its_input_a_captured_tensor_or_one_node_twice():
    def write(g, n):
        x, weight = g.input(n, 3), g.weight(2, 3)

        def step(scope, i, values):
            longer = build.concat([values[3], values[3]], 0)
            longer = build.python_slice(longer, 0, 0, 9)
            assert cond(scope.graph, expr.equal(build.item(i), 1), lambda _: [], lambda _: []) == []
            return [values[0], scope.capture(x), scope.capture(weight), longer, longer, values[0]]

        return repeat(n, g, [g.input(1, 3)] * 6, step, [(k, 0) for k in range(6)])

    sketch(write, "n").check(*SIZES)


def appended(scope, i, x):
    last = build.reduce("add", build.python_slice(x, 0, -1, None), [0])
    return build.concat([x, last * 0.5 + 1], 0)


def scattered(scope, i, x):
    return build.scatter(x, 0, [i], build.gather(x, 0, i - 1, wrap=True) * 0.5 + 1)


def in_a_branch(change):
    def step(scope, i, x):
        return cond(
            scope.graph,
            expr.unequal(build.item(i) % 3, 0),
            lambda inner: [change(inner, inner.capture(i), inner.capture(x))],
            lambda inner: [inner.capture(x)],
        )[0]

    return step


def in_a_loop(change):
    def step(scope, i, x):
        def again(inner, _, values):
            return [change(inner, inner.capture(i), values[0])]

        varying = [(0, 0)] if "size" in str(x.shape[0]) else []
        return repeat(2, scope.graph, [x], again, varying)[0]

    return step


def unchanged(scope, i, x):
    return x


@pytest.mark.parametrize("change", [appended, scattered, unchanged])
@pytest.mark.parametrize(
    "nest", [lambda f: f, in_a_branch, in_a_loop, lambda f: in_a_branch(in_a_loop(in_a_branch(f)))]
)
def test_an_iteration_moves_only_the_rows_that_it_changes(change, nest):
    def write(g, n):
        def step(scope, i, values):
            x, total = values
            # Read before the change, and used after it.
            before = build.gather(build.transpose(x), 1, i * 0)
            return [nest(change)(scope, i, x), total + before]

        varying = [(0, 0)] if change is appended else []
        return repeat(n, g, [g.input(n + 1, 3), g.input(3)], step, varying)

    graph = sketch(write, "n")
    graph.check((0,), (7,))
    program, count = graph.compile(), 500
    timed, registers = program.load()._profile("forward", graph.arguments((count,)), {})
    (method,) = program._executable.methods
    places, turns = np.unique([place for place, _, _ in timed], return_counts=True)
    results = {step["instruction"]: step["result"] for step in program._debug.details["steps"][0]}
    for place in places[turns > 1]:
        opcode, operator, _, size = method.instructions[place]
        if opcode is Opcode.COPY:
            assert registers[size] <= 12
        elif "scatter" not in program._executable.operators[operator].name:
            assert results[place] in ("int64[]", "float32[3]", "float32[1, 3]")


def test_memory_follows_the_size_of_a_list_and_not_the_iterations():
    def write(g, n):
        def step(scope, i, values):
            x, window = values
            last = build.python_slice(appended(scope, i, window), 0, -4, None)
            return [appended(scope, i, x), last]

        g.input(n, 0)
        return repeat(n, g, [no_rows(g), no_rows(g)], step, [(0, 0), (1, 0)])

    count = 100_000
    model = sketch(write, "n").compile().load(memory_limit=2 * 12 * count + 8192)
    rows, window = model(np.zeros((count, 0), np.float32))
    np.testing.assert_allclose(rows[:, 0], 2 - 0.5 ** np.arange(count), rtol=1e-6)
    assert window.tolist() == [[2, 2, 2]] * 4


def random_steps(rng, scope, i, values, depth):
    """Changes three matrices, each of three columns and at least one row."""
    values = list(values)
    for _ in range(rng.randint(1, 3)):
        target, a, b = rng.randrange(3), rng.choice(values), rng.choice(values)
        row = build.take_range(b, 0, b.shape[0] - 1, 1) + 1
        kind = rng.choice(
            ["append", "scatter", "alias", "add", "cut"] + ["if", "for"] * 2 * bool(depth)
        )
        a = values[target] if rng.random() < 0.7 else a
        if kind == "append":
            values[target] = build.concat([a, row], 0)
        elif kind == "scatter":
            values[target] = build.scatter(a, 0, [i * 0], build.squeeze(row, [0]))
        elif kind == "alias":
            values[target] = b
        elif kind == "add":
            values[target] = a * 0.5 + row
        elif kind == "cut":
            values[target] = build.python_slice(a, 0, -2, None)
        elif kind == "if":

            def side(inner, values=tuple(values)):
                given = [inner.capture(x) for x in values]
                if rng.random() < 0.3:
                    return given
                return random_steps(rng, inner, inner.capture(i), given, depth - 1)

            values = cond(scope.graph, expr.equal(build.item(i) % 2, 0), side, side)
        else:
            values = random_loop(rng, scope.graph, rng.randrange(3), values, depth - 1)
    return values


def random_loop(rng, graph, count, values, depth):
    def step(scope, i, values):
        return random_steps(rng, scope, i, values, depth)

    return repeat(count, graph, values, step, [(k, 0) for k in range(3)])


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(n, marks=pytest.mark.slow) for n in range(8, 200))]
)
def test_nested_branches_and_loops_share_memory_without_harm(seed):
    def write(g, n):
        x = g.add(ops.Scan("add", 0), g.input(n + 1, 3))
        return *random_loop(random.Random(seed), g, n, [x, g.input(2, 3), g.weight(1, 3)], 2), x

    sketch(write, "n").check((0,), (1,), (6,), (3,))
