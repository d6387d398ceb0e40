"""One draw of random numbers, and the plain distributions that all others are made from."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rushlight.compiler.graph import DType, Graph, Node, build, ops
from rushlight.compiler.graph.build import apply, cast
from rushlight.compiler.lowering.axes import require_at_most
from rushlight.compiler.symbolic import Scalar, Size, expr

# The bits of each type's significand, with the one that is implied.
DIGITS = {DType.BFLOAT16: 8, DType.FLOAT16: 11, DType.FLOAT32: 24, DType.FLOAT64: 53}


class Draw(NamedTuple):
    """Its methods all use the same bits. A later `layer` has others, and `normal` takes two."""

    key: Node
    shape: tuple[Size, ...]
    first_layer: Node

    @staticmethod
    def new(graph: Graph, shape: Sequence[Size], elements: Size | None = None) -> "Draw":
        """`elements` is for a draw that goes unused when a larger tensor is empty."""
        for size in shape:
            require_at_most(graph.facts, 0, size)
        key = graph.add(ops.RandomKey(expr.product(shape) if elements is None else elements))
        return Draw(key, tuple(shape), build.full(graph, (), 0, DType.INT64))

    def layer(self, offset: int) -> "Draw":
        return self._replace(first_layer=self.first_layer + offset)

    def bits(self) -> Node:
        return self.key.graph.add(ops.RandomBits(self.shape), self.key, self.first_layer)

    def _field(self, count: int, start: int = 0) -> Node:
        """`count` of the bits, from `start` on, as a number that is not negative."""
        field = apply("shift_right", self.bits(), start) & (2**count - 1)
        return cast(field, DType.INT32) if count < 32 else field

    def uniform(self, dtype: DType) -> Node:
        """From 0 to just below 1, on a grid that `dtype` holds. Its type is `dtype.computed`."""
        return cast(self._field(DIGITS[dtype]), dtype.computed) * 2.0 ** -DIGITS[dtype]

    def inside(self, dtype: DType) -> Node:
        """Uniform, never 0 or 1, and finer near 0, so that a logarithm has a long tail."""
        dtype = dtype.computed
        count = 52 if dtype is DType.FLOAT64 else 31
        middle = (cast(self._field(count), dtype) + 0.5) * 2.0**-count
        return apply("minimum", middle, 1 - 2.0 ** -DIGITS[dtype])

    def exponential(self, dtype: DType) -> Node:
        """Never 0."""
        return -apply("log1p", -self.inside(dtype))

    def normal(self, dtype: DType) -> Node:
        """By the method of Box and Muller."""
        if dtype is DType.FLOAT64:
            turn = self.layer(1).uniform(dtype)
        else:
            turn = cast(self._field(24, 32), DType.FLOAT32) * 2.0**-24
        radius = apply("sqrt", apply("log", self.inside(dtype)) * -2)
        return radius * apply("cos", turn * math.tau)

    def bernoulli(self, probability: Scalar) -> Node:
        return self._field(53) < expr.to_integer(expr.multiply(probability, 2.0**53))

    def below(self, limit: Node) -> Node:
        """Integers from 0 to `limit - 1`, with both as unsigned: the top half of bits * limit."""

        def halves(x: Node) -> tuple[Node, Node]:
            return x & 0xFFFFFFFF, apply("shift_right", x, 32) & 0xFFFFFFFF

        (a, b), (c, d) = halves(self.bits()), halves(limit)
        low, high = halves(b * c + halves(a * c)[1])
        return b * d + high + halves(a * d + low)[1]
