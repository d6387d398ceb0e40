import pytest

from rushlight.compiler.graph import build, ops
from rushlight.compiler.passes.last_position import last_position
from tests.compiler.sketch import assert_close, sketch


def head(g, x):
    normal = g.add(ops.Normalize((2,), 1e-5), x) * build.reduce("maximum", x, [2])
    rows = build.reshape(normal, (x.shape[1], 4))
    return build.unsqueeze(build.take_range(build.matmul(rows, g.weight(4, 6)), 1, 1, 5), 0)


def kept(g, x):
    y, state = head(g, x), g.state(1, 1, 5)
    g.updates[state] = build.reduce("add", y, [1])
    return y + state


@pytest.mark.parametrize(
    ("write", "skips"),
    [
        (head, True),
        (lambda g, x: head(g, x - build.mean(x, [1])), True),
        (lambda g, x: head(g, build.flip(x, 1)), True),
        (lambda g, x: g.add(ops.Normalize((1,), 1e-5), head(g, x)), False),
        (lambda g, x: g.add(ops.Softmax(1), head(g, x)), False),
        (kept, False),
    ],
)
def test_the_last_position_is_kept_and_others_are_skipped_where_nothing_needs_them(write, skips):
    graph = sketch(lambda g, n: write(g, g.input(1, n, 4)), "n")
    new = last_position(graph, 1)
    for size in (1, 5):
        arguments = graph.arguments([size])
        whole, *updated = graph.expected(arguments, [size])
        results = graph.expected(arguments, [size], new)
        for pair in zip(results, [whole[:, -1], *updated], strict=True):
            assert_close(*pair)
    (product,) = (node for node in new.live_nodes() if isinstance(node.op, ops.Matmul))
    assert (product.shape[0] == 1) is skips
