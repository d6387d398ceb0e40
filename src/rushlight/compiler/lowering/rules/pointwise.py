"""Arithmetic, comparisons, logic and the elementary functions."""

import math
from collections.abc import Callable
from functools import partial

from rushlight.compiler.graph import DType, Node, build
from rushlight.compiler.graph.build import apply, cast
from rushlight.compiler.lowering import promotion
from rushlight.compiler.lowering.axes import broadcast, broadcastable
from rushlight.compiler.lowering.overflow import require_element_fits, require_fit
from rushlight.compiler.lowering.registry import rule
from rushlight.compiler.symbolic import Scalar, expr

_FOR_BOOLEANS = {"add": "or", "multiply": "and"}
_SCALINGS = ("multiply", "floor_divide", "truncate_divide")


def arithmetic(function: str, *operands: promotion.Operand) -> Node:
    dtype = promotion.result_type(*operands)
    if dtype is DType.BOOL:
        function = _FOR_BOOLEANS.get(function, function)
    method = promotion.compute_with_factor if function in _SCALINGS else promotion.compute
    return method(partial(apply, function), dtype, *operands)


def in_floats(formula: Callable[..., Node], *operands: promotion.Operand) -> Node:
    """A formula whose result is a float even if its operands are not."""
    return promotion.compute(formula, promotion.float_type(*operands), *operands)


def compare(function: str, a: promotion.Operand, b: promotion.Operand) -> Node:
    return apply(function, *promotion.converted(promotion.result_type(a, b), a, b))


def is_nan(x: Node) -> Node:
    return apply("not_equal", x, x) if x.dtype.is_float else _nowhere(x)


def _nowhere(x: Node) -> Node:
    return build.full(x.graph, x.shape, False, DType.BOOL)


def _logical(function: str, *operands: Node) -> Node:
    return apply(function, *promotion.converted(DType.BOOL, *operands))


def _swapped(function: str, a: promotion.Operand, b: promotion.Operand) -> Node:
    return compare(function, b, a)


def _rounded(function: str, x: Node) -> Node:
    return apply(function, x) if x.dtype.is_float else x


