"""The container's scalar types, and the layout that turns an entry's bytes into an array."""

import math
import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rushlight.errors import FormatError, InputError


class ScalarType(NamedTuple):
    number: int
    size: int  # bytes of one stored element
    viewed_as: str = ""  # the NumPy type that shows it, where that has another name
    needs_ml_dtypes: bool = False
    values_per_byte: int = 1


SCALAR_TYPES = {
    "uint8": ScalarType(0, 1),
    "int8": ScalarType(1, 1),
    "int16": ScalarType(2, 2),
    "int32": ScalarType(3, 4),
    "int64": ScalarType(4, 8),
    "float16": ScalarType(5, 2),
    "float32": ScalarType(6, 4),
    "float64": ScalarType(7, 8),
    "bool": ScalarType(11, 1),
    "qint8": ScalarType(12, 1, "int8"),
    "quint8": ScalarType(13, 1, "uint8"),
    "qint32": ScalarType(14, 4, "int32"),
    "bfloat16": ScalarType(15, 2, needs_ml_dtypes=True),
    "quint4x2": ScalarType(16, 1, "uint8", values_per_byte=2),
    "quint2x4": ScalarType(17, 1, "uint8", values_per_byte=4),
    "bits16": ScalarType(22, 2, "uint16"),
    "float8_e5m2": ScalarType(23, 1, needs_ml_dtypes=True),
    "float8_e4m3fn": ScalarType(24, 1, needs_ml_dtypes=True),
    "float8_e5m2fnuz": ScalarType(25, 1, needs_ml_dtypes=True),
    "float8_e4m3fnuz": ScalarType(26, 1, needs_ml_dtypes=True),
    "uint16": ScalarType(27, 2),
    "uint32": ScalarType(28, 4),
    "uint64": ScalarType(29, 8),
}
_NAMES = {scalar_type.number: name for name, scalar_type in SCALAR_TYPES.items()}


def scalar_type_name(number: int) -> str:
    """A number that the format does not define gets a name too, so that its entry can be copied."""
    return _NAMES.get(number, f"scalar_type_{number}")


def scalar_type_number(name: str) -> int:
    if name in SCALAR_TYPES:
        return SCALAR_TYPES[name].number
    undefined = re.fullmatch(r"scalar_type_(-?[0-9]{1,3})", name)
    if undefined and -128 <= int(undefined[1]) < 128:
        return int(undefined[1])
    raise InputError(f"A FlatTensor file cannot hold {name}. It holds {', '.join(SCALAR_TYPES)}.")


def _integers(name: str, values: Iterable[int], low: int, high: int) -> tuple[int, ...]:
    try:
        numbers = tuple(map(operator.index, values))
    except TypeError:
        raise InputError(f"{name} is {values!r}, but must be a sequence of integers.") from None
    if not all(low <= number <= high for number in numbers):
        raise InputError(f"{name} is {list(numbers)}, but the format stores {low} to {high}.")
    return numbers


@dataclass(frozen=True, init=False)
class Layout:
    """How an entry's bytes make a tensor.

    `dtype` is the scalar type's name, `sizes` the logical shape, and `dim_order` the dimensions
    from outermost to innermost in memory (row-major if left out). A layout may disagree with
    itself or with its bytes, as some in other writers' files do: only the array view is refused.
    """

    dtype: str
    sizes: tuple[int, ...]
    dim_order: tuple[int, ...]

    def __init__(
        self, dtype: str, sizes: Iterable[int], dim_order: Iterable[int] | None = None
    ) -> None:
        if not isinstance(dtype, str):
            raise InputError(f"dtype is {dtype!r}, but must be a name, such as 'float32'.")
        shape = _integers("sizes", sizes, -(2**31), 2**31 - 1)
        order = range(len(shape)) if dim_order is None else dim_order
        object.__setattr__(self, "dtype", scalar_type_name(scalar_type_number(dtype)))
        object.__setattr__(self, "sizes", shape)
        object.__setattr__(self, "dim_order", _integers("dim_order", order, 0, 255))

    def __str__(self) -> str:
        row_major = self.dim_order == tuple(range(len(self.sizes)))
        order = "" if row_major else f" in order {list(self.dim_order)}"
        return f"{self.dtype}{list(self.sizes)}{order}"

    @property
    def has_valid_order(self) -> bool:
        """Whether `dim_order` names each dimension once."""
        return sorted(self.dim_order) == list(range(len(self.sizes)))

    def fault(self, byte_count: int) -> str | None:
        """Why that many bytes are not a tensor of this layout, or None if they are."""
        if self.dtype not in SCALAR_TYPES:
            return f"{self.dtype} is not a type of the format"
        if not self.has_valid_order:
            return f"dim_order {list(self.dim_order)} does not fit sizes {list(self.sizes)}"
        if min(self.sizes, default=0) < 0:
            return f"sizes {list(self.sizes)} has a negative size"
        scalar_type = SCALAR_TYPES[self.dtype]
        needed = math.prod(self.sizes) * scalar_type.size
        # The sizes of a packed type count its bytes in ExecuTorch, and its values in PyTorch.
        if byte_count not in (needed, -(-needed // scalar_type.values_per_byte)):
            return f"{self} takes {needed} bytes, but there are {byte_count}"
        return None

    def require_fit(self, byte_count: int, subject: str) -> None:
        """Raises FormatError if there is a `fault`. `subject` names the entry."""
        if fault := self.fault(byte_count):
            raise FormatError(f"{subject} cannot be an array: {fault}.")

    def view(self, data: memoryview, subject: str) -> NDArray[Any]:
        """The array over `data`, with the logical shape. `subject` names the entry in errors."""
        self.require_fit(data.nbytes, subject)
        flat = np.frombuffer(data, self._numpy_type(subject))
        if flat.size != math.prod(self.sizes):
            return flat
        try:
            stored = flat.reshape([self.sizes[axis] for axis in self.dim_order])
        except ValueError as error:
            raise FormatError(f"{subject} cannot be an array: {error}.") from None
        return stored.transpose(sorted(range(stored.ndim), key=self.dim_order.__getitem__))

    def _numpy_type(self, subject: str) -> np.dtype[Any]:
        scalar_type = SCALAR_TYPES[self.dtype]
        if not scalar_type.needs_ml_dtypes:
            return np.dtype(scalar_type.viewed_as or self.dtype)
        try:
            import ml_dtypes
        except ImportError:
            raise FormatError(
                f"{subject} is {self.dtype}, which NumPy lacks. "
                "Run `pip install ml_dtypes`, or read its raw bytes."
            ) from None
        scalar_class: type[np.generic] = getattr(ml_dtypes, self.dtype)
        return np.dtype(scalar_class)
