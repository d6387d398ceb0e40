"""The loop IR: typed values, which may be vectors, in structured statements."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from rushlight.compiler.graph.types import DType
from rushlight.format.abi import KernelStatus

if TYPE_CHECKING:
    from rushlight.compiler.kernels.builder import Builder


class ByteDot(StrEnum):
    """The best instruction that multiplies bytes and adds neighbours, by its name in the IR."""

    NONE = "none"
    PAIRS = "dot_byte_pairs"  # unsigned by signed, two to an int16, which saturates
    MIXED = "dot_mixed_bytes"  # unsigned by signed, four added to an int32
    SIGNED = "dot_signed_bytes"  # signed by signed, four added to an int32


class VectorUnit(NamedTuple):
    """What a schedule needs to know of a target."""

    bytes: int
    registers: int
    converts_float16: bool
    byte_dot: ByteDot = ByteDot.NONE

    def lanes(self, dtype: DType) -> int:
        return self.bytes // max(dtype.itemsize, 4)


def _binary(op: str, swapped: bool = False) -> Callable[[Value, Operand], Value]:
    return lambda a, b: a.builder.apply(op, b, a) if swapped else a.builder.apply(op, a, b)


class Value:
    """One operation's result. An address has no dtype. Half-precision numbers are never values:
    they load as int16 and compute as float32.

    Leaves: constant, ramp (0, 1, 2... in the lanes), counter, begin, end, buffer, size, scratch.
    Lane by lane: add, subtract, multiply, divide (towards zero on integers), quotient (of integers
        that are not negative), multiply_add, negate, abs, copysign, sqrt, floor, ceil, trunc,
        round, and, or, xor, shift_left, shift_right, equal, not_equal, less, less_equal, select,
        convert, bitcast, from_float16, to_float16.
    Across lanes: broadcast, shuffle, extract, insert, any, those of `ByteDot`, and dot_short_pairs
        (int16 by int16, two to an int32), which comes with dot_byte_pairs.
    Others: offset (an address plus elements), load, gather, read (a local), libm.
    """

    __slots__ = ("args", "attribute", "builder", "depth", "dtype", "lanes", "op")

    builder: Builder
    op: str
    args: tuple[Value, ...]
    attribute: Any
    dtype: Any  # a DType, or None for an address
    lanes: int
    depth: int  # of the scope that defines it

    __add__, __radd__ = _binary("add"), _binary("add", swapped=True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", swapped=True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", swapped=True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", swapped=True)
    __floordiv__ = _binary("quotient")
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shift_left"), _binary("shift_right")
    __lt__, __gt__ = _binary("less"), _binary("less", swapped=True)
    __le__, __ge__ = _binary("less_equal"), _binary("less_equal", swapped=True)
    equals, differs = _binary("equal"), _binary("not_equal")

    def __neg__(self) -> Value:
        return self.builder.apply("negate", self) if self.dtype.is_float else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return (
            self.builder.apply("abs", self)
            if self.dtype.is_float
            else (self < 0).select(-self, self)
        )

    def __bool__(self) -> bool:
        raise TypeError("a value is known only when the kernel runs; use Builder.when")

    def select(self, a: Operand, b: Operand) -> Value:
        return self.builder.apply("select", self, a, b)

    def at_least(self, bound: Operand) -> Value:
        """Keeps a NaN of its own, and ignores one in the bound."""
        return (self < bound).select(bound, self)

    def at_most(self, bound: Operand) -> Value:
        return (self > bound).select(bound, self)

    def multiply_add(self, factor: Operand, term: Operand) -> Value:
        if not self.dtype.is_float:
            return self * factor + term
        return self.builder.apply("multiply_add", self, factor, term)

    def to(self, dtype: DType) -> Value:
        return (
            self
            if dtype is self.dtype
            else self.builder.pure("convert", (self,), dtype, self.lanes)
        )

    def bits_as(self, dtype: DType) -> Value:
        return (
            self
            if dtype is self.dtype
            else self.builder.pure("bitcast", (self,), dtype, self.lanes)
        )


Operand: TypeAlias = Value | bool | int | float


@dataclass(eq=False)
class Local:
    """A variable that lives in registers."""

    builder: Builder
    dtype: Any  # as that of a value
    lanes: int

    def get(self) -> Value:
        return self.builder.read(self)

    def set(self, value: Operand) -> None:
        self.builder.emit(Assign(self, self.builder.coerce(value, self.dtype, self.lanes)))


@dataclass
class Assign:
    local: Local
    value: Value


@dataclass
class Store:
    """To consecutive elements, or to those at `offsets`, in the lanes that `mask` allows."""

    address: Value
    value: Value
    mask: Value | None = None
    offsets: Value | None = None


@dataclass
class Prefetch:
    address: Value
    level: int  # of the cache to fill


@dataclass
class Loop:
    counter: Value
    start: Value
    stop: Value
    step: int
    body: list[Statement]


@dataclass
class Repeat:
    """Runs the body, and again for as long as the body leaves `again` true."""

    again: Local
    body: list[Statement]


@dataclass
class When:
    condition: Value
    body: list[Statement]


@dataclass
class Fail:
    status: KernelStatus


Statement: TypeAlias = Value | Assign | Store | Prefetch | Loop | Repeat | When | Fail


@dataclass
class Function:
    body: list[Statement] = field(default_factory=list)
    locals: list[Local] = field(default_factory=list)
