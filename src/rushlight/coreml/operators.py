"""Graph operators that stand for what MIL does in one step, or that need care in float16."""

from dataclasses import dataclass

import numpy as np

from rushlight.compiler.graph import Array, DType, Operator, TensorType, ops
from rushlight.compiler.graph.ops.arithmetic import widened
from rushlight.compiler.symbolic import Facts

HALF_MAX = 65504.0
HALF_MIN = 2.0**-14  # the least normal number; hardware may read smaller ones as 0

# Only `Saturate` is ever applied to constants alone, so the others have no evaluation.


@dataclass(frozen=True, eq=False)
class WithBias(Operator):
    """A `Conv` or a `Matmul` of the first two operands, plus a vector with one bias a channel."""

    product: ops.Conv | ops.Matmul

    def infer(self, facts: Facts, x: TensorType, weight: TensorType, _: TensorType) -> TensorType:
        return self.product.infer(facts, x, weight)


@dataclass(frozen=True, eq=False)
class Mean(Operator):
    axes: tuple[int, ...]

    def infer(self, facts: Facts, x: TensorType) -> TensorType:
        return ops.Reduce("add", self.axes).infer(facts, x)


@dataclass(frozen=True, eq=False)
class AveragePool(Operator):
    """The sums of `pool`, divided by the area of its window."""

    pool: ops.Pool

    def infer(self, facts: Facts, x: TensorType) -> TensorType:
        return self.pool.infer(facts, x)


@dataclass(frozen=True, eq=False)
class RmsNormalize(Operator):
    """`x / sqrt(mean(x * x) + epsilon)` over the rising `axes`."""

    axes: tuple[int, ...]
    epsilon: float

    def infer(self, facts: Facts, x: TensorType) -> TensorType:
        return x


@dataclass(frozen=True, eq=False)
class GatherAlong(Operator):
    """As `numpy.take_along_axis`, with indices that are not negative."""

    axis: int

    def infer(self, facts: Facts, x: TensorType, indices: TensorType) -> TensorType:
        return x.with_shape(*indices.shape)


@dataclass(frozen=True, eq=False)
class UnstableSort(Operator):
    """The positions of the elements of each sorted row, with equal ones in any order."""

    descending: bool

    def infer(self, facts: Facts, x: TensorType) -> TensorType:
        return TensorType(DType.INT64, x.shape)


@dataclass(frozen=True, eq=False)
class Saturate(Operator):
    """Clamps to the finite range of float16."""

    def infer(self, facts: Facts, x: TensorType) -> TensorType:
        return x

    def evaluate(self, result: TensorType, x: Array) -> Array:
        # bfloat16 would round float16's own limit up, to what float16 reads as infinity.
        limit = 65280.0 if result.dtype is DType.BFLOAT16 else HALF_MAX
        return np.asarray(np.clip(widened(x), -limit, limit))
