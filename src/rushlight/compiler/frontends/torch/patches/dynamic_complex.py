"""Python's complex numbers with parts that come from sizes, as in `-2j * math.pi / n`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from rushlight.compiler.frontends.torch import internals

OPERATIONS = ("add", "sub", "mul", "truediv")


def _method(name: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(this: Any, other: Any) -> Any:
        if not isinstance(
            other, (DynamicComplex, complex, int, float, *internals.SYMBOLIC_NUMBERS)
        ):
            return NotImplemented
        return _compute(name, *((other, this) if reflected else (this, other)))

    return method


@dataclass(frozen=True, eq=False)
class DynamicComplex:
    """It does arithmetic with numbers, and is a tensor of rank 0 to PyTorch's functions."""

    real: Any
    imag: Any

    __add__, __radd__ = _method("add"), _method("add", reflected=True)
    __sub__, __rsub__ = _method("sub"), _method("sub", reflected=True)
    __mul__, __rmul__ = _method("mul"), _method("mul", reflected=True)
    __truediv__, __rtruediv__ = _method("truediv"), _method("truediv", reflected=True)

    def __neg__(self) -> DynamicComplex:
        return DynamicComplex(-self.real, -self.imag)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __eq__(self, other: object) -> Any:
        real, imag = _parts(other)
        return (self.real == real) & (self.imag == imag)

    def __ne__(self, other: object) -> Any:
        return torch.sym_not(self == other)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        tensors = [x for x in internals.leaves_of((args, kwargs)) if torch.is_tensor(x)]
        is_wide = any(x.dtype in (torch.float64, torch.complex128) for x in tensors)

        def given(value: Any) -> Any:
            if not isinstance(value, cls):
                return value
            dtype = torch.float64 if is_wide else torch.float32
            return torch.complex(*(torch.scalar_tensor(x, dtype=dtype) for x in _parts(value)))

        return function(*map(given, args), **{k: given(x) for k, x in (kwargs or {}).items()})


def _parts(number: Any) -> tuple[Any, Any]:
    if isinstance(number, DynamicComplex | complex):
        return number.real, number.imag
    to_float: Any = torch.sym_float
    return to_float(number), 0.0


def _compute(name: str, first: Any, second: Any) -> DynamicComplex:
    (a, b), (c, d) = _parts(first), _parts(second)
    if name == "add":
        return DynamicComplex(a + c, b + d)
    if name == "sub":
        return DynamicComplex(a - c, b - d)
    if not isinstance(second, DynamicComplex | complex):
        return DynamicComplex(a * c, b * c) if name == "mul" else DynamicComplex(a / c, b / c)
    if name == "mul":
        return DynamicComplex(a * c - b * d, a * d + b * c)
    square = c * c + d * d
    return DynamicComplex((a * c + b * d) / square, (b * c - a * d) / square)


def arithmetic(original: Any, name: str, reflected: bool) -> Any:
    """A method of a dynamic number, which also takes a complex one."""
    ours = _method(name, reflected)
    return lambda this, other: (ours if isinstance(other, DynamicComplex | complex) else original)(
        this, other
    )
