"""The types of the values in a graph."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from rushlight.compiler.symbolic import Expr, Size
from rushlight.compiler.symbolic.expr import product

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[Size, ...]


class DType(Enum):
    BOOL = "bool"
    UINT8 = "uint8"
    INT8 = "int8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"
    # A frontend splits tensors of these types into real ones before it gives its graph away.
    COMPLEX64 = "complex64"
    COMPLEX128 = "complex128"

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        name: DTypeLike = ml_dtypes.bfloat16 if self is DType.BFLOAT16 else self.value
        return np.dtype(name)

    @cached_property
    def itemsize(self) -> int:
        return self.numpy.itemsize

    @cached_property
    def is_float(self) -> bool:
        return "float" in self.value

    @cached_property
    def is_integer(self) -> bool:
        return "int" in self.value

    @cached_property
    def is_complex(self) -> bool:
        return "complex" in self.value

    @cached_property
    def real(self) -> DType:
        """The type of a complex number's parts. Any other type is its own."""
        return {DType.COMPLEX64: DType.FLOAT32, DType.COMPLEX128: DType.FLOAT64}.get(self, self)

    @cached_property
    def complex(self) -> DType:
        return DType.COMPLEX128 if self.real is DType.FLOAT64 else DType.COMPLEX64

    @cached_property
    def computed(self) -> DType:
        """The type that arithmetic on this one is done in."""
        return DType.FLOAT32 if self in (DType.FLOAT16, DType.BFLOAT16) else self

    @property
    def lowest(self) -> bool | int | float:
        if self is DType.BOOL:
            return False
        return -np.inf if self.is_float else int(np.iinfo(self.numpy).min)

    @property
    def highest(self) -> bool | int | float:
        if self is DType.BOOL:
            return True
        return np.inf if self.is_float else int(np.iinfo(self.numpy).max)

    def hold(self, value: bool | int | float) -> bool | int | float:
        """The value that an element of this type holds when `value` is stored in it."""
        with np.errstate(all="ignore"):
            return np.asarray(value).astype(self.numpy).item()  # type: ignore[no-any-return]


REAL_DTYPES = tuple(dtype for dtype in DType if not dtype.is_complex)


@dataclass(frozen=True)
class TensorType:
    dtype: DType
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def elements(self) -> Size:
        return product(self.shape)

    @property
    def bytes(self) -> Size:
        return self.elements * self.dtype.itemsize

    @property
    def is_static(self) -> bool:
        return Expr not in map(type, self.shape)

    @property
    def static_shape(self) -> tuple[int, ...]:
        assert self.is_static, self
        return self.shape  # type: ignore[return-value]

    @property
    def paired(self) -> TensorType:
        """As it is stored: a complex tensor is a real one with a last axis of 2."""
        return TensorType(self.dtype.real, (*self.shape, 2)) if self.dtype.is_complex else self

    def with_shape(self, *shape: Size) -> TensorType:
        return TensorType(self.dtype, shape)

    def with_size(self, axis: int, size: Size) -> TensorType:
        return self.with_shape(*self.shape[:axis], size, *self.shape[axis + 1 :])

    def map_sizes(self, function: Callable[[Any], Any]) -> TensorType:
        shape = tuple(map(function, self.shape))
        return self if shape == self.shape else TensorType(self.dtype, shape)

    def __str__(self) -> str:
        return f"{self.dtype.value}[{', '.join(map(str, self.shape))}]"


# An operator with several results has a tuple of types, and `Result` nodes take them apart.
Type: TypeAlias = TensorType | tuple[TensorType, ...]
