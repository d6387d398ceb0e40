"""Max pooling whose windows start at random places, which the caller has drawn for each channel."""

from collections.abc import Sequence
from functools import partial

from rushlight.compiler.graph import DType, Node, build
from rushlight.compiler.graph.build import apply, cast, where
from rushlight.compiler.lowering.axes import per_axis, require_at_most
from rushlight.compiler.lowering.promotion import widen
from rushlight.compiler.lowering.registry import rule
from rushlight.compiler.lowering.rules.indexing import gather
from rushlight.compiler.lowering.rules.pointwise import is_nan
from rushlight.compiler.symbolic import Size, expr


def _starts(samples: Node, room: Size, count: Size) -> Node:
    """`[batch, channels, count]` places from 0 to `room`, given a sample for each channel."""
    graph, steps = samples.graph, build.iota(samples.graph, count, 2, 3)
    stride = build.full(graph, (), room, samples.dtype) / expr.maximum(count - 1, 1)
    places = apply("trunc", (cast(steps, samples.dtype) + samples) * stride)
    return where(
        steps < count - 1, cast(places - apply("trunc", samples * stride), DType.INT64), room
    )


def _pool(
    order: Sequence[int], x: Node, window: Sequence[Size], sizes: Sequence[Size], samples: Node
) -> tuple[Node, Node]:
    """`order` says which of a channel's samples is for each axis."""
    graph, count = x.graph, len(order)
    batched = build.with_rank(x, count + 2)
    planes, lengths = batched.shape[:2], batched.shape[2:]
    window, sizes = per_axis(window, count), per_axis(sizes, count)
    # The place in its channel of each element of each window: [*planes, *sizes, *window].
    places = build.full(graph, (), 0, DType.INT64)
    for axis, (length, extent, size) in enumerate(zip(lengths, window, sizes, strict=True)):
        require_at_most(graph.facts, size + extent - 1, length)
        sample = widen(build.narrow(build.narrow(samples, 0, 0, planes[0]), 2, order[axis], 1))
        spread = (size if n == axis else 1 for n in range(2 * count))
        starts = build.reshape(_starts(sample, length - extent, size), (*planes, *spread))
        places = places * length + starts + build.iota(graph, extent, axis - count, starts.rank)
    outputs, elements = expr.product(sizes), expr.product(window)
    rows = build.reshape(batched, (*planes, expr.product(lengths)))
    values = gather(rows, 2, build.reshape(places, (*planes, outputs * elements)))
    values, places = (build.reshape(y, (*planes, outputs, elements)) for y in (values, places))
    # PyTorch takes the first of equal numbers, but the last NaN.
    last_nan = build.reduce("maximum", where(is_nan(values), places, -1), [3])
    best = where(last_nan < 0, gather(places, 3, build.reduce("argmax", values, [3])), last_nan)
    shape = (*x.shape[:-count], *sizes)
    return build.reshape(build.reduce("maximum", values, [3]), shape), build.reshape(best, shape)


rule("fractional_max_pool2d")(partial(_pool, (1, 0)))
rule("fractional_max_pool3d")(partial(_pool, (0, 1, 2)))
