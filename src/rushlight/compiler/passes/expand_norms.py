"""Spells softmax and normalisation as reductions, which fusion puts back into one kernel.

softmax(x)      ->      e = exp(x - maximum(x));  e * (1 / sum(e))
"""

from rushlight.compiler.graph import Graph, Node, build, ops
from rushlight.compiler.graph.rewrite import rewrite
from rushlight.compiler.graph.simplify import simplify_node


def expand_norms(graph: Graph) -> Graph:
    return rewrite(graph, simplify_node, _expand)


def _expand(node: Node) -> Node | None:
    if not isinstance(node.op, ops.Softmax | ops.Normalize):
        return None
    x = build.cast(node.operands[0], node.dtype.computed)
    if isinstance(node.op, ops.Softmax):
        axes = [node.op.axis]
        powers = build.apply("exp", x - build.reduce("maximum", x, axes))
        result = powers * (1 / build.reduce("add", powers, axes))
    else:
        centred = x - build.mean(x, node.op.axes)
        variance = build.mean(centred * centred, node.op.axes)
        result = centred * (1 / build.apply("sqrt", variance + node.op.epsilon))
    return build.cast(result, node.dtype)
