"""Makes dynamic numbers raise, and treat NaN and infinity, as Python's own do."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from rushlight.compiler.frontends.torch.internals import SYMBOLIC_NUMBERS, formula
from rushlight.compiler.frontends.torch.patches import hooks


def checked_division(original: Any) -> Any:
    def divide(a: Any, b: Any) -> Any:
        if hooks.is_in_own_code() and not b.expr.is_number:
            divisor = torch.SymFloat(b) if b.pytype is float else torch.SymInt(b)
            # Within PyTorch's own record of the division, this was asked already.
            if torch.fx.experimental.proxy_tensor.get_proxy_mode() and divisor == 0:
                raise ZeroDivisionError("division by zero")
        return original(a, b)

    return divide


def square_root(original: Any) -> Any:
    def root(x: Any) -> Any:
        if not isinstance(x, SYMBOLIC_NUMBERS):
            return original(x)
        if free_unbacked_symbols(x) and hooks.is_in_own_code() and torch.sym_float(x) < 0:
            raise ValueError("math domain error")
        return torch.sym_sqrt(x)

    return root


def comparison(name: str) -> Callable[[Any], Any]:
    """SymPy takes a float from data to be finite, and so decides `v != v` and `v == inf` itself."""

    def replace(original: Any) -> Any:
        def compare(a: Any, b: Any) -> Any:
            result = original(a, b)
            if (
                result is NotImplemented
                or not free_unbacked_symbols(a)
                or not hooks.is_asked_by_model()
            ):
                return result
            is_open = isinstance(result, torch.SymBool) and result.node.expr.free_symbols
            if is_open and formula(a) != formula(b):
                return result
            tensors = (torch.full((), x, dtype=torch.float64) for x in (a, b))
            return getattr(torch, name)(*tensors).item()

        return compare

    return replace
