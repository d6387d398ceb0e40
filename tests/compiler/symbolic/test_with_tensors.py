import numpy as np

from rushlight.compiler.graph import Graph, build
from rushlight.compiler.graph.evaluation import evaluate
from rushlight.compiler.symbolic import expr


def test_size_on_the_left_of_a_tensor_gives_a_tensor():
    graph, size = Graph(), expr.symbol("size")
    x = build.iota(graph, size)
    graph.outputs = [size + x, size - x, size * x]
    np.testing.assert_equal(evaluate(graph, [], {size: 3}, {}), [[3, 4, 5], [3, 2, 1], [0, 3, 6]])
