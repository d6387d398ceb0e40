from rushlight.compiler.graph.graph import Graph
from rushlight.compiler.weight_form import WeightForm


def narrow_weights(graph: Graph, form: WeightForm, exact: frozenset[str]) -> Graph:
    return graph
