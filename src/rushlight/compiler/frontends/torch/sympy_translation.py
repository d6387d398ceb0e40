"""Translates PyTorch's symbolic sizes, which are SymPy expressions, into ours."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch

from rushlight.compiler.frontends.torch import internals
from rushlight.compiler.symbolic import Expr, Facts, Kind, Op, Scalar, expr
from rushlight.compiler.symbolic.parser import FUNCTIONS, truth
from rushlight.sizes.size_text import ParseError

_LIBM = ("cos", "cosh", "sin", "sinh", "tan", "tanh", "asin", "acos", "atan", "exp", "log")


def _bitwise(logical: Callable[..., Any], plain: Callable[[int, int], int]) -> Callable[..., Any]:
    def apply(a: Any, b: Any) -> Any:
        if expr.kind_of(a) is expr.kind_of(b) is Kind.BOOLEAN:
            return logical(a, b)
        if not isinstance(a, Expr) and not isinstance(b, Expr):
            return plain(a, b)
        size, mask = (a, b) if isinstance(a, Expr) else (b, a)
        if plain is operator.and_ and isinstance(mask, int):
            if mask >= 0 and not mask & (mask + 1):
                return size % (mask + 1)
            if mask < 0 and not ~mask & -mask:
                return size - size % -mask
        raise ParseError("the bits of a dynamic integer can only be masked from one end")

    return apply


def _round(value: Any, digits: int | None = None) -> Any:
    if digits is None:
        return FUNCTIONS["round"](value)
    raise ParseError("a dynamic number cannot be rounded to a number of digits")


def _libm(name: str) -> Callable[..., Any]:
    return lambda value: expr.call(name, value)


# By the names that Python gives them, without `sym_` and without underscores at either end.
SCALAR_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **FUNCTIONS,
    **{name: _libm(name) for name in _LIBM},
    "and": _bitwise(expr.both, operator.and_),
    "or": _bitwise(expr.either, operator.or_),
    "xor": _bitwise(expr.unequal, operator.xor),
    "lshift": lambda a, b: a * FUNCTIONS["pow"](2, b),
    "rshift": lambda a, b: a // FUNCTIONS["pow"](2, b),
    "round": _round,
    "sum": lambda *terms: reduce(
        expr.add, terms[0] if isinstance(terms[0], list | tuple) else terms
    ),
    "bool": truth,
    "is_integer": lambda a: expr.equal(expr.call("floor", a), a),
}

_PYTHON_NAMES = {
    **dict.fromkeys(("FloorDiv", "CleanDiv"), "floordiv"),
    **dict.fromkeys(("Mod", "PythonMod", "FloatMod"), "mod"),
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), "pow"),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), "truediv"),
    **dict.fromkeys(("FloorToInt", "floor"), "floor"),
    **dict.fromkeys(("CeilToInt", "ceiling"), "ceil"),
    "Equality": "eq",
    "Unequality": "ne",
    "LessThan": "le",
    "GreaterThan": "ge",
    "StrictLessThan": "lt",
    "StrictGreaterThan": "gt",
    "Not": "not",
    "Abs": "abs",
    "Min": "min",
    "Max": "max",
    "ToFloat": "float",
    "TruncToInt": "int",
    "RoundToInt": "round",
    "Identity": "pos",
    "Where": "ite",
    "LShift": "lshift",
    "RShift": "rshift",
    **{f"BitwiseFn_bitwise_{name}": name for name in ("and", "or", "xor")},
    **{f"OpaqueUnaryFn_{name}": name for name in (*_LIBM, "sqrt", "log2")},
}

_SYMPY_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{theirs: SCALAR_FUNCTIONS[ours] for theirs, ours in _PYTHON_NAMES.items()},
    "Add": lambda *terms: reduce(expr.add, terms),
    "Mul": lambda *factors: reduce(expr.multiply, factors),
    "And": lambda *conditions: expr.every(conditions),
    "Or": lambda *conditions: reduce(expr.either, conditions),
    "TruncToFloat": lambda a: expr.to_float(expr.to_integer(a)),
    "ModularIndexing": lambda a, divisor, modulus: a // divisor % modulus,
    "ExprCondPair": lambda value, condition: (value, condition),
    "Piecewise": lambda *pairs: reduce(
        lambda rest, pair: expr.select(pair[1], pair[0], rest), pairs[-2::-1], pairs[-1][0]
    ),
}


def require_exact_quotient(facts: Facts, a: Scalar, b: Scalar) -> None:
    """`torch.export` records `a // b` as `floor(a / b)`, which makes `3 // 0.1` 30 rather than 29.

    Where the two differ, the program and the model that it came from do, so neither is given.
    """
    if not all(map(is_short, (a, b))):
        exported = expr.call("floor", FUNCTIONS["truediv"](a, b))
        facts.require(expr.equal(exported, FUNCTIONS["floordiv"](a, b)))


def is_short(x: Any) -> bool:
    """A quotient of two such numbers is not rounded across a whole number."""
    if isinstance(x, Expr):
        return x.kind is not Kind.FLOAT or x.op is Op.TO_FLOAT
    return isinstance(x, int | torch.SymInt) or (isinstance(x, float) and (x * 64).is_integer())


class Translator:
    """`values` starts with the symbols, and goes on to hold all that has been translated."""

    def __init__(self, symbols: dict[sympy.Basic, Scalar] | None = None) -> None:
        self.values: dict[sympy.Basic, Any] = dict(symbols or {})

    def __call__(self, value: Any) -> Any:
        """Of a number, a SymInt or a SymPy expression. ParseError says what is unknown."""
        root = internals.formula(value)
        if not isinstance(root, sympy.Basic):
            return root
        values, stack = self.values, [root]
        while stack:
            node = stack[-1]
            if node in values:
                stack.pop()
            elif missing := [arg for arg in node.args if arg not in values]:
                stack += missing
            else:
                values[node] = _translate(node, [values[arg] for arg in node.args])
        return values[root]

    def attempt(self, value: Any) -> Any:
        """As a call, but gives None for what cannot be translated."""
        try:
            return self(value)
        except ParseError:
            return None

    def learn(self, theirs: Any, ours: Scalar) -> None:
        """If `theirs` is a symbol that has no meaning yet, it now means `ours`."""
        formula = internals.formula(theirs)
        if isinstance(formula, sympy.Symbol):
            self.values.setdefault(formula, ours)


def _translate(node: sympy.Basic, args: list[Any]) -> Any:
    if isinstance(node, sympy.logic.boolalg.BooleanAtom):
        return bool(node)
    if isinstance(node, sympy.Integer):
        return int(node)
    if isinstance(node, sympy.Rational | sympy.Float) or node in (sympy.oo, -sympy.oo, sympy.nan):
        return float(node)
    function = _SYMPY_FUNCTIONS.get(type(node).__name__)
    if function is None:
        what = "a size that no input has" if node.is_Symbol else type(node).__name__
        raise ParseError(f"it depends on {what}")
    return function(*args)
