"""Operators whose meaning depends on how PyTorch lays a tensor out in memory.

Our values have no layout, so these rules hold only for a tensor that PyTorch keeps contiguous.
"""

from collections.abc import Sequence

from rushlight.compiler.graph import DType, Node, build
from rushlight.compiler.lowering.registry import UnsupportedError, rule
from rushlight.compiler.lowering.rules.views import flatten
from rushlight.compiler.symbolic import Size, expr


def _addresses(x: Node, shape: Sequence[Size], strides: Sequence[Size], first: Size | None) -> Node:
    facts = x.graph.facts
    last: Size = 0 if first is None else first
    addresses = build.full(x.graph, (), last, DType.INT64)
    for axis, (size, stride) in enumerate(zip(shape, strides, strict=True)):
        addresses = addresses + build.iota(x.graph, size, axis, len(shape)) * stride
        last = last + (size - 1) * stride
    inside = expr.either(expr.less(last, x.type.elements), expr.equal(expr.product(shape), 0))
    if facts.examples(facts.simplify(inside)) is False:
        raise UnsupportedError("it reaches memory outside the tensor that it is given")
    facts.require(inside)
    return addresses


@rule("as_strided as_strided_copy prims::as_strided", needs_contiguous=True)
def read_strided(
    x: Node, shape: Sequence[Size], strides: Sequence[Size], first: Size | None
) -> Node:
    return build.gather(flatten(x), 0, _addresses(x, shape, strides, first))


@rule("as_strided_scatter prims::as_strided_scatter", needs_contiguous=True)
def write_strided(
    x: Node, values: Node, shape: Sequence[Size], strides: Sequence[Size], first: Size | None
) -> Node:
    addresses = _addresses(x, shape, strides, first)
    written = build.scatter(flatten(x), 0, [addresses], build.cast(values, x.dtype))
    return build.reshape(written, x.shape)


@rule("resize prims::resize", needs_contiguous=True)
def resize(x: Node, shape: Sequence[Size]) -> Node:
    """Elements that are added are uninitialised in PyTorch, and zeros here."""
    return build.reshape(build.pad(flatten(x), [(0, expr.product(shape) - x.type.elements)]), shape)


@rule("resize_as", needs_contiguous=True)
def resize_like(x: Node, other: Node) -> Node:
    return resize(x, other.shape)


@rule("sym_stride.int", needs_contiguous=True)
def stride_of(x: Node, dim: int) -> Size:
    return expr.product(expr.maximum(size, 1) for size in x.shape[dim % x.rank + 1 :])


@rule("sym_storage_offset", needs_contiguous=True)
def offset_of(x: Node) -> Size:
    return 0


@rule("sym_is_contiguous", needs_contiguous=True)
def is_contiguous(x: Node) -> bool:
    return True
