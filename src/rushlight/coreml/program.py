"""A MIL program as plain values, so that equal steps merge and unused ones are never written."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from rushlight.compiler.graph import Array, DType
from rushlight.compiler.lowering.registry import UnsupportedError
from rushlight.compiler.site import NOWHERE, Site

MAX_RANK = 5

_TYPE_NAMES = {
    DType.BOOL: "bool",
    DType.INT32: "int32",
    DType.FLOAT16: "fp16",
    DType.FLOAT32: "fp32",
}
_COMPARISONS = frozenset({"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"})
_INT32 = np.iinfo(np.int32)

Number: TypeAlias = bool | int | float


def _arithmetic(kind: str, swapped: bool = False) -> Callable[[Value, Value | Number], Value]:
    def method(self: Value, other: Value | Number) -> Value:
        return self.like(other).apply(kind, self) if swapped else self.apply(kind, other)

    return method


@dataclass(frozen=True, eq=False)
class Value:
    """An input, a constant or the result of one MIL operator. Python's arithmetic adds more.

    Only a constant has rank 0. Any other value that has rank 0 in the graph has the shape [1].
    """

    program: Program = field(repr=False)
    kind: str
    dtype: DType
    arguments: dict[str, Any] = field(repr=False)
    site: Site

    @property
    def array(self) -> Array | None:
        return self.arguments["val"] if self.kind == "const" else None

    @property
    def operands(self) -> Iterator[Value]:
        for argument in self.arguments.values():
            for item in argument if isinstance(argument, tuple) else (argument,):
                if isinstance(item, Value):
                    yield item

    def like(self, other: Value | Number) -> Value:
        """A number as a constant of this value's type."""
        return other if isinstance(other, Value) else self.program.constant(other, self.dtype)

    def apply(self, kind: str, y: Value | Number | None = None, **attributes: Any) -> Value:
        """The operator of that name, with this value as its `x`."""
        if y is not None:
            attributes["y"] = self.like(y)
        dtype = DType.BOOL if kind in _COMPARISONS else self.dtype
        return self.program.add(kind, dtype, x=self, **attributes)

    def cast(self, dtype: DType) -> Value:
        if dtype is self.dtype:
            return self
        if self.array is not None:
            return self.program.constant(self.array, dtype)
        if dtype is DType.BOOL:
            return self.apply("not_equal", 0)
        return self.program.add("cast", dtype, x=self, dtype=_TYPE_NAMES[dtype])

    def reshape(self, *shape: int) -> Value:
        return self.apply("reshape", shape=shape)

    __add__, __radd__ = _arithmetic("add"), _arithmetic("add", swapped=True)
    __sub__, __rsub__ = _arithmetic("sub"), _arithmetic("sub", swapped=True)
    __mul__, __rmul__ = _arithmetic("mul"), _arithmetic("mul", swapped=True)
    __truediv__, __rtruediv__ = _arithmetic("real_div"), _arithmetic("real_div", swapped=True)
    __floordiv__ = _arithmetic("floor_div")
    __lt__, __gt__ = _arithmetic("less"), _arithmetic("greater")
    __le__, __ge__ = _arithmetic("less_equal"), _arithmetic("greater_equal")
    __and__, __or__ = _arithmetic("logical_and"), _arithmetic("logical_or")
    __xor__ = _arithmetic("logical_xor")

    def __neg__(self) -> Value:
        return self * -1

    def __abs__(self) -> Value:
        return self.apply("abs")

    def __invert__(self) -> Value:
        return self.apply("logical_not")


def select(condition: Value, a: Value | Number, b: Value | Number) -> Value:
    """MIL takes the result's shape from `a` and `b` alone, so they must span the condition."""
    last = b if isinstance(b, Value) else a
    assert isinstance(last, Value)
    return last.program.add("select", last.dtype, cond=condition, a=last.like(a), b=last.like(b))


def concat(parts: Sequence[Value], axis: int) -> Value:
    first = parts[0]
    if len(parts) == 1:
        return first
    return first.program.add("concat", first.dtype, values=tuple(parts), axis=axis)


class Program:
    def __init__(self) -> None:
        self.site = NOWHERE  # what the values that are added now remember
        self.inputs: dict[str, Value] = {}
        self.outputs: dict[str, Value] = {}
        self._values: dict[tuple[Any, ...], Value] = {}

    def add(self, kind: str, result: DType, /, **arguments: Any) -> Value:
        """An argument is a value, an integer, a flag, a string or a tuple of those."""
        return self._intern((kind, result, *arguments.items()), kind, result, arguments)

    def constant(self, value: Array | Number | Sequence[int], dtype: DType) -> Value:
        given = np.asarray(value)
        if dtype is DType.INT32 and given.size:
            for extreme in (given.min(), given.max()):
                if not _INT32.min <= extreme <= _INT32.max:
                    raise UnsupportedError(f"the constant {extreme} does not fit in int32")
        with np.errstate(over="ignore"):
            array = np.asarray(given, dtype.numpy, order="C")
        if dtype is DType.FLOAT32 and given.dtype == np.float64:
            for lost in given[np.isinf(array) & np.isfinite(given)][:1]:
                raise UnsupportedError(f"the constant {lost} does not fit in float32")
        key = (dtype, array.shape, hashlib.blake2b(array.reshape(-1).view(np.uint8).data).digest())
        return self._intern(key, "const", dtype, {"val": array})

    def _intern(self, key: Any, kind: str, dtype: DType, arguments: dict[str, Any]) -> Value:
        if key not in self._values:
            self._values[key] = Value(self, kind, dtype, arguments, self.site)
        return self._values[key]

    def live_values(self) -> list[Value]:
        """What the outputs need, operands first."""
        live = set(self.outputs.values())
        for value in reversed(self._values.values()):
            if value in live:
                live.update(value.operands)
        return [value for value in self._values.values() if value in live]
