"""Operators that turn sizes or data into Python numbers, and assertions on those."""

from collections.abc import Sequence

from rushlight.compiler.graph import DType, Graph, Node, build
from rushlight.compiler.graph.build import cast
from rushlight.compiler.lowering.axes import require_at_most
from rushlight.compiler.lowering.registry import rule
from rushlight.compiler.lowering.rules.pointwise import compare
from rushlight.compiler.symbolic import Scalar, Size, expr


@rule("sym_size.int size.int")
def size_of(x: Node, dim: int) -> Size:
    return x.shape[dim]


@rule("sym_numel numel")
def elements_of(x: Node) -> Size:
    return x.type.elements


rule("_local_scalar_dense item prims::item")(build.item)


@rule("is_nonzero")
def is_nonzero(x: Node) -> Scalar:
    return build.item(cast(x, DType.BOOL))


@rule("equal")
def all_equal(a: Node, b: Node) -> Scalar:
    same = a.rank == b.rank and a.graph.facts.decide(expr.every(map(expr.equal, a.shape, b.shape)))
    return same and build.item(build.reduce("minimum", compare("equal", a, b), range(a.rank)))


@rule("_assert_scalar", takes_graph=True)
def assert_number(graph: Graph, condition: Scalar, message: str) -> None:
    is_condition = expr.kind_of(condition) is expr.Kind.BOOLEAN
    graph.facts.require(condition if is_condition else expr.unequal(condition, 0))  # type: ignore[arg-type]


@rule("_assert_async _assert_async.msg")
def assert_tensor(x: Node, message: str = "") -> None:
    assert_number(x.graph, is_nonzero(x), message)


@rule("_assert_tensor_metadata")
def assert_metadata(
    x: Node, shape: Sequence[Size] | None, strides: object, dtype: DType | None
) -> None:
    for size, needed in zip(x.shape, shape or (), strict=False):
        x.graph.facts.unify(size, needed)


@rule("sym_constrain_range", takes_graph=True)
def constrain(graph: Graph, value: Size, low: int | None, high: int | None) -> None:
    if low is not None:
        require_at_most(graph.facts, low, value)
    if high is not None:
        require_at_most(graph.facts, value, high)


@rule("sym_constrain_range_for_size", takes_graph=True)
def constrain_size(graph: Graph, value: Size, low: int | None, high: int | None) -> None:
    constrain(graph, value, low or 0, high)
