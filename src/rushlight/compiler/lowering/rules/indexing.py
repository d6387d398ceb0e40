"""Operators that read elements at positions given by tensors."""

from collections.abc import Sequence
from typing import NamedTuple

from rushlight.compiler.graph import DType, Node, build
from rushlight.compiler.graph.build import apply, cast
from rushlight.compiler.lowering.axes import broadcastable, positions, require_at_most, with_axis
from rushlight.compiler.lowering.registry import rule
from rushlight.compiler.lowering.rules.data_dependent import size_from, true_coordinates
from rushlight.compiler.lowering.rules.views import flatten


class Subscript(NamedTuple):
    """Advanced indices, as they apply to consecutive dimensions of the tensor in `order`."""

    order: list[int]
    axis: int
    indices: list[Node]


def is_mask(index: Node) -> bool:
    return index.dtype in (DType.BOOL, DType.UINT8)


def subscript(x: Node, given: Sequence[Node | None]) -> Subscript:
    by_axis: dict[int, Node] = {}
    axis = 0
    for index in given:
        if index is None:
            axis += 1
            continue
        if is_mask(index):
            for size, needed in zip(index.shape, x.shape[axis:], strict=False):
                x.graph.facts.unify(needed, size)
        for part in true_coordinates(index) if is_mask(index) else [index]:
            by_axis[axis] = part
            axis += 1
    axes, indices = list(by_axis), broadcastable(*by_axis.values())
    if axes[-1] - axes[0] == len(axes) - 1:
        return Subscript(list(range(x.rank)), axes[0], indices)
    return Subscript(axes + [other for other in range(x.rank) if other not in by_axis], 0, indices)


@rule("index.Tensor _unsafe_index.Tensor")
def index(x: Node, given: Sequence[Node | None]) -> Node:
    if all(index is None for index in given):
        return x
    x = with_axis(x)
    order, axis, indices = subscript(x, given)
    return build.gather(build.permute(x, order), axis, *indices, wrap=True)


@rule("index_select")
def index_select(x: Node, dim: int, index: Node) -> Node:
    selected = build.gather(with_axis(x), dim, with_axis(index))
    return selected if x.rank else build.reshape(selected, ())


@rule("embedding")
def embedding(table: Node, index: Node, *gradient_options: object) -> Node:
    return build.gather(table, 0, index)


@rule("take")
def take(x: Node, index: Node) -> Node:
    return build.gather(flatten(x), 0, index, wrap=True)


def element_indices(x: Node, dim: int, index: Node) -> list[Node]:
    """An index for every dimension of `x`: `index` for one, and its own positions for the rest."""
    axis = dim % x.rank
    for other in set(range(x.rank)) - {axis}:
        require_at_most(x.graph.facts, index.shape[other], x.shape[other])
    return [index if other == axis else positions(index, other) for other in range(x.rank)]


@rule("gather")
def gather(x: Node, dim: int, index: Node, sparse_gradient: bool = False) -> Node:
    if index.type.elements == 0:
        return build.full(x.graph, index.shape, 0, x.dtype)
    x = with_axis(x)
    return build.reshape(
        build.gather(x, 0, *element_indices(x, dim, with_axis(index))), index.shape
    )


@rule("take_along_dim")
def take_along(x: Node, index: Node, dim: int | None) -> Node:
    if dim is None:
        return build.gather(flatten(x), 0, flatten(index))
    x = with_axis(x)
    others = [positions(x, axis) for axis in range(x.rank)]
    others[dim] = index
    return build.gather(x, 0, *broadcastable(*others), wrap=True)


@rule("one_hot")
def one_hot(x: Node, classes: int) -> Node:
    count = classes if classes != -1 else size_from(build.reduce("maximum", x, range(x.rank)) + 1)
    numbers = build.iota(x.graph, count)
    checked = build.gather(numbers, 0, x)
    return cast(apply("equal", build.unsqueeze(checked, -1), numbers), DType.INT64)
