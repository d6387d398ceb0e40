"""Convolutions, plain and transposed, and their windows as columns: im2col and col2im."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from rushlight.compiler.graph import Node, Shape, build, ops
from rushlight.compiler.lowering.axes import along, fixed, per_axis, require_at_most, resized
from rushlight.compiler.lowering.promotion import widen
from rushlight.compiler.lowering.registry import rule
from rushlight.compiler.lowering.rules.pointwise import add
from rushlight.compiler.symbolic import Size, expr

_MOST_UNROLLED = 16  # terms of one output


def _constants(values: Sequence[Size], count: int, what: str) -> tuple[int, ...]:
    return tuple(fixed(value, what) for value in per_axis(values, count))


def _finish(result: Node, bias: Node | None, rank: int) -> Node:
    if bias is not None:
        result = add(result, along(bias, 1, result.rank))
    return build.reshape(result, result.shape[-rank:])


@rule("conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding")
def convolve(
    x: Node,
    weight: Node,
    bias: Node | None,
    stride: Sequence[Size],
    padding: str | Sequence[Size],
    dilation: Sequence[Size],
    groups: Size,
) -> Node:
    count = weight.rank - 2
    spacing = _constants(dilation, count, "the dilation")
    if padding == "same":
        totals = [d * (k - 1) for d, k in zip(spacing, weight.shape[2:], strict=True)]
        widths = tuple((total // 2, total - total // 2) for total in totals)
    else:
        widths = tuple(
            (p, p) for p in per_axis([0] if isinstance(padding, str) else padding, count)
        )
    batched = build.with_rank(x, weight.rank)
    op = ops.Conv(per_axis(stride, count), widths, spacing, groups)
    return _finish(x.graph.add(op, batched, weight), bias, x.rank)


class _Phases(NamedTuple):
    """How one axis of a transposed convolution becomes a `number` of ordinary ones."""

    number: Size
    taps: Size
    dilation: int
    padding: tuple[Size, Size]
    crop: Size  # the outputs to drop at the start, once the phases are interleaved


def _phases(window: Size, stride: int, pad: Size, extra: Size, spacing: int) -> _Phases:
    """For taps that divide evenly among the phases."""
    span = spacing * (window - 1) + 1
    reach = _reach(window, stride, spacing)
    skipped = expr.minimum(pad // stride, reach - 1)
    after = expr.ceil_divide(span + extra - pad, stride) - 1
    padding = reach - 1 - skipped, expr.maximum(after, 0)
    return _Phases(stride, window // stride, spacing, padding, pad - skipped * stride)


def _spread(x: Node, axis: int, spacing: int, length: Size) -> Node:
    """The elements of one axis, `spacing` apart with zeros between and after them."""
    spaced = _padded(build.unsqueeze(x, axis + 1), axis + 1, 0, spacing - 1)
    spaced = build.reshape(spaced, resized(x.shape, axis, x.shape[axis] * spacing))
    return _padded(spaced, axis, 0, length - spaced.shape[axis])


def _padded(x: Node, axis: int, before: Size, after: Size) -> Node:
    return build.pad(x, [(before, after) if at == axis else (0, 0) for at in range(x.rank)])


def _reach(window: Size, stride: int, spacing: int) -> Size:
    """How many inputs an output can depend on."""
    return expr.ceil_divide(spacing * (window - 1) + 1, stride)


def _overlap_add(x: Node, taps: int, places: int, stride: int, spacing: int, extra: Size) -> Node:
    """Adds each tap's products where they land. The axis of `taps` becomes that of the phases."""
    reach = fixed(_reach(x.shape[taps], stride, spacing), "the window")
    more = reach - 1 + expr.ceil_divide(extra, stride)
    x = _spread(x, taps, spacing, reach * stride)
    parts = (build.take_range(x, taps, j * stride, stride) for j in range(reach))
    return reduce(add, (_padded(part, places, j, more - j) for j, part in enumerate(parts)))


def _scatter_add(x: Node, steps: Sequence[int], spacing: Sequence[int], lengths: Shape) -> Node:
    """As `_overlap_add` on every axis, for any window. It adds tap by tap, as PyTorch does.

    From `[batch, groups, *taps, outputs, *places]` to `[batch, groups, outputs, *lengths]`.
    """
    graph, count = x.graph, len(steps)
    x = build.permute(x, (*range(2, 2 + count), *range(3 + count, x.rank), 0, 1, 2 + count))
    indices = [
        build.iota(graph, x.shape[axis], axis, 2 * count) * spacing[axis]
        + build.iota(graph, x.shape[count + axis], count + axis, 2 * count) * steps[axis]
        for axis in range(count)
    ]
    room = build.full(graph, (*lengths, *x.shape[-3:]), 0, x.dtype)
    result = build.scatter(room, 0, build.broadcast(*indices), x, combine="add")
    return build.permute(result, (count, count + 1, count + 2, *range(count)))


