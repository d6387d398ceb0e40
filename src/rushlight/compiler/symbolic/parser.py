"""Python's arithmetic on symbolic numbers, for sizes and conditions that are given as text."""

import ast
from collections.abc import Callable
from functools import reduce
from typing import Any

from rushlight.compiler.symbolic import expr
from rushlight.compiler.symbolic.expr import Kind, Scalar
from rushlight.sizes import size_text


def power(base: Any, exponent: Any) -> Any:
    if expr.kind_of(base) is Kind.INTEGER and type(exponent) is int and 0 <= exponent <= 64:
        return expr.product([base] * exponent)
    result = expr.call("pow", base, exponent)
    whole = expr.kind_of(base) is Kind.INTEGER and expr.kind_of(exponent) is Kind.INTEGER
    return expr.to_integer(result) if whole and isinstance(exponent, expr.Expr) else result


def _rounding(name: str) -> Callable[[Any], Any]:
    return lambda x: expr.to_integer(expr.call(name, x) if expr.kind_of(x) is Kind.FLOAT else x)


def _floor_divide(a: Any, b: Any) -> Any:
    if Kind.FLOAT in (expr.kind_of(a), expr.kind_of(b)):
        # `floor(a / b)` would be too large where the quotient rounds up, as 3 / 0.1 does.
        return expr.call("nearbyint", expr.divide(expr.add(a, -_modulo(a, b)), b))
    return expr.floor_divide(a, b)


def _modulo(a: Any, b: Any) -> Any:
    if Kind.FLOAT in (expr.kind_of(a), expr.kind_of(b)):
        rest = expr.call("fmod", a, b)
        signs_differ = expr.unequal(expr.less(rest, 0.0), expr.less(b, 0.0))
        return expr.select(
            expr.both(expr.unequal(rest, 0.0), signs_differ), expr.add(rest, b), rest
        )
    return expr.modulo(a, b)


def truth(value: Any) -> Any:
    return value if expr.kind_of(value) is Kind.BOOLEAN else expr.unequal(value, 0)


# Python's operations on numbers, by the names that `operator`, `math` and the builtins give them.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": expr.add,
    "sub": lambda a, b: expr.add(a, -b),
    "mul": expr.multiply,
    "truediv": expr.divide,
    "floordiv": _floor_divide,
    "mod": _modulo,
    "pow": power,
    "neg": lambda a: -a,
    "pos": lambda a: a,
    "abs": lambda a: expr.maximum(a, -a),
    "eq": expr.equal,
    "ne": expr.unequal,
    "lt": expr.less,
    "le": expr.at_most,
    "gt": lambda a, b: expr.less(b, a),
    "ge": lambda a, b: expr.at_most(b, a),
    "not": lambda a: expr.negate(truth(a)),
    "min": lambda *args: reduce(expr.minimum, args),
    "max": lambda *args: reduce(expr.maximum, args),
    "float": expr.to_float,
    "int": expr.to_integer,
    "trunc": expr.to_integer,
    "floor": _rounding("floor"),
    "ceil": _rounding("ceil"),
    "round": _rounding("nearbyint"),
    "ite": lambda test, a, b: expr.select(truth(test), a, b),
    "and": lambda a, b: expr.both(truth(a), truth(b)),
    "or": lambda a, b: expr.either(truth(a), truth(b)),
    "sqrt": lambda a: expr.call("sqrt", a),
    "log2": lambda a: expr.call("log2", a),
}


def parse(text: str, resolve: Callable[[ast.expr], Scalar | None]) -> Scalar:
    """`resolve` is offered each part first, and gives the value of those that name a size."""

    return size_text.read(text, resolve, FUNCTIONS)  # type: ignore[no-any-return]
