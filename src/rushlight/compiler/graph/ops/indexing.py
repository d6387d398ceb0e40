"""Operators that choose, for each element, where it comes from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rushlight.compiler.graph.operator import Operator
from rushlight.compiler.graph.ops.arithmetic import FUNCTIONS, broadcast_shape, widened
from rushlight.compiler.graph.types import Array, DType, TensorType
from rushlight.compiler.symbolic import Facts, Scalar, Size, expr
from rushlight.errors import RunError


@dataclass(frozen=True, eq=False)
class Pad(Operator):
    """Adds `value` before and after each dimension. A negative width removes elements."""

    widths: tuple[tuple[Size, Size], ...]
    value: Scalar = 0

    def infer(self, facts: Facts, x: TensorType) -> TensorType:
        shape = [
            n + before + after for n, (before, after) in zip(x.shape, self.widths, strict=True)
        ]
        for size in shape:
            facts.require(expr.at_most(0, size))
        return x.with_shape(*shape)

    def evaluate(self, result: TensorType, x: Array) -> Array:
        padded = np.full(result.static_shape, np.asarray(self.value).astype(x.dtype))
        source, target = [], []
        for old, new, (before, _) in zip(x.shape, padded.shape, self.widths, strict=True):
            assert isinstance(before, int)
            first = max(before, 0)
            last = max(min(new, before + old), first)
            target.append(slice(first, last))
            source.append(slice(first - before, last - before))
        padded[tuple(target)] = x[tuple(source)]
        return padded


@dataclass(frozen=True, eq=False)
class Concat(Operator):
    axis: int

    def infer(self, facts: Facts, first: TensorType, *rest: TensorType) -> TensorType:
        total = first.shape[self.axis]
        for other in rest:
            assert other.dtype is first.dtype
            for axis, (a, b) in enumerate(zip(first.shape, other.shape, strict=True)):
                if axis != self.axis:
                    facts.unify(a, b)
            total = total + other.shape[self.axis]
        return first.with_size(self.axis, total)

    def evaluate(self, result: TensorType, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)


@dataclass(frozen=True, eq=False)
class Indexed(Operator):
    """Integer tensors that broadcast together and index consecutive dimensions from `axis` on.

    Every index is checked when it is used. With `wrap`, a negative one counts from the end.
    """

    axis: int
    wrap: bool

    def selection(self, facts: Facts, x: TensorType, indices: Sequence[TensorType]) -> TensorType:
        assert all(index.dtype is DType.INT64 for index in indices), indices
        shape = broadcast_shape(facts, [index.shape for index in indices])
        return x.with_shape(*x.shape[: self.axis], *shape, *x.shape[self.axis + len(indices) :])

    def subscript(self, x: Array, indices: Sequence[Array]) -> tuple[Any, ...]:
        for size, index in zip(x.shape[self.axis :], np.broadcast_arrays(*indices), strict=False):
            for bad in index[(index >= size) | (index < (-size if self.wrap else 0))][:1]:
                raise RunError(f"index {bad} is out of range for a dimension of size {size}.")
        return (*[slice(None)] * self.axis, *indices)


@dataclass(frozen=True, eq=False)
class Gather(Indexed):
    """`x[:, ..., :, i, j]`."""

    def infer(self, facts: Facts, x: TensorType, *indices: TensorType) -> TensorType:
        return self.selection(facts, x, indices)

    def evaluate(self, result: TensorType, x: Array, *indices: Array) -> Array:
        return np.asarray(x[self.subscript(x, indices)])


@dataclass(frozen=True, eq=False)
class Scatter(Indexed):
    """`x` after `x[:, ..., :, i, j] = values`, in order, so that the last of equal indices wins.

    `combine` names an elementwise function of the old element and the new one, to store instead.
    `distinct` promises that no element is written twice, which lets threads share the work.
    """

    combine: str | None = None
    distinct: bool = False

    def infer(
        self, facts: Facts, x: TensorType, values: TensorType, *indices: TensorType
    ) -> TensorType:
        assert values.dtype is x.dtype
        for a, b in zip(self.selection(facts, x, indices).shape, values.shape, strict=True):
            facts.unify(a, b)
        return x

    def evaluate(self, result: TensorType, x: Array, values: Array, *indices: Array) -> Array:
        updated, subscript = widened(x).copy(), self.subscript(x, indices)
        if self.combine is None:
            updated[subscript] = values
        else:
            FUNCTIONS[self.combine].evaluate.at(updated, subscript, widened(values))  # type: ignore[attr-defined]
        return updated
