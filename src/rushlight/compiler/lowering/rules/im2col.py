"""Operators that cut an image into patches and put it back together."""

from collections.abc import Sequence

from rushlight.compiler.graph import Node, build, ops
from rushlight.compiler.lowering.axes import per_axis
from rushlight.compiler.lowering.registry import rule
from rushlight.compiler.symbolic import Size, expr


def _patches(
    x: Node, window: Sequence[Size], dilation: Sequence[int], stride: Sequence[Size]
) -> Node:
    """`[..., height, width]` as `[..., positions in a patch, patches]`."""
    op = ops.Windows(x.rank - 2, per_axis(window, 2), per_axis(stride, 2), per_axis(dilation, 2))
    patches = build.permute(x.graph.add(op, x), (*range(x.rank - 2), -2, -1, -4, -3))
    *outer, rows, columns, down, across = patches.shape
    return build.reshape(patches, (*outer, rows * columns, down * across))


@rule("im2col")
def cut_patches(
    x: Node,
    window: Sequence[Size],
    dilation: Sequence[int],
    padding: Sequence[Size],
    stride: Sequence[Size],
) -> Node:
    widths = [*[(0, 0)] * (x.rank - 2), *((p, p) for p in per_axis(padding, 2))]
    patches = _patches(build.pad(x, widths), window, dilation, stride)
    *batch, channels, taps, count = patches.shape
    return build.reshape(patches, (*batch, channels * taps, count))


@rule("col2im")
def sum_patches(
    x: Node,
    size: Sequence[Size],
    window: Sequence[Size],
    dilation: Sequence[int],
    padding: Sequence[Size],
    stride: Sequence[Size],
) -> Node:
    size, pads = per_axis(size, 2), per_axis(padding, 2)
    padded = [n + 2 * p for n, p in zip(size, pads, strict=True)]
    pixels = expr.product(padded)
    targets = _patches(build.reshape(build.iota(x.graph, pixels), padded), window, dilation, stride)
    outer = (*x.shape[:-2], x.shape[-2] // targets.shape[0])
    zeros = build.full(x.graph, (*outer, pixels), 0, x.dtype)
    values = build.reshape(x, (*outer, *targets.shape))
    combine = "add" if x.dtype.is_float or x.dtype.is_integer else "maximum"
    image = build.reshape(
        build.scatter(zeros, -1, [targets], values, combine=combine), (*outer, *padded)
    )
    for axis in (-2, -1):
        image = build.take_range(image, axis, pads[axis], size[axis])
    return image
