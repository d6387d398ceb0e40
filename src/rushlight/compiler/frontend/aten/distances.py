"""Distances between rows."""

from rushlight.compiler.frontend.aten.data_dependent import upper_pairs
from rushlight.compiler.frontend.aten.pointwise import absolute, subtract
from rushlight.compiler.frontend.aten.promotion import widen
from rushlight.compiler.frontend.aten.reductions import vector_norm
from rushlight.compiler.frontend.aten.registry import rule
from rushlight.compiler.graph import build
from rushlight.compiler.graph.build import apply, cast
from rushlight.compiler.graph.graph import Node


def _distance(a: Node, b: Node, order: float) -> Node:
    a.graph.facts.unify(a.shape[-1], b.shape[-1])
    difference = subtract(widen(a), widen(b))
    if order == float("inf"):  # Unlike a norm, it is defined for rows with no elements.
        largest = build.reduce("maximum", absolute(difference), [-1], keep=False)
        return cast(apply("maximum", largest, 0), a.dtype)
    return cast(vector_norm(difference, order, -1), a.dtype)


@rule("cdist _cdist_forward _euclidean_dist")
def between_all(a: Node, b: Node, order: float = 2, method: int | None = None) -> Node:
    return _distance(build.unsqueeze(a, -2), build.unsqueeze(b, -3), order)


@rule("pdist _pdist_forward")
def between_pairs(x: Node, order: float) -> Node:
    first, second = upper_pairs(x.graph, x.shape[0])
    return _distance(build.gather(x, 0, first), build.gather(x, 0, second), order)
