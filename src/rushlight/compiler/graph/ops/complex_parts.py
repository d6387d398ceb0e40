"""Operators between complex tensors and real ones.

Only a frontend's graph has these and the complex types, until `lowering/complex/split.py` has run.
"""

from dataclasses import dataclass

from rushlight.compiler.graph.operator import Operator
from rushlight.compiler.graph.ops.arithmetic import broadcast_shape
from rushlight.compiler.graph.types import TensorType
from rushlight.compiler.symbolic import Facts


@dataclass(frozen=True, eq=False)
class Compose(Operator):
    """A complex tensor from its real and imaginary parts, which have one rank."""

    def infer(self, facts: Facts, real: TensorType, imaginary: TensorType) -> TensorType:
        assert real.dtype is imaginary.dtype and real.rank == imaginary.rank
        return TensorType(real.dtype.complex, broadcast_shape(facts, [real.shape, imaginary.shape]))


class ComplexView(Operator):
    """In PyTorch its result shares the operand's memory, so a write to it can be undone."""


@dataclass(frozen=True, eq=False)
class Part(ComplexView):
    imaginary: bool

    def infer(self, facts: Facts, z: TensorType) -> TensorType:
        assert z.dtype.is_complex
        return TensorType(z.dtype.real, z.shape)


@dataclass(frozen=True, eq=False)
class Conjugate(ComplexView):
    def infer(self, facts: Facts, z: TensorType) -> TensorType:
        assert z.dtype.is_complex
        return z


@dataclass(frozen=True, eq=False)
class AsPairs(ComplexView):
    """The two parts of each element, along a new last axis."""

    def infer(self, facts: Facts, z: TensorType) -> TensorType:
        assert z.dtype.is_complex
        return z.paired


@dataclass(frozen=True, eq=False)
class FromPairs(ComplexView):
    def infer(self, facts: Facts, x: TensorType) -> TensorType:
        facts.unify(x.shape[-1], 2)
        return TensorType(x.dtype.complex, x.shape[:-1])
