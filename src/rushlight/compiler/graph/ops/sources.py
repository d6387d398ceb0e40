"""Operators with no operands."""

from dataclasses import dataclass

import numpy as np

from rushlight.compiler.graph.operator import Operator
from rushlight.compiler.graph.types import Array, DType, TensorType
from rushlight.compiler.symbolic import Facts, Scalar, Size, expr


@dataclass(frozen=True, eq=False)
class Source(Operator):
    type: TensorType

    def infer(self, facts: Facts) -> TensorType:
        return self.type


@dataclass(frozen=True, eq=False)
class Input(Source):
    position: int


@dataclass(frozen=True, eq=False)
class Parameter(Source):
    """A parameter, buffer or constant tensor of the model, whose values no pass may read."""

    path: str


@dataclass(frozen=True, eq=False)
class State(Source):
    """A buffer that some method mutates, as it is when the call starts."""

    path: str


@dataclass(frozen=True, eq=False)
class ResizableState(State):
    """A state whose update may have another shape. Its `axis` has been moved to the front.

    It keeps its value until the call returns, so that one that fails changes nothing.
    """

    axis: int

    def outermost(self, rank: int) -> int:
        return self.axis if self.axis < rank else 0


@dataclass(frozen=True, eq=False)
class Literal(Source):
    """A small table that is part of the program, such as a transform's coefficients."""

    values: tuple[bool | int | float, ...]

    def evaluate(self, result: TensorType) -> Array:
        return np.array(self.values).reshape(result.static_shape)


@dataclass(frozen=True, eq=False)
class Full(Source):
    value: Scalar

    def infer(self, facts: Facts) -> TensorType:
        for size in self.type.shape:
            facts.require(expr.at_most(0, size))
        return self.type

    def evaluate(self, result: TensorType) -> Array:
        return np.broadcast_to(
            np.asarray(self.value).astype(result.dtype.numpy), result.static_shape
        )


@dataclass(frozen=True, eq=False)
class Iota(Operator):
    """0, 1, 2 and so on, as int64."""

    size: Size

    def infer(self, facts: Facts) -> TensorType:
        facts.require(expr.at_most(0, self.size))
        return TensorType(DType.INT64, (self.size,))

    def evaluate(self, result: TensorType) -> Array:
        return np.arange(result.static_shape[0])
