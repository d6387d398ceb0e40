"""Brings the masks of a softmax into the range of float16, so that the scores can stay in it.

    softmax(select(keep, scores, -3e38))  ->  softmax(select(keep, scores, -65504))
    softmax(scores + mask)                ->  softmax(scores + saturate(mask - maximum(mask)))

After the subtraction each row of the mask has a 0, so no row is all -inf unless it was before.
"""

from collections.abc import Mapping
from functools import partial

from rushlight.compiler.graph import Graph, Node, build, ops
from rushlight.compiler.graph.rewrite import Plan, rewrite
from rushlight.compiler.graph.simplify import constant_of, simplify_node
from rushlight.coreml.operators import Saturate
from rushlight.coreml.precision import MixedPrecision, Need

# In float32 a mask below this rounds any likely score away, so a row that is all masked is uniform.
_SWALLOWS_SCORES = -(2.0**29)


def narrow_masks(graph: Graph, precision: MixedPrecision) -> Graph:
    def is_huge(x: Node) -> bool:
        return precision.need(x) is Need.HUGE

    planned: Plan = {}
    for node in graph.live_nodes():
        if not isinstance(node.op, ops.Softmax) or node.is_fixed:
            continue
        (x,) = node.operands
        while isinstance(x.op, ops.Cast) and x.operands[0].dtype.is_float:
            (x,) = x.operands
        if not isinstance(x.op, ops.Elementwise) or x.op.function not in ("add", "select"):
            continue
        scores, mask = sorted(x.operands[-2:], key=is_huge)
        if is_huge(scores) or not is_huge(mask):
            continue
        if x.op.function == "add" and mask.rank:
            planned[node] = partial(_shifted, node, scores, mask)
        elif x.op.function == "select" and (constant_of(mask) or 0) < 0:
            planned[node] = partial(_saturated, node, x, mask)
    return rewrite(graph, simplify_node, plan=lambda _: planned)


def _saturated(
    softmax: Node, choice: Node, fill: Node, graph: Graph, copies: Mapping[Node, Node]
) -> Node:
    operands = (
        graph.add(Saturate(), copies[x]) if x is fill else copies[x] for x in choice.operands
    )
    return graph.add(softmax.op, build.cast(graph.add(choice.op, *operands), softmax.dtype))


def _shifted(
    softmax: Node, scores: Node, mask: Node, graph: Graph, copies: Mapping[Node, Node]
) -> Node:
    assert isinstance(softmax.op, ops.Softmax)
    scores, mask = (build.cast(copies[x], softmax.dtype.computed) for x in (scores, mask))
    top = build.reduce("maximum", mask, [softmax.op.axis])
    counts = build.cast(top > _SWALLOWS_SCORES, scores.dtype)
    total = scores * counts + graph.add(Saturate(), mask - top)
    return graph.add(softmax.op, build.cast(total, softmax.dtype))
