"""Requires a number to fit a tensor's type, for the operators that PyTorch makes check it.

Arithmetic and comparisons take the low bits: `x + 256` is `x` in uint8. But a value to fill with,
a bound or a coefficient is checked, so `x.clamp(max=256)` is an error.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import ml_dtypes

from rushlight.compiler.graph import DType, Graph, Node, build, ops
from rushlight.compiler.lowering.promotion import promote_types, result_type
from rushlight.compiler.lowering.registry import UnsupportedError
from rushlight.compiler.symbolic import Condition, Expr, Kind, Op, Scalar, expr, walk

Arguments = Mapping[str, Any]  # by their names in the schema


def _operands(*names: str) -> Callable[[Arguments], DType]:
    return lambda given: result_type(*(given[n] for n in names if given.get(n) is not None))


def _stored(given: Arguments) -> DType:
    dtype: DType = given.get("dtype") or next(iter(given.values())).dtype
    return dtype


def _computed(given: Arguments) -> DType:
    return result_type(*(x for x in given.values() if isinstance(x, Node))).computed


def _one_element(dtype: DType) -> DType:
    """A lone element of half precision overflows to infinity, with no error."""
    return DType.FLOAT64 if dtype.computed is not dtype else dtype


def _filled(name: str, given: Arguments) -> DType:
    like, shape = given.get("self"), given.get("size")
    dtype = given.get("dtype") or (like.dtype if like else result_type(given[name]))
    elements = like.type.elements if like and shape is None else expr.product(shape or ())
    return _one_element(dtype) if elements == 1 else dtype


def _exponent(given: Arguments) -> DType:
    dtype = result_type(given["self"], given["exponent"])
    return DType.FLOAT64 if dtype is DType.FLOAT32 else dtype


# For some overloads: the arguments that are checked, and the type that they must fit.
_CHECKS: list[tuple[str, str, Callable[[Arguments], DType]]] = [
    ("full full_like new_full", "fill_value", partial(_filled, "fill_value")),
    ("fill.Scalar", "value", partial(_filled, "value")),
    ("scalar_tensor", "s", lambda given: _one_element(given["dtype"] or DType.FLOAT32)),
    (
        "where.Scalar where.ScalarSelf where.ScalarOther",
        "self other",
        lambda given: _one_element(result_type(given["self"], given["other"])),
    ),
    ("linspace", "start end", lambda given: given["dtype"] or DType.FLOAT32),
    ("masked_fill.Scalar index_fill.int_Scalar scatter.value", "value", _stored),
    ("scatter.value_reduce constant_pad_nd pad threshold", "value", _stored),
    ("fill_diagonal_", "fill_value", _stored),
    ("hardtanh", "min_val max_val", _stored),
    ("hardshrink", "lambd", _stored),
    ("segment_reduce", "initial", _stored),
    ("index_add addmv addr", "alpha beta", _stored),
    ("add.Tensor add.Scalar rsub.Tensor rsub.Scalar", "alpha", _operands("self", "other")),
    ("sub.Tensor sub.Scalar", "alpha", _operands("self", "other")),
    ("pow.Tensor_Scalar", "exponent", _exponent),
    ("addmm addbmm baddbmm elu leaky_relu", "alpha beta negative_slope", _computed),
    ("addcmul addcdiv lerp.Scalar", "value weight", _computed),
    ("softplus threshold", "beta threshold", _computed),
]
_BY_OPERATOR: dict[str, list[tuple[str, Callable[[Arguments], DType]]]] = {}
for _operators, _names, _type in _CHECKS:
    for _operator in _operators.split():
        _BY_OPERATOR.setdefault(f"aten::{_operator}", []).extend((n, _type) for n in _names.split())


def checks_numbers(operator: str) -> bool:
    return operator in _BY_OPERATOR


def require_numbers_fit(graph: Graph, operator: str, given: Arguments) -> None:
    for name, type_of in _BY_OPERATOR[operator]:
        number = given.get(name)
        if not isinstance(number, int | float | Expr):
            continue
        dtype = type_of(given)
        if operator.startswith(("aten::sub", "aten::rsub")):  # PyTorch adds with the opposite.
            number = expr.multiply(number, -1)
        elif operator == "aten::hardtanh" and dtype.is_integer:
            number = _truncated_bound(graph, number, dtype)
        elif operator == "aten::pad":  # Its value is a float, whatever was passed.
            number = number if dtype is not DType.UINT8 else expr.to_float(number)
        require_fit(graph, number, dtype)


def _truncated_bound(graph: Graph, number: Scalar, dtype: DType) -> Scalar:
    require_fit(graph, number, DType.INT64)
    whole = expr.to_integer(number)
    if dtype is DType.UINT8:
        _require(graph, expr.at_most(0, whole), whole, dtype)
    return whole


def require_fit(graph: Graph, number: Scalar, dtype: DType) -> None:
    """A dynamic number gets a constraint, and a fixed one that is out of range is refused."""
    kind = expr.kind_of(number)
    if kind is Kind.BOOLEAN or dtype in (DType.BOOL, DType.FLOAT64):
        return
    if dtype.is_float:
        highest: Any = float(ml_dtypes.finfo(dtype.numpy).max)
        lowest = -highest
    else:
        lowest, highest = dtype.lowest, dtype.highest
    if kind is Kind.INTEGER:
        if highest >= DType.INT64.highest:
            return
        # An unsigned type takes the low bits of a negative integer, down to minus its highest.
        lowest, highest = int(lowest or -highest), int(highest)
    elif dtype.is_float and _largest_finite(number) <= highest:
        return
    elif isinstance(number, Expr) and number.op is Op.TO_FLOAT:  # stated so, it can be proved
        number, lowest, highest = number.args[0], int(lowest), int(highest)
        if dtype is DType.INT64:
            return
    else:
        lowest, highest = float(lowest), float(highest)
    fits = expr.both(expr.at_most(lowest, number), expr.at_most(number, highest))
    if dtype.is_float and expr.kind_of(number) is Kind.FLOAT:
        # Only infinities and NaN give something other than 0 here, and those do fit.
        fits = expr.either(fits, expr.unequal(expr.multiply(number, 0.0), 0.0))
    _require(graph, fits, number, dtype)


def require_element_fits(value: Node, dtype: DType) -> None:
    """For a tensor of rank 0 that PyTorch reads as a number."""
    if promote_types(value.dtype, dtype) is not dtype:
        number = value.op.value if isinstance(value.op, ops.Full) else build.item(value)
        require_fit(value.graph, number, dtype)


def _require(graph: Graph, fits: Condition, number: Scalar, dtype: DType) -> None:
    if fits is False:
        raise UnsupportedError(f"{number} does not fit {dtype.value}, so PyTorch rejects it too")
    graph.facts.require(fits)


def _largest_finite(number: Scalar) -> float:
    """A bound on a float's magnitude, which spares `n ** -0.5` and its like a constraint."""
    bounds: dict[Scalar, float] = {}

    def bound(x: Scalar) -> float:
        return bounds[x] if isinstance(x, Expr) else abs(x) if math.isfinite(x) else 0

    for node in walk(number):
        match node.op, node.name, node.args:
            case _ if node.kind is not Kind.FLOAT:
                bounds[node] = 2.0**63
            case Op.TO_FLOAT, _, _:
                bounds[node] = 2.0**63
            case Op.ADD, _, (a, b):
                bounds[node] = bound(a) + bound(b)
            case Op.MULTIPLY, _, (a, b):
                bounds[node] = bound(a) * bound(b)
            case Op.SELECT, _, (_, a, b):
                bounds[node] = max(bound(a), bound(b))
            case Op.DIVIDE, _, (a, float(b)) if b:
                bounds[node] = bound(a) / abs(b)
            case Op.DIVIDE, _, (a, b) if _is_no_fraction(b):
                bounds[node] = bound(a)
            case Op.CALL, "sqrt" | "floor" | "ceil" | "trunc" | "nearbyint" | "fabs", (a,):
                bounds[node] = bound(a) + 1
            case Op.CALL, "log" | "log2" | "log10" | "sin" | "cos" | "tanh", _:
                bounds[node] = 2048  # a float64's exponent has 11 bits
            case Op.CALL, "pow", (a, float(power)) if power <= 2 and _is_no_fraction(a):
                bounds[node] = max(bound(a) ** power, 1)
            case _:
                bounds[node] = math.inf
    return bound(number)


def _is_no_fraction(number: Scalar) -> bool:
    """Whether it is 0, or else at least 1 in magnitude."""
    match number:
        case Expr(op=Op.CALL, name="sqrt" | "pow", args=(inner, *powers)):
            return all(isinstance(p, float) and p >= 0 for p in powers) and _is_no_fraction(inner)
    return isinstance(number, Expr) and number.op is Op.TO_FLOAT
