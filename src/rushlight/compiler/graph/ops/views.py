"""Operators that only renumber their operand's elements. They cost nothing where they are read."""

from dataclasses import dataclass

import numpy as np

from rushlight.compiler.graph.operator import Operator
from rushlight.compiler.graph.types import Array, Shape, TensorType
from rushlight.compiler.symbolic import Facts, Size, expr


class View(Operator):
    pass


@dataclass(frozen=True, eq=False)
class Reshape(View):
    shape: Shape

    def infer(self, facts: Facts, x: TensorType) -> TensorType:
        for size in self.shape:
            facts.require(expr.at_most(0, size))
        facts.unify(x.elements, expr.product(self.shape))
        return x.with_shape(*self.shape)

    def evaluate(self, result: TensorType, x: Array) -> Array:
        return x.reshape(result.static_shape)


def reshape_groups(facts: Facts, old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """The runs of axes, old and new, that hold the same elements. Axes of size 1 are in none.

    [2, 3, 8] to [6, 1, 2, 4] has the groups ([0, 1], [0]) and ([2], [2, 3]).
    """
    left, right = ([axis for axis, size in enumerate(s) if size != 1] for s in (old, new))
    groups = []
    while left or right:
        splits = (
            (i, j)
            for total in range(2, len(left) + len(right))
            for i in range(max(1, total - len(right) + 1), min(total, len(left)))
            for j in [total - i]
            if facts.simplify(expr.product(old[axis] for axis in left[:i]))
            == facts.simplify(expr.product(new[axis] for axis in right[:j]))
        )
        i, j = next(splits, (len(left), len(right)))
        groups.append((left[:i], right[:j]))
        left, right = left[i:], right[j:]
    return groups


@dataclass(frozen=True, eq=False)
class Permute(View):
    order: tuple[int, ...]

    def infer(self, facts: Facts, x: TensorType) -> TensorType:
        assert sorted(self.order) == list(range(x.rank)), (self, x)
        return x.with_shape(*(x.shape[axis] for axis in self.order))

    def evaluate(self, result: TensorType, x: Array) -> Array:
        return x.transpose(self.order)


@dataclass(frozen=True, eq=False)
class Expand(View):
    """Repeats the dimensions of size 1. The rank stays."""

    shape: Shape

    def infer(self, facts: Facts, x: TensorType) -> TensorType:
        for old, new in zip(x.shape, self.shape, strict=True):
            facts.require(expr.at_most(0, new) if old == 1 else expr.equal(old, new))
        return x.with_shape(*self.shape)

    def evaluate(self, result: TensorType, x: Array) -> Array:
        return np.broadcast_to(x, result.static_shape)


@dataclass(frozen=True, eq=False)
class Slice(View):
    """`size` elements from `start`. A negative step runs backwards.

    Whoever makes one keeps it in range, by clamping as `build.python_slice` does or by a
    constraint as `build.narrow` does.
    """

    axis: int
    start: Size
    size: Size
    step: Size = 1

    def infer(self, facts: Facts, x: TensorType) -> TensorType:
        return x.with_size(self.axis, self.size)

    def evaluate(self, result: TensorType, x: Array) -> Array:
        assert isinstance(self.start, int) and isinstance(self.step, int)
        positions = self.start + self.step * np.arange(result.static_shape[self.axis])
        return np.take(x, positions, self.axis)


def window_count(facts: Facts, size: Size, window: Size, stride: Size, dilation: int) -> Size:
    span = dilation * (window - 1) + 1
    facts.require(expr.at_most(span, size))
    return (size - span) // stride + 1


@dataclass(frozen=True, eq=False)
class Windows(View):
    """Sliding windows over the dimensions from `axis` on, one for each entry of `window`.

    Those dimensions become the positions of the windows, followed by the positions inside one.
    """

    axis: int
    window: Shape
    stride: Shape
    dilation: tuple[int, ...]

    def infer(self, facts: Facts, x: TensorType) -> TensorType:
        end = self.axis + len(self.window)
        axes = zip(x.shape[self.axis : end], self.window, self.stride, self.dilation, strict=True)
        counts = [window_count(facts, *axis) for axis in axes]
        return x.with_shape(*x.shape[: self.axis], *counts, *self.window, *x.shape[end:])

    def evaluate(self, result: TensorType, x: Array) -> Array:
        end = self.axis + len(self.window)
        steps = np.array(x.strides[self.axis : end], np.int64)
        inner = (*steps * np.array(self.stride), *steps * np.array(self.dilation))
        strides = (*x.strides[: self.axis], *inner, *x.strides[end:])
        bits = x.view(f"u{x.itemsize}")  # as_strided cannot describe bfloat16
        return np.lib.stride_tricks.as_strided(bits, result.static_shape, strides).view(x.dtype)
