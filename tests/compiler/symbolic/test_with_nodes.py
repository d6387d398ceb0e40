import numpy as np

from rushlight.compiler.graph import build
from rushlight.compiler.graph.evaluate import evaluate
from rushlight.compiler.graph.graph import Graph
from rushlight.compiler.symbolic import expr


def test_a_size_on_the_left_of_a_node_builds_a_node():
    graph, n = Graph(), expr.symbol("n")
    positions = build.iota(graph, n)
    graph.outputs = [n - 1 - positions, n * positions]
    np.testing.assert_array_equal(evaluate(graph, [], {n: 3}, {}), [[2, 1, 0], [0, 3, 6]])
