"""Convolutions, plain and transposed."""

from collections.abc import Sequence
from typing import NamedTuple

from rushlight.compiler.frontend.aten.dimensions import (
    along,
    fixed,
    per_axis,
    require_at_most,
    resized,
)
from rushlight.compiler.frontend.aten.pointwise import add
from rushlight.compiler.frontend.aten.registry import rule
from rushlight.compiler.graph import build
from rushlight.compiler.graph import operators as ops
from rushlight.compiler.graph.graph import Node
from rushlight.compiler.symbolic import expr
from rushlight.compiler.symbolic.expr import Size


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
    """How one axis of a transposed convolution becomes `stride` ordinary ones."""

    taps: Size
    dilation: int
    padding: tuple[Size, Size]
    crop: Size  # the outputs to drop at the start, once the phases are interleaved
    size: Size


def _phases(size: Size, window: Size, stride: int, pad: Size, extra: Size, spacing: int) -> _Phases:
    span = spacing * (window - 1) + 1
    reach = expr.ceil_divide(span, stride)
    skipped = expr.minimum(pad // stride, reach - 1)
    after = expr.ceil_divide(span + extra - pad, stride) - 1
    return _Phases(
        taps=window if stride == 1 else reach,
        dilation=spacing if stride == 1 else 1,
        padding=(reach - 1 - skipped, expr.maximum(after, 0)),
        crop=pad - skipped * stride,
        size=(size - 1) * stride - 2 * pad + span + extra,
    )


def _spread(weight: Node, axis: int, spacing: int, length: Size) -> Node:
    """The taps of one axis, `spacing` apart with zeros between and after them."""
    widths: list[tuple[Size, Size]] = [(0, 0)] * (weight.rank + 1)
    widths[axis + 1] = (0, spacing - 1)
    spaced = build.pad(build.unsqueeze(weight, axis + 1), widths)
    spaced = build.reshape(spaced, resized(weight.shape, axis, weight.shape[axis] * spacing))
    widths = [(0, 0)] * weight.rank
    widths[axis] = (0, length - spaced.shape[axis])
    return build.pad(spaced, widths)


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
    """
    count, batched = weight.rank - 2, build.with_rank(x, weight.rank)
    groups = fixed(groups, "the number of groups")
    steps, spacing = (
        _constants(stride, count, "the stride"),
        _constants(dilation, count, "the dilation"),
    )
    pads, extras = per_axis(padding, count), per_axis(output_padding, count)
    axes = list(map(_phases, batched.shape[2:], weight.shape[2:], steps, pads, extras, spacing))
    for axis, (phases, step) in enumerate(zip(axes, steps, strict=True)):
        require_at_most(x.graph.facts, 1, batched.shape[axis + 2])
        require_at_most(x.graph.facts, 1, phases.size)
        if step > 1:
            weight = _spread(weight, axis + 2, spacing[axis], phases.taps * step)

    inputs, outputs = weight.shape[0] // groups, weight.shape[1]
    split = (n for phases, step in zip(axes, steps, strict=True) for n in (phases.taps, step))
    filters = build.reshape(weight, (groups, inputs, outputs, *split))
    tap_axes, phase_axes = range(3, filters.rank, 2), range(4, filters.rank, 2)
    for axis in tap_axes:
        filters = build.flip(filters, axis)
    filters = build.reshape(
        build.permute(filters, (0, *phase_axes, 2, 1, *tap_axes)),
        (groups * expr.product(steps) * outputs, inputs, *(phases.taps for phases in axes)),
    )
    widths, gaps = tuple(p.padding for p in axes), tuple(p.dilation for p in axes)
    result = x.graph.add(ops.Conv((1,) * count, widths, gaps, groups), batched, filters)

    batch, _, *sizes = result.shape
    result = build.reshape(result, (batch, groups, *steps, outputs, *sizes))
    interleaved = (n for axis in range(count) for n in (count + 3 + axis, 2 + axis))
    result = build.reshape(
        build.permute(result, (0, 1, count + 2, *interleaved)),
        (batch, groups * outputs, *(n * step for n, step in zip(sizes, steps, strict=True))),
    )
    for axis, phases in enumerate(axes, 2):
        result = build.take_range(result, axis, phases.crop, phases.size)
    return _finish(result, bias, x.rank)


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
