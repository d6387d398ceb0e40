"""Operators that make a tensor from sizes and numbers, or convert one."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from rushlight.compiler.graph import DType, Graph, Node, build
from rushlight.compiler.graph.build import apply, cast
from rushlight.compiler.lowering.axes import broadcast_to, positions
from rushlight.compiler.lowering.promotion import Operand, as_tensor, result_type
from rushlight.compiler.lowering.registry import rule
from rushlight.compiler.lowering.rules.special import modified_bessel
from rushlight.compiler.symbolic import Kind, Scalar, Size, expr


@rule(
    "alias clone contiguous detach detach_copy alias_copy lift lift_fresh lift_fresh_copy positive "
    "resolve_conj resolve_neg conj _conj conj_physical _conj_physical real _lazy_clone "
    "prims::clone prims::view_of prims::device_put"
)
def same(x: Node) -> Node:
    return x


@rule("to.dtype to.device to.dtype_layout _to_copy prims::convert_element_type")
def convert(x: Node, dtype: DType | None, copy: bool = False) -> Node:
    return cast(x, dtype or x.dtype)


@rule("to.other type_as")
def convert_like(x: Node, other: Node, copy: bool = False) -> Node:
    return cast(x, other.dtype)


@rule("copy fill.Tensor fill.Scalar prims::fill")
def overwrite(x: Node, source: Operand) -> Node:
    if not isinstance(source, Node):
        return build.full(x.graph, x.shape, source, x.dtype)
    return broadcast_to(cast(source, x.dtype), x.shape)


@rule("full", takes_graph=True)
def full(graph: Graph, shape: Sequence[Size], value: Scalar, dtype: DType | None) -> Node:
    return build.full(graph, shape, value, dtype or result_type(value))


@rule("new_full")
def new_full(x: Node, shape: Sequence[Size], value: Scalar, dtype: DType | None) -> Node:
    return build.full(x.graph, shape, value, dtype or x.dtype)


@rule("full_like")
def full_like(x: Node, value: Scalar, dtype: DType | None = None) -> Node:
    return new_full(x, x.shape, value, dtype)


@rule("scalar_tensor prims::scalar_tensor", takes_graph=True)
def scalar_tensor(graph: Graph, value: Scalar, dtype: DType | None) -> Node:
    return build.full(graph, (), value, dtype or DType.FLOAT32)


def _filled(value: float, graph: Graph, shape: Sequence[Size], *rest: Any) -> Node:
    return full(graph, shape, value, rest[-1])


def _new_filled(value: float, x: Node, shape: Sequence[Size], *rest: Any) -> Node:
    return new_full(x, shape, value, rest[-1])


def _filled_like(value: float, x: Node, dtype: DType | None = None) -> Node:
    return full_like(x, value, dtype)


# Uninitialised tensors are zeros, so that no call sees what an earlier one left. Strides, which
# some of these take before the type, say nothing about values.
rule("zeros empty.memory_format empty_strided empty_permuted", takes_graph=True)(
    partial(_filled, 0.0)
)
rule("ones", takes_graph=True)(partial(_filled, 1.0))
rule("new_zeros new_empty new_empty_strided")(partial(_new_filled, 0.0))
rule("new_ones")(partial(_new_filled, 1.0))
rule("zeros_like empty_like zero")(partial(_filled_like, 0.0))
rule("ones_like")(partial(_filled_like, 1.0))


@rule("arange.start_step", takes_graph=True)
def arange(graph: Graph, start: Any, end: Any, step: Any, dtype: DType | None) -> Node:
    dtype = dtype or result_type(start, end, step)
    facts = graph.facts
    rising = facts.decide(expr.less(0, step))
    facts.require(expr.at_most(start, end) if rising else expr.at_most(end, start))
    count: Size
    if all(expr.kind_of(value) is not Kind.FLOAT for value in (start, end, step)):
        count = expr.ceil_divide(*((end - start, step) if rising else (start - end, -step)))
        counted = DType.INT64
    else:
        span = expr.add(end, expr.multiply(start, -1))
        count = expr.to_integer(expr.call("ceil", expr.divide(span, step)))
        counted = DType.FLOAT64 if dtype.is_float else DType.INT64
    if counted is DType.INT64:
        start, step = expr.to_integer(start), expr.to_integer(step)
    values = cast(build.iota(graph, count), counted)
    values = values if step == 1 else values * step
    return cast(values if start == 0 else values + start, dtype)


@rule("arange.start", takes_graph=True)
def arange_between(graph: Graph, start: Scalar, end: Scalar, dtype: DType | None) -> Node:
    return arange(graph, start, end, 1, dtype)


@rule("arange", takes_graph=True)
def arange_from_zero(graph: Graph, end: Scalar, dtype: DType | None) -> Node:
    return arange(graph, 0, end, 1, dtype)


@rule("prims::iota", takes_graph=True)
def iota(graph: Graph, count: Size, start: Size, step: Size, dtype: DType) -> Node:
    return cast(build.iota(graph, count) * step + start, dtype)


def _spaced(graph: Graph, start: Operand, end: Operand, steps: Size, dtype: DType) -> Node:
    """Counts from whichever end is nearer, as PyTorch does, so that both ends are exact."""
    first, last = (as_tensor(graph, bound, dtype) for bound in (start, end))
    index = build.iota(graph, steps)
    step = (last - first) / expr.maximum(steps - 1, 1)
    rising = first + step * cast(index, dtype)
    falling = last - step * cast(steps - 1 - index, dtype)
    return build.where(index < expr.maximum(steps // 2, 1), rising, falling)


_BOUNDS = ("", ".Tensor_Tensor", ".Tensor_Scalar", ".Scalar_Tensor")


@rule(" ".join(f"linspace{overload}" for overload in _BOUNDS), takes_graph=True)
def linspace(graph: Graph, start: Operand, end: Operand, steps: Size, dtype: DType | None) -> Node:
    dtype = dtype or DType.FLOAT32
    first, last = (as_tensor(graph, bound, dtype) for bound in (start, end))
    computed = dtype.computed if dtype.is_float else DType.FLOAT64
    return cast(_spaced(graph, first, last, steps, computed), dtype)


@rule(" ".join(f"logspace{overload}" for overload in _BOUNDS), takes_graph=True)
def logspace(
    graph: Graph, start: Operand, end: Operand, steps: Size, base: float, dtype: DType | None
) -> Node:
    dtype = dtype or DType.FLOAT32
    first, last = (as_tensor(graph, bound, dtype) for bound in (start, end))
    return cast(apply("pow", base, _spaced(graph, first, last, steps, DType.FLOAT64)), dtype)


@rule("eye.m", takes_graph=True)
def eye(graph: Graph, rows: Size, columns: Size, dtype: DType | None) -> Node:
    diagonal = apply("equal", build.iota(graph, rows, 0, 2), build.iota(graph, columns, 1, 2))
    return cast(diagonal, dtype or DType.FLOAT32)


@rule("eye", takes_graph=True)
def square_eye(graph: Graph, size: Size, dtype: DType | None) -> Node:
    return eye(graph, size, size, dtype)


@rule("tril")
def lower_triangle(x: Node, diagonal: Size) -> Node:
    return build.where(positions(x, -1) <= positions(x, -2) + diagonal, x, 0)


@rule("triu")
def upper_triangle(x: Node, diagonal: Size) -> Node:
    return build.where(positions(x, -1) >= positions(x, -2) + diagonal, x, 0)


def _window(shape: Callable[[Node], Node], graph: Graph, size: Size, *rest: Any) -> Node:
    """`shape` takes the phase, from 0 to 1. `rest` is `periodic`, if given, and the type."""
    *given, dtype = rest
    span = expr.maximum(size if all(given) else size - 1, 1)
    values = shape(cast(build.iota(graph, size), DType.FLOAT64) / span)
    single = build.full(graph, (), expr.equal(size, 1), DType.BOOL)
    return cast(build.where(single, 1, values), dtype or DType.FLOAT32)


def _cosines(mean: float, first: float, second: float, phase: Node) -> Node:
    values = mean - first * apply("cos", phase * math.tau)
    return values + second * apply("cos", phase * (2 * math.tau)) if second else values


_WINDOWS: dict[str, Callable[[Node], Node]] = {
    "hann": partial(_cosines, 0.5, 0.5, 0),
    "hamming": partial(_cosines, 0.54, 0.46, 0),
    "blackman": partial(_cosines, 0.42, 0.5, 0.08),
    "bartlett": lambda phase: 1 - apply("abs", phase * 2 - 1),
}
for _name, _shape in _WINDOWS.items():
    rule(f"{_name}_window {_name}_window.periodic", takes_graph=True)(partial(_window, _shape))


@rule("hamming_window.periodic_alpha_beta", takes_graph=True)
def hamming(
    graph: Graph, size: Size, periodic: bool, mean: float, swing: float, dtype: DType | None
) -> Node:
    return _window(partial(_cosines, mean, swing, 0), graph, size, periodic, dtype)


@rule("kaiser_window.beta", takes_graph=True)
def kaiser(graph: Graph, size: Size, periodic: bool, beta: Scalar, dtype: DType | None) -> Node:
    def shape(phase: Node) -> Node:
        peak = build.full(graph, (), beta, phase.dtype)
        height = peak * 2 * apply("sqrt", phase * (1 - phase))
        return modified_bessel(0, False, height) / modified_bessel(0, False, peak)

    return _window(shape, graph, size, periodic, dtype)


@rule("kaiser_window kaiser_window.periodic", takes_graph=True)
def default_kaiser(graph: Graph, size: Size, *rest: Any) -> Node:
    """`rest` is as for `_window`."""
    return kaiser(graph, size, all(rest[:-1]), 12.0, rest[-1])
