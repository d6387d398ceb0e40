"""Sums, extremes, statistics, norms and scans."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

from rushlight.compiler.graph import DType, Node, build, ops
from rushlight.compiler.graph.build import apply, cast, where
from rushlight.compiler.graph.control_flow import Scope
from rushlight.compiler.lowering import loops
from rushlight.compiler.lowering.axes import axes_of, positions, require_at_most, with_axis
from rushlight.compiler.lowering.promotion import float_type, sum_type, widen
from rushlight.compiler.lowering.registry import rule
from rushlight.compiler.lowering.rules.pointwise import absolute, is_infinite, is_nan, power
from rushlight.compiler.lowering.rules.views import flatten
from rushlight.compiler.symbolic import Scalar, expr

Dims: TypeAlias = int | Sequence[int] | None

_FOR_BOOLEANS = {"add": "maximum", "multiply": "minimum"}


def combining(function: str, dtype: DType) -> str:
    """The graph's function for one of PyTorch's, which adds and multiplies booleans too."""
    return _FOR_BOOLEANS.get(function, function) if dtype is DType.BOOL else function


def accumulate(
    function: str, x: Node, dims: Dims, keep: bool = False, dtype: DType | None = None
) -> Node:
    x = cast(x, sum_type(x, dtype))
    function = combining(function, x.dtype)
    return cast(build.reduce(function, widen(x), axes_of(x, dims), keep), x.dtype)


def _accumulate_all(function: str, x: Node, dtype: DType | None) -> Node:
    return accumulate(function, x, None, False, dtype)


rule("sum.dim_IntList")(partial(accumulate, "add"))
rule("sum")(partial(_accumulate_all, "add"))
rule("prod.dim_int")(partial(accumulate, "multiply"))
rule("prod")(partial(_accumulate_all, "multiply"))


@rule("mean.dim")
def mean(x: Node, dims: Dims, keep: bool = False, dtype: DType | None = None) -> Node:
    x = cast(x, dtype or x.dtype)
    return cast(build.mean(widen(x), axes_of(x, dims), keep), x.dtype)


@rule("mean")
def mean_of_all(x: Node, dtype: DType | None) -> Node:
    return mean(x, None, False, dtype)


def extreme(function: str, x: Node, dims: Dims = None, keep: bool = False) -> Node:
    axes = axes_of(x, dims)
    for axis in axes:
        require_at_most(x.graph.facts, 1, x.shape[axis])
    return build.reduce(function, x, axes, keep)


def position_of(function: str, x: Node, dim: int | None, keep: bool) -> Node:
    rows = cast(x, DType.UINT8) if x.dtype is DType.BOOL else x
    if dim is None or not x.rank:
        found = build.reduce(function, flatten(rows), [0])
        return build.reshape(found, (1,) * x.rank if keep else ())
    return build.reduce(function, rows, [dim], keep)


def _extreme_with_position(name: str, x: Node, dim: int, keep: bool) -> tuple[Node, Node]:
    return extreme(f"{name}imum", x, dim, keep), position_of(f"arg{name}", x, dim, keep)


def _running_extreme(function: str, x: Node, dim: int) -> tuple[Node, Node]:
    rows = with_axis(x)
    axis = dim % rows.rank
    values = x.graph.add(ops.Scan(function, axis), rows)
    records = where(apply("equal", rows, values) | is_nan(rows), positions(rows, axis), 0)
    latest = x.graph.add(ops.Scan("maximum", axis), records)
    return build.reshape(values, x.shape), build.reshape(latest, x.shape)


for _name in ("max", "min"):
    rule(f"a{_name} {_name}")(partial(extreme, f"{_name}imum"))
    rule(f"arg{_name}")(partial(position_of, f"arg{_name}"))
    rule(f"{_name}.dim")(partial(_extreme_with_position, _name))
    rule(f"cum{_name}")(partial(_running_extreme, f"{_name}imum"))


@rule("aminmax")
def both_extremes(x: Node, dim: int | None, keep: bool) -> tuple[Node, Node]:
    return extreme("minimum", x, dim, keep), extreme("maximum", x, dim, keep)


def _truth(function: str, x: Node, dims: Dims = None, keep: bool = False) -> Node:
    axes = [] if isinstance(dims, Sequence) and not dims else axes_of(x, dims)
    result = build.reduce(function, cast(x, DType.BOOL), axes, keep)
    return cast(result, DType.UINT8) if x.dtype is DType.UINT8 else result


rule("any any.dim any.dims _is_any_true")(partial(_truth, "maximum"))
rule("all all.dim all.dims _is_all_true")(partial(_truth, "minimum"))


def _primitive(function: str, x: Node, dims: Sequence[int] | None, dtype: DType | None) -> Node:
    if dims is not None and not dims:
        return cast(x, dtype or x.dtype)
    if function in _FOR_BOOLEANS:
        return accumulate(function, x, dims, False, dtype or x.dtype)
    return extreme(function, x, dims)


rule("prims::sum")(partial(_primitive, "add"))
rule("prims::prod")(partial(_primitive, "multiply"))
rule("prims::amax")(partial(_primitive, "maximum"))
rule("prims::amin")(partial(_primitive, "minimum"))


def _statistics(
    root: bool, x: Node, dims: Dims, correction: Scalar | None, keep: bool = False
) -> tuple[Node, Node]:
    """The variance or its root, and the mean."""
    # As in PyTorch, which is why the deviation of values near 1e20 is finite.
    axes, values = axes_of(x, dims), cast(x, DType.FLOAT64)
    centre = build.mean(values, axes)
    count = expr.product(x.shape[axis] for axis in axes)
    lost: Any = 1 if correction is None else correction
    freedom = expr.maximum(expr.add(count, expr.multiply(lost, -1)), 0)
    spread = build.reduce("add", power(values - centre, 2), axes, keep) / freedom
    spread = apply("sqrt", spread) if root else spread
    return cast(spread, x.dtype), cast(build.reshape(centre, spread.shape), x.dtype)


def _spread(root: bool, x: Node, dims: Dims, correction: Scalar | None, keep: bool) -> Node:
    return _statistics(root, x, dims, correction, keep)[0]


for _name in ("var", "std"):
    rule(f"{_name}.correction {_name}.dim")(partial(_spread, _name == "std"))
    rule(f"{_name}_mean.correction {_name}_mean.dim")(partial(_statistics, _name == "std"))


@rule("logsumexp")
def log_sum_exp(x: Node, dims: Dims, keep: bool) -> Node:
    dtype, axes = float_type(x), axes_of(x, dims)
    values = cast(x, dtype.computed)
    top = build.reduce("maximum", values, axes)
    shift = where(is_infinite(top), 0, top)
    result = apply("log", build.reduce("add", apply("exp", values - shift), axes)) + shift
    return cast(result if keep else build.squeeze(result, axes), dtype)


@rule("linalg_vector_norm")
def vector_norm(
    x: Node, order: float, dims: Dims, keep: bool = False, dtype: DType | None = None
) -> Node:
    x = cast(x, dtype or x.dtype)
    axes, values = axes_of(x, dims), widen(x)
    total = partial(build.reduce, "add", axes=axes, keep=keep)
    if order < 0 or order == math.inf:
        for axis in axes:
            require_at_most(x.graph.facts, 1, x.shape[axis])
    if math.isinf(order):
        result = extreme("maximum" if order > 0 else "minimum", absolute(values), dims, keep)
    elif order == 0:
        result = total(cast(cast(values, DType.BOOL), values.dtype))
    else:
        result = power(total(power(values if order == 2 else absolute(values), order)), 1 / order)
    return cast(result, x.dtype)


def scan(function: str, x: Node, dim: int, dtype: DType | None = None) -> Node:
    rows = with_axis(cast(x, sum_type(x, dtype)))
    function = combining(function, rows.dtype)
    result = x.graph.add(ops.Scan(function, dim % rows.rank), widen(rows))
    return build.reshape(cast(result, rows.dtype), x.shape)


rule("cumsum")(partial(scan, "add"))
rule("cumprod")(partial(scan, "multiply"))


@rule("logcumsumexp _logcumsumexp")
def running_log_sum_exp(x: Node, dim: int) -> Node:
    def fold_in_earlier(scope: Scope, distance: Node, carried: list[Node]) -> list[Node]:
        (sums,) = carried
        source = build.iota(scope.graph, sums.shape[dim]) - distance
        earlier = build.gather(sums, dim, apply("maximum", source, 0))
        top, low = apply("maximum", sums, earlier), apply("minimum", sums, earlier)
        gain = where(is_infinite(top), 0, apply("log1p", apply("exp", low - top)))
        return [where(positions(sums, dim) < distance, sums, top + gain)]

    rows = widen(with_axis(x))
    (result,) = loops.doubling(rows.shape[dim], [rows], fold_in_earlier)
    return build.reshape(cast(result, x.dtype), x.shape)