@rule("conv_transpose1d conv_transpose2d.input conv_transpose3d.input")
def convolve_transposed(
    x: Node,
    weight: Node,
    bias: Node | None,
    stride: Sequence[Size],
    padding: Sequence[Size],
    output_padding: Sequence[Size],
    groups: Size,
    dilation: Sequence[Size],
) -> Node:
    """Output `q*stride + r` is a convolution of the input, at `q`, with every stride-th tap from
    `r`. All the phases `r` are computed at once as extra channels, and then interleaved.

    Where the phases would have unequal numbers of taps, zeros may not fill them up, since they
    would make NaN of an infinite input. Each tap is then a channel, and the products are added.
    """
    count, batched, facts = weight.rank - 2, build.with_rank(x, weight.rank), x.graph.facts
    steps, spacing = (
        _constants(stride, count, "the stride"),
        _constants(dilation, count, "the dilation"),
    )
    pads, extras = per_axis(padding, count), per_axis(output_padding, count)
    windows = weight.shape[2:]
    # A volume is summed plane by plane, as one chain would round twice as much as PyTorch.
    by_tap = [
        axis
        for axis, (window, step, gap) in enumerate(zip(windows, steps, spacing, strict=True))
        if (step > 1 and (gap > 1 or not facts.proves_equal(window % step, 0)))
        or (count, axis) == (3, 0)
    ]
    reaches = (_reach(windows[axis], steps[axis], spacing[axis]) for axis in by_tap)
    if is_scattered := any(not isinstance(n, int) or n > _MOST_UNROLLED for n in reaches):
        by_tap = list(range(count))
    axes, lengths = [], []
    for axis, (size, window) in enumerate(zip(batched.shape[2:], windows, strict=True)):
        step, pad, extra, gap = steps[axis], pads[axis], extras[axis], spacing[axis]
        lengths.append((size - 1) * step - 2 * pad + gap * (window - 1) + 1 + extra)
        require_at_most(facts, 1, size)
        require_at_most(facts, 1, lengths[-1])
        single = _Phases(window, 1, 1, (0, 0), pad)
        axes.append(single if axis in by_tap else _phases(window, step, pad, extra, gap))
    if by_tap:
        batched, weight = widen(batched), widen(weight)

    inputs, outputs = weight.shape[0] // groups, weight.shape[1]
    counts = [phases.number for phases in axes]
    split = (n for phases in axes for n in (phases.taps, phases.number))
    filters = build.reshape(weight, (groups, inputs, outputs, *split))
    tap_axes, phase_axes = range(3, filters.rank, 2), range(4, filters.rank, 2)
    for axis in tap_axes:
        filters = build.flip(filters, axis)
    filters = build.reshape(
        build.permute(filters, (0, *phase_axes, 2, 1, *tap_axes)),
        (groups * expr.product(counts) * outputs, inputs, *(phases.taps for phases in axes)),
    )
    widths, gaps = tuple(p.padding for p in axes), tuple(p.dilation for p in axes)
    result = x.graph.add(ops.Conv((1,) * count, widths, gaps, groups), batched, filters)

    batch, _, *sizes = result.shape
    result = build.reshape(result, (batch, groups, *counts, outputs, *sizes))
    if is_scattered:
        sizes = [n + 2 * pad for n, pad in zip(lengths, pads, strict=True)]
        result = _scatter_add(result, steps, spacing, tuple(sizes))
    else:
        for axis in by_tap:
            places = count + 3 + axis
            result = _overlap_add(
                result, 2 + axis, places, steps[axis], spacing[axis], extras[axis]
            )
        sizes = [n * step for n, step in zip(result.shape[-count:], steps, strict=True)]
        interleaved = (n for axis in range(count) for n in (count + 3 + axis, 2 + axis))
        result = build.permute(result, (0, 1, count + 2, *interleaved))
    result = build.reshape(result, (batch, groups * outputs, *sizes))
    for axis, phases in enumerate(axes):
        result = build.take_range(result, axis + 2, phases.crop, lengths[axis])
    return build.cast(_finish(result, bias, x.rank), x.dtype)


@rule("convolution _convolution")
def convolution(
    x: Node,
    weight: Node,
    bias: Node | None,
    stride: Sequence[Size],
    padding: Sequence[Size],
    dilation: Sequence[Size],
    transposed: bool,
    output_padding: Sequence[Size],
    groups: Size,
    *backend_options: bool,
) -> Node:
    if transposed:
        return convolve_transposed(
            x, weight, bias, stride, padding, output_padding, groups, dilation
        )
    return convolve(x, weight, bias, stride, padding, dilation, groups)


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
