from rushlight.compiler.graph import DType, Graph, TensorType, build
from rushlight.compiler.graph.fingerprint import fingerprint
from rushlight.compiler.graph.printer import format_graph
from rushlight.compiler.site import Site
from rushlight.compiler.symbolic import expr

N = expr.symbol("n")


def sketch(order=("exp", "sin"), constant=1.0, line=0, swapped=False):
    graph = Graph()
    with graph.at(Site("add", "model.py", line)):
        x = graph.add_input(TensorType(DType.FLOAT32, (N,)))
        parts = {name: build.apply(name, x) for name in order}
        a, b = parts["exp"], parts["sin"]
        graph.outputs = [(b - a if swapped else a - b) * constant]
    return graph


def test_sites_and_dead_nodes_do_not_count():
    other = sketch(order=("exp", "cos", "sin"), line=7)
    assert fingerprint(other, exact=True) == fingerprint(sketch(), exact=True)


def test_operands_and_constants_count():
    graphs = [sketch(swapped=True), *(sketch(constant=c) for c in (1.0, 0.0, -0.0, float("nan")))]
    assert len(set(map(fingerprint, graphs))) == len(graphs)


def test_order_constraints_and_assumptions_count_only_in_an_exact_one():
    required, assumed = sketch(), sketch()
    required.facts.require(expr.at_most(N, 8))
    assumed.facts.assume(expr.at_most(N, 8))
    graphs = [sketch(), sketch(order=("sin", "exp")), required, assumed]
    assert len(set(map(fingerprint, graphs))) == 1
    assert len({fingerprint(graph, exact=True) for graph in graphs}) == len(graphs)


def test_the_printer_names_a_long_size_once_or_takes_another_printer():
    graph, size = Graph(), sum(expr.symbol(f"dimension_{n}") for n in range(4))
    graph.outputs = [-graph.add_input(TensorType(DType.FLOAT32, (size,)))]
    assert format_graph(graph).splitlines() == [
        "$0 = dimension_0 + dimension_1 + dimension_2 + dimension_3",
        "%0: float32[$0] = input(position=0)",
        "%1: float32[$0] = negate(%0)",
        "return %1",
    ]
    assert "%1: float32[?] = negate(%0)" in format_graph(graph, lambda size: "?")
