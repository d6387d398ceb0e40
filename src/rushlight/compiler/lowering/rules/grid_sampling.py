"""Sampling an image at the points of a grid."""

import itertools
import operator
from collections.abc import Sequence
from enum import IntEnum
from functools import reduce

from rushlight.compiler.graph import DType, Node, build
from rushlight.compiler.graph.build import apply, cast, where
from rushlight.compiler.lowering.axes import require_at_most
from rushlight.compiler.lowering.promotion import widen
from rushlight.compiler.lowering.registry import rule
from rushlight.compiler.lowering.rules.resampling import cubic_weights
from rushlight.compiler.lowering.rules.views import select
from rushlight.compiler.symbolic import Size, expr


class _Mode(IntEnum):
    LINEAR = 0
    NEAREST = 1
    CUBIC = 2


class _Padding(IntEnum):
    ZEROS = 0
    BORDER = 1
    REFLECTION = 2


def _padded(position: Node, size: Size, padding: int, align_corners: bool) -> Node:
    if padding == _Padding.ZEROS:
        return position
    if padding == _Padding.REFLECTION:
        edge, period = (0.0, 2 * expr.maximum(size - 1, 1)) if align_corners else (-0.5, 2 * size)
        distance = apply("abs", position - edge)
        phase = distance - apply("trunc", distance / period) * period
        position = apply("minimum", phase, period - phase) + edge
    return apply("minimum", where(position > 0, position, 0), size - 1)


def _taps(
    coordinate: Node, size: Size, mode: int, padding: int, align_corners: bool
) -> list[tuple[Node, Node | None]]:
    """The positions that are read along one axis, each with its weight."""
    half = build.full(coordinate.graph, (), size - align_corners, coordinate.dtype) * 0.5
    position = (coordinate + 1) * half if align_corners else (coordinate + 1) * half - 0.5
    if mode == _Mode.CUBIC:
        first = apply("floor", position)
        return [
            (_padded(first + offset, size, padding, align_corners), weight)
            for offset, weight in enumerate(cubic_weights(position - first), -1)
        ]
    position = _padded(position, size, padding, align_corners)
    if mode == _Mode.NEAREST:
        return [(apply("round", position), None)]
    first = apply("floor", position)
    return [(first, 1 - (position - first)), (first + 1, position - first)]


@rule("grid_sampler grid_sampler_2d grid_sampler_3d")
def sample(x: Node, grid: Node, mode: int, padding: int, align_corners: bool) -> Node:
    facts, sizes = x.graph.facts, x.shape[2:]
    batch = build.iota(x.graph, facts.unify(x.shape[0], grid.shape[0]), 0, grid.rank - 1)
    facts.unify(grid.shape[-1], len(sizes))
    axes = []
    for axis, size in enumerate(sizes):
        require_at_most(facts, 1, size)
        coordinate = widen(select(grid, -1, len(sizes) - 1 - axis))
        axes.append(_taps(coordinate, size, mode, padding, align_corners))
    pixels, terms = build.move_axis(widen(x), 1, -1), []
    for corner in itertools.product(*axes):
        inside = [(p >= 0) & (p < size) for (p, _), size in zip(corner, sizes, strict=True)]
        indices = (where(ok, p, 0) for ok, (p, _) in zip(inside, corner, strict=True))
        read = build.gather(pixels, 0, batch, *indices)
        term = where(build.unsqueeze(reduce(operator.and_, inside), -1), read, 0)
        if weights := [weight for _, weight in corner if weight is not None]:
            term = term * build.unsqueeze(reduce(operator.mul, weights), -1)
        terms.append(term)
    return cast(build.move_axis(reduce(operator.add, terms), -1, 1), x.dtype)


@rule("affine_grid_generator")
def affine_grid(theta: Node, size: Sequence[Size], align_corners: bool) -> Node:
    batch, _, *sizes = size
    theta.graph.facts.unify(theta.shape[0], batch)
    columns = build.reshape(widen(theta), (batch, *[1] * len(sizes), len(sizes), len(sizes) + 1))
    grid = select(columns, -1, -1)
    for axis, count in enumerate(sizes):
        index = build.iota(theta.graph, count, axis + 1, grid.rank)
        span = expr.maximum(count - align_corners, 1)
        coordinate = cast(cast(index * 2 + (1 - count), DType.FLOAT64) / span, grid.dtype)
        grid = grid + select(columns, -1, len(sizes) - 1 - axis) * coordinate
    return cast(grid, theta.dtype)
