"""Runs a pass on a graph, checks that its values stay, and gives the printed result."""

from rushlight.compiler.graph.printer import format_graph
from tests.compiler.sketch import assert_close, sketch


def after(run, write, names=""):
    """The lines of the new graph, without those that only name inputs and weights."""
    graph = sketch(write, names)
    new = run(graph)
    for size in (3, 1):
        sizes = [size + i for i in range(len(graph.symbols))]
        arguments = graph.arguments(sizes)
        results = graph.expected(arguments, sizes, new), graph.expected(arguments, sizes)
        for pair in zip(*results, strict=True):
            assert_close(*pair)
    lines = format_graph(new).splitlines()
    return [line for line in lines if "= input(" not in line and "= parameter(" not in line]


def operators(lines):
    return [line.partition(" = ")[2].partition("(")[0] for line in lines if line.startswith("%")]
