"""Makes `//` and `%` of dynamic floats mean in a trace what they mean in Python.

PyTorch traces `a // b` as `floor(a / b)`, which makes `3 // 0.1` 30 rather than 29. And it reasons
about every remainder as an integer, so it takes `n % 1.5` to be at most 0.5.
"""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch
from torch.fx.experimental.sym_node import SymNode
from torch.utils._sympy.value_ranges import SymPyValueRangeAnalysis, ValueRanges

from rushlight.compiler.frontend.internals import replaced


class FloatMod(sympy.Function):  # type: ignore[misc]
    is_real = True
    _torch_handler_name = "python_mod"

    @classmethod
    def eval(cls, a: Any, b: Any) -> Any:
        return sympy.Float(float(a) % float(b)) if a.is_Number and b.is_Number else None

    def _sympystr(self, printer: Any) -> str:
        return "(({}) % ({}))".format(*map(printer.doprint, self.args))


@contextlib.contextmanager
def as_in_python() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(replaced(SymNode, "mod", _remainder))
        stack.enter_context(replaced(SymPyValueRangeAnalysis, "python_mod", _remainder_range))
        for kind in (torch.SymInt, torch.SymFloat):
            for name, reflected in (("__floordiv__", False), ("__rfloordiv__", True)):
                stack.enter_context(replaced(kind, name, partial(_quotient, reflected=reflected)))
        yield


def _remainder(original: Any) -> Any:
    def remainder(a: Any, b: Any) -> Any:
        result = original(a, b)
        if result.pytype is float:
            result._expr = FloatMod(a.expr, b.expr)
        return result

    return remainder


def _remainder_range(original: Any) -> Any:
    def bound(a: Any, b: Any) -> Any:
        is_float = ValueRanges.wrap(a).is_float or ValueRanges.wrap(b).is_float
        return ValueRanges.unknown() if is_float else original(a, b)

    return staticmethod(bound)


def _is_short(x: object) -> bool:
    """A quotient of two such numbers is not rounded across a whole number."""
    return isinstance(x, int | torch.SymInt) or (isinstance(x, float) and (x * 64).is_integer())


def _quotient(original: Any, reflected: bool) -> Any:
    def divide(this: Any, other: Any) -> Any:
        is_number = isinstance(other, int | float | torch.SymInt | torch.SymFloat)
        if not is_number or (_is_short(this) and _is_short(other)):
            return original(this, other)
        to_float: Any = torch.sym_float
        a, b = map(to_float, (other, this) if reflected else (this, other))
        return to_float(round((a - a % b) / b))

    return divide