for _name in (
    *("sqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "erf", "erfc", "lgamma"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "hypot"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
):
    rule(f"{_name} prims::{_name}")(partial(in_floats, partial(apply, _name)))
rule("sigmoid")(partial(in_floats, partial(apply, "sigmoid")))
rule("copysign.Tensor copysign.Scalar")(partial(in_floats, partial(apply, "copysign")))
rule("reciprocal prims::reciprocal")(partial(in_floats, lambda x: 1 / x))
rule("rsqrt prims::rsqrt")(partial(in_floats, lambda x: 1 / apply("sqrt", x)))
rule("isnan")(is_nan)

for _name in ("floor", "ceil", "trunc", "round"):
    rule(f"{_name} prims::{_name}")(partial(_rounded, _name))

for _function, _names in {
    "add": "prims::add",
    "subtract": "prims::sub",
    "negate": "neg prims::neg",
    "minimum": "minimum min.other prims::minimum",
    "maximum": "maximum max.other prims::maximum",
    "floor_divide": "floor_divide floor_divide.Scalar",
    "remainder": "remainder.Tensor remainder.Scalar remainder.Scalar_Tensor prims::remainder",
    "fmod": "fmod.Tensor fmod.Scalar prims::fmod",
    "not": "bitwise_not prims::bitwise_not",
}.items():
    rule(_names)(partial(arithmetic, _function))

for _name in ("and", "or", "xor"):
    rule(
        f"bitwise_{_name}.Tensor bitwise_{_name}.Scalar bitwise_{_name}.Scalar_Tensor "
        f"__{_name}__.Tensor __{_name}__.Scalar prims::bitwise_{_name}"
    )(partial(arithmetic, _name))

for _name in ("left", "right"):
    rule(
        f"bitwise_{_name}_shift.Tensor bitwise_{_name}_shift.Tensor_Scalar "
        f"bitwise_{_name}_shift.Scalar_Tensor __{_name[0]}shift__.Tensor __{_name[0]}shift__.Scalar"
    )(partial(arithmetic, f"shift_{_name}"))

for _name in ("and", "or", "xor", "not"):
    rule(f"logical_{_name}")(partial(_logical, _name))

for _name, _comparison in {
    "eq": partial(compare, "equal"),
    "ne": partial(compare, "not_equal"),
    "lt": partial(compare, "less"),
    "le": partial(compare, "less_equal"),
    "gt": partial(_swapped, "less"),
    "ge": partial(_swapped, "less_equal"),
}.items():
    rule(f"{_name}.Tensor {_name}.Scalar prims::{_name}")(_comparison)


def _is_neutral(x: promotion.Operand, other: promotion.Operand, neutral: int) -> bool:
    return isinstance(x, Node) and other == neutral and promotion.result_type(x, other) is x.dtype


@rule("add.Tensor add.Scalar")
def add(a: promotion.Operand, b: promotion.Operand, alpha: Scalar = 1) -> Node:
    if isinstance(a, Node) and not a.dtype.real.is_float and _is_neutral(a, b, 0):
        return a  # Adding 0 to a float changes -0.
    dtype = promotion.result_type(a, b)
    if alpha == 1:
        return arithmetic("add", a, b)
    if dtype is DType.BOOL:
        return promotion.compute(lambda a, b, alpha: a | (b & alpha), dtype, a, b, alpha)
    return promotion.compute(lambda a, b, alpha: a + b * alpha, dtype, a, b, alpha)


@rule("sub.Tensor sub.Scalar")
def subtract(a: promotion.Operand, b: promotion.Operand, alpha: Scalar = 1) -> Node:
    if alpha == 1:
        return arithmetic("subtract", a, b)
    return promotion.compute(
        lambda a, b, alpha: a - b * alpha, promotion.result_type(a, b), a, b, alpha
    )


@rule("rsub.Tensor rsub.Scalar")
def subtract_from(a: promotion.Operand, b: promotion.Operand, alpha: Scalar) -> Node:
    return subtract(b, a, alpha)


@rule("mul.Tensor mul.Scalar prims::mul")
def multiply(a: promotion.Operand, b: promotion.Operand) -> Node:
    return a if isinstance(a, Node) and _is_neutral(a, b, 1) else arithmetic("multiply", a, b)


@rule("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode true_divide.Tensor true_divide.Scalar")
def divide(a: promotion.Operand, b: promotion.Operand, rounding: str | None = None) -> Node:
    if rounding is not None:
        return arithmetic("floor_divide" if rounding == "floor" else "truncate_divide", a, b)
    if isinstance(a, Node) and a.dtype.is_float and _is_neutral(a, b, 1):
        return a
    return promotion.compute_with_factor(partial(apply, "divide"), promotion.float_type(a, b), a, b)


@rule("prims::div")
def divide_in_type(a: promotion.Operand, b: promotion.Operand) -> Node:
    return divide(a, b, None if promotion.result_type(a, b).real.is_float else "trunc")


_POWERS: dict[promotion.Operand, Callable[[Node], Node]] = {
    0: lambda x: build.full(x.graph, x.shape, 1, x.dtype),
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    4: lambda x: (x * x) * (x * x),
    0.5: lambda x: apply("sqrt", x),
    -0.5: lambda x: 1 / apply("sqrt", x),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@rule("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar prims::pow")
def power(base: promotion.Operand, exponent: promotion.Operand) -> Node:
    dtype = promotion.result_type(base, exponent)
    if dtype is DType.BOOL:
        return promotion.compute(lambda a, b: a | ~b, dtype, base, exponent)
    if dtype.is_integer and isinstance(exponent, expr.Expr) and isinstance(base, Node):
        base.graph.facts.require(expr.at_most(0, exponent))
    is_simple = isinstance(exponent, int | float) and (dtype.real.is_float or exponent >= 0)
    if is_simple and exponent in _POWERS:
        return promotion.compute(_POWERS[exponent], dtype, base)
    return arithmetic("pow", base, exponent)


@rule("square")
def square(x: Node) -> Node:
    return power(x, 2)


@rule("abs prims::abs")
def absolute(x: Node) -> Node:
    return x if x.dtype in (DType.BOOL, DType.UINT8) else apply("abs", x)


@rule("sign sgn prims::sign")
def sign(x: Node) -> Node:
    return x if x.dtype is DType.BOOL else cast(x > 0, x.dtype) - cast(x < 0, x.dtype)


@rule("signbit prims::signbit")
def sign_bit(x: Node) -> Node:
    return apply("copysign", 1, x) < 0 if x.dtype.is_float else x < 0


@rule("isinf")
def is_infinite(x: Node) -> Node:
    return apply("equal", absolute(x), math.inf) if x.dtype.is_float else _nowhere(x)


@rule("isfinite prims::isfinite")
def is_finite(x: Node) -> Node:
    return absolute(x) < math.inf if x.dtype.is_float else ~_nowhere(x)


@rule("round.decimals")
def round_to_decimals(x: Node, decimals: int) -> Node:
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return in_floats(lambda x: apply("round", x / scale) * scale, x)
    return in_floats(lambda x: apply("round", x * scale) / scale, x) if x.dtype.is_float else x


@rule("where.self where.Scalar where.ScalarSelf where.ScalarOther prims::where")
def where(condition: Node, a: promotion.Operand, b: promotion.Operand) -> Node:
    dtype = promotion.result_type(a, b)
    choices = promotion.converted(dtype, a, b, condition)[:2]
    return build.where(*broadcastable(cast(condition, DType.BOOL), *choices))


@rule("masked_fill.Scalar masked_fill.Tensor")
def masked_fill(x: Node, mask: Node, value: promotion.Operand) -> Node:
    if isinstance(value, Node):
        require_element_fits(value, x.dtype)
    return where(mask, promotion.converted(x.dtype, value, x)[0], x)


@rule("clamp clamp.Tensor clip clip.Tensor")
def clamp(x: Node, low: promotion.Operand | None, high: promotion.Operand | None) -> Node:
    dtype = promotion.result_type(x, *(bound for bound in (low, high) if bound is not None))
    for function, bound in (("maximum", low), ("minimum", high)):
        if bound is None:
            continue
        if not isinstance(bound, Node):
            require_fit(x.graph, bound, dtype)
        x = apply(function, *promotion.converted(dtype, x, bound))
    return x


@rule("clamp_min clamp_min.Tensor")
def clamp_below(x: Node, low: promotion.Operand) -> Node:
    return clamp(x, low, None)


@rule("clamp_max clamp_max.Tensor")
def clamp_above(x: Node, high: promotion.Operand) -> Node:
    return clamp(x, None, high)


def _ignoring_nan(function: str, a: Node, b: Node) -> Node:
    a, b = promotion.converted(promotion.result_type(a, b), a, b)
    extreme = apply(function, a, b)
    return where(is_nan(a), b, where(is_nan(b), a, extreme)) if a.dtype.is_float else extreme


rule("fmax prims::fmax")(partial(_ignoring_nan, "maximum"))
rule("fmin prims::fmin")(partial(_ignoring_nan, "minimum"))


@rule("lerp.Scalar lerp.Tensor")
def interpolate(start: Node, end: Node, weight: promotion.Operand) -> Node:
    def formula(a: Node, b: Node, t: Node) -> Node:
        return build.where(absolute(t) < 0.5, a + t * (b - a), b - (b - a) * (1 - t))

    return promotion.compute_with_factor(
        formula, promotion.float_type(start, end, weight), start, end, weight
    )


@rule("broadcast_tensors")
def broadcast_tensors(tensors: list[Node]) -> list[Node]:
    return broadcast(*tensors)


@rule("angle")
def angle(x: Node) -> Node:
    return in_floats(lambda x: build.where(is_nan(x), x, cast(x < 0, x.dtype) * math.pi), x)
