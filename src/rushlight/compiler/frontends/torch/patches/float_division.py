"""Makes `//` and `%` of dynamic floats mean in a trace what they mean in Python."""

from typing import Any

import sympy  # type: ignore[import-untyped]
import torch
from torch.utils._sympy.value_ranges import ValueRanges

from rushlight.compiler.frontends.torch.sympy_translation import is_short


class FloatMod(sympy.Function):  # type: ignore[misc]
    is_real = True
    _torch_handler_name = "python_mod"

    @classmethod
    def eval(cls, a: Any, b: Any) -> Any:
        return sympy.Float(float(a) % float(b)) if a.is_Number and b.is_Number else None

    def _sympystr(self, printer: Any) -> str:
        return "(({}) % ({}))".format(*map(printer.doprint, self.args))


def float_remainder(original: Any) -> Any:
    def remainder(a: Any, b: Any) -> Any:
        result = original(a, b)
        if result.pytype is float:
            result._expr = FloatMod(a.expr, b.expr)
        return result

    return remainder


def remainder_range(original: Any) -> Any:
    def bound(a: Any, b: Any) -> Any:
        is_float = ValueRanges.wrap(a).is_float or ValueRanges.wrap(b).is_float
        return ValueRanges.unknown() if is_float else original(a, b)

    return staticmethod(bound)


def quotient(original: Any, reflected: bool = False) -> Any:
    def divide(this: Any, other: Any) -> Any:
        is_number = isinstance(other, int | float | torch.SymInt | torch.SymFloat)
        if not is_number or (is_short(this) and is_short(other)):
            return original(this, other)
        to_float: Any = torch.sym_float
        a, b = map(to_float, (other, this) if reflected else (this, other))
        return to_float(round((a - a % b) / b))

    return divide
