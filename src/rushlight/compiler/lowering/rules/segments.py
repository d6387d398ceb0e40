"""Reductions over consecutive runs of rows: embedding bags and segment reductions."""

from dataclasses import replace
from typing import Any

from rushlight.compiler.graph import DType, Node, build
from rushlight.compiler.graph.build import apply, cast, where
from rushlight.compiler.graph.ops.reductions import identity
from rushlight.compiler.lowering.axes import positions, resized
from rushlight.compiler.lowering.promotion import widen
from rushlight.compiler.lowering.registry import rule
from rushlight.compiler.lowering.rules.data_dependent import run_numbers
from rushlight.compiler.lowering.rules.reductions import scan
from rushlight.compiler.lowering.rules.views import from_start
from rushlight.compiler.symbolic import Scalar, Size, expr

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
