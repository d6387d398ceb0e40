"""Convolutions, plain and transposed."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from rushlight.compiler.frontend.aten.dimensions import (
    along,
    fixed,
    per_axis,
    require_at_most,
    resized,
)
from rushlight.compiler.frontend.aten.pointwise import add
from rushlight.compiler.frontend.aten.promotion import widen
from rushlight.compiler.frontend.aten.registry import rule
from rushlight.compiler.graph import build
from rushlight.compiler.graph import operators as ops
from rushlight.compiler.graph.graph import Node
from rushlight.compiler.symbolic import expr
from rushlight.compiler.symbolic.expr import Size

_MOST_UNROLLED = 9
_FEW_CHANNELS = 8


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
    op = ops.Conv(per_axis(stride, count), widths, spacing, fixed(groups, "the number of groups"))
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
    reach = expr.ceil_divide(span, stride)
    skipped = expr.minimum(pad // stride, reach - 1)
    after = expr.ceil_divide(span + extra - pad, stride) - 1
    padding = reach - 1 - skipped, expr.maximum(after, 0)
    return _Phases(stride, window // stride, spacing, padding, pad - skipped * stride)


def _spread(x: Node, axis: int, spacing: int, length: Size) -> Node:
    """The elements of one axis, `spacing` apart with zeros between and after them."""
    widths: list[tuple[Size, Size]] = [(0, 0)] * (x.rank + 1)
    widths[axis + 1] = (0, spacing - 1)
    spaced = build.pad(build.unsqueeze(x, axis + 1), widths)
    spaced = build.reshape(spaced, resized(x.shape, axis, x.shape[axis] * spacing))
    return _padded(spaced, axis, 0, length - spaced.shape[axis])


def _padded(x: Node, axis: int, before: Size, after: Size) -> Node:
    return build.pad(x, [(before, after) if at == axis else (0, 0) for at in range(x.rank)])


def _landed(x: Node, taps: int, places: int, stride: int, spacing: int, extra: Size) -> list[Node]:
    """Terms whose sum has each tap's products where they land. The taps become the phases."""
    reach = expr.ceil_divide(spacing * (x.shape[taps] - 1) + 1, stride)
    more = reach - 1 + expr.ceil_divide(extra, stride)
    x = _spread(x, taps, spacing, reach * stride)
    if isinstance(reach, int) and reach <= _MOST_UNROLLED:
        parts = (build.take_range(x, taps, j * stride, stride) for j in range(reach))
        return [_padded(part, places, j, more - j) for j, part in enumerate(parts)]
    # Read as rows that are one shorter than they are, each row starts one place later.
    x = build.reshape(x, (*x.shape[:taps], reach, stride, *x.shape[taps + 1 :]))
    x = build.move_axis(build.move_axis(x, places + 1, -1), taps, -2)
    length = x.shape[-1] + more
    flat = build.reshape(_padded(x, x.rank - 1, 0, more + 1), (*x.shape[:-2], reach * (length + 1)))
    skewed = build.reshape(build.take_range(flat, -1, 0, reach * length), (*x.shape[:-1], length))
    return [build.move_axis(build.reduce("add", skewed, [x.rank - 2], keep=False), -1, places)]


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
    groups = fixed(groups, "the number of groups")
    steps, spacing = (
        _constants(stride, count, "the stride"),
        _constants(dilation, count, "the dilation"),
    )
    pads, extras = per_axis(padding, count), per_axis(output_padding, count)
    is_shallow = facts.proves(expr.at_most(weight.shape[0] // groups, _FEW_CHANNELS))
    axes, lengths, by_tap = [], [], []
    for axis, (size, window) in enumerate(zip(batched.shape[2:], weight.shape[2:], strict=True)):
        step, pad, extra, gap = steps[axis], pads[axis], extras[axis], spacing[axis]
        lengths.append((size - 1) * step - 2 * pad + gap * (window - 1) + 1 + extra)
        require_at_most(facts, 1, size)
        require_at_most(facts, 1, lengths[-1])
        is_even = step == 1 or (gap == 1 and facts.proves_equal(window % step, 0))
        # One chain over a volume's taps would round twice as much as PyTorch. So it is summed plane
        # by plane or, where a tap's own sum is too short to matter, tap by tap as PyTorch does.
        if is_even and not (count == 3 and (axis == 0 or is_shallow)):
            axes.append(_phases(window, step, pad, extra, gap))
        else:
            axes.append(_Phases(window, 1, 1, (0, 0), pad))
            by_tap.append(axis)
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
    terms = [result]
    for axis in by_tap:
        how = 2 + axis, count + 3 + axis, steps[axis], spacing[axis], extras[axis]
        terms = terms if len(terms) <= _MOST_UNROLLED else [reduce(add, terms)]
        terms = [term for earlier in terms for term in _landed(earlier, *how)]
    result = reduce(add, terms)
    sizes = [n * step for n, step in zip(result.shape[-count:], steps, strict=True)]
    interleaved = (n for axis in range(count) for n in (count + 3 + axis, 2 + axis))
    result = build.reshape(
        build.permute(result, (0, 1, count + 2, *interleaved)), (batch, groups * outputs, *sizes)
    )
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
