"""Operators that read the elements or runs of rows at positions given by tensors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from rushlight.compiler.graph import DType, Node, build
from rushlight.compiler.graph.build import apply, cast, where
from rushlight.compiler.graph.ops.reductions import identity
from rushlight.compiler.lowering.axes import (
    broadcastable,
    positions,
    require_at_most,
    resized,
    with_axis,
)
from rushlight.compiler.lowering.promotion import widen
from rushlight.compiler.lowering.registry import rule
from rushlight.compiler.lowering.rules.data_dependent import (
    run_numbers,
    size_from,
    true_coordinates,
)
from rushlight.compiler.lowering.rules.reductions import scan
from rushlight.compiler.lowering.rules.views import flatten, from_start
from rushlight.compiler.symbolic import Scalar, Size, expr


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


_BAG_MEAN, _BAG_MAXIMUM = 1, 2
_FUNCTIONS = {"sum": "add", "mean": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


def _by_segment(function: str, rows: Node, segment: Node, count: Size, start: Scalar) -> Node:
    """Combines rows along the last axis of `segment`. Those numbered `count` are left out."""
    axis = segment.rank - 1
    room = build.full(rows.graph, resized(rows.shape, axis, count + 1), start, rows.dtype)
    indices = [*(positions(segment, outer) for outer in range(axis)), segment]
    result = build.scatter(room, 0, indices, rows, combine=function)
    return build.take_range(result, axis, 0, count)


@rule("embedding_bag _embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    table: Node,
    indices: Node,
    offsets: Node,
    scale_gradient: bool,
    mode: int,
    sparse_gradient: bool,
    weights: Node | None,
    has_last_offset: bool,
    padding: Size | None = None,
) -> tuple[Node, Node, Node, Node]:
    graph, count = table.graph, offsets.shape[0] - has_last_offset
    if has_last_offset:  # PyTorch's kernels disagree on what any other last offset means
        last = build.item(build.squeeze(build.take_range(offsets, 0, count, 1), [0]))
        site = replace(graph.facts.site, operator="the last offset of embedding_bag")
        graph.facts.require(expr.equal(last, indices.shape[0]), site)
    numbers = run_numbers(build.python_slice(offsets, 0, 1, None), indices.shape[0])
    bag = numbers
    if padding is not None and padding != -1:
        bag = where(apply("equal", indices, padding), count, bag)
    rows = widen(build.gather(table, 0, indices))
    if weights is not None:
        rows = rows * build.unsqueeze(widen(weights), 1)
    sizes = _by_segment("add", build.full(graph, bag.shape, 1, DType.INT64), bag, count, 0)
    column, winners = build.unsqueeze(sizes, 1), sizes
    if mode == _BAG_MAXIMUM:
        result = where(column > 0, _by_segment("maximum", rows, bag, count, rows.dtype.lowest), 0)
        best = apply("equal", rows, build.gather(build.pad(result, [(0, 1), (0, 0)]), 0, bag))
        chosen = where(best, build.unsqueeze(cast(indices, DType.INT64), 1), 0)
        winners = _by_segment("maximum", chosen, bag, count, 0)
    else:
        result = _by_segment("add", rows, bag, count, 0)
    if mode == _BAG_MEAN:
        result = result / cast(apply("maximum", column, 1), rows.dtype)
    # The last three serve the backward pass.
    numbers, sizes, winners = (cast(x, indices.dtype) for x in (numbers, sizes, winners))
    return cast(result, table.dtype), numbers, sizes, winners


@rule("embedding_bag.padding_idx")
def embedding_bag_with_padding(table: Node, *arguments: Any) -> tuple[Node, Node, Node, Node]:
    """Here alone a negative padding row counts from the end. Elsewhere it means that none is."""
    *others, padding = arguments
    if padding is not None and padding < 0:
        padding = from_start(table, 0, padding)
    return embedding_bag(table, *others, padding)  # type: ignore[call-arg]


@rule("segment_reduce")
def reduce_segments(
    x: Node,
    reduction: str,
    lengths: Node | None,
    indices: Node | None,
    offsets: Node | None,
    axis: int,
    unsafe: bool,
    initial: Scalar | None,
) -> Node:
    if offsets is None:
        assert lengths is not None
        offsets = build.pad(scan("add", lengths, -1), [*[(0, 0)] * (lengths.rank - 1), (1, 0)])
    count = offsets.shape[-1] - 1
    segment = run_numbers(offsets, x.shape[axis]) - 1
    segment = where(segment < 0, count, segment)
    function, values = _FUNCTIONS[reduction], widen(x)
    start = identity(function, values.dtype) if initial is None else initial
    result = _by_segment(function, values, segment, count, start)
    if reduction == "mean":
        sizes = _by_segment("add", build.full(x.graph, x.shape, 1, values.dtype), segment, count, 0)
        result = result / (sizes if initial is None else apply("maximum", sizes, 1))
    return cast(result, x.dtype)
