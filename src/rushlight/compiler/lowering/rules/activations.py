"""Activation functions."""

import math
from functools import partial

from rushlight.compiler.graph import DType, Node, build
from rushlight.compiler.graph.build import apply, where
from rushlight.compiler.lowering.axes import along
from rushlight.compiler.lowering.promotion import Operand, compute, converted, result_type
from rushlight.compiler.lowering.registry import rule
from rushlight.compiler.lowering.rules.pointwise import clamp, in_floats
from rushlight.compiler.symbolic import Scalar, expr


@rule("relu")
def relu(x: Node) -> Node:
    return apply("maximum", x, 0)


@rule("hardtanh relu6")
def hardtanh(x: Node, low: Scalar = 0, high: Scalar = 6) -> Node:
    if not x.dtype.is_float:
        low, high = expr.to_integer(low), expr.to_integer(high)
    return clamp(x, low, high)


def _tanh_gelu(x: Node) -> Node:
    # (1 + tanh(y)) / 2 is sigmoid(2y), which is cheaper.
    scale = 2 * math.sqrt(2 / math.pi)
    return x * apply("sigmoid", x * (x * x * (0.044715 * scale) + scale))


@rule("gelu")
def gelu(x: Node, approximate: str) -> Node:
    return in_floats(_tanh_gelu if approximate == "tanh" else partial(apply, "gelu"), x)


rule("silu")(partial(in_floats, lambda x: x * apply("sigmoid", x)))
rule("hardsigmoid")(partial(in_floats, lambda x: hardtanh(x + 3) * (1 / 6)))
rule("hardswish")(partial(in_floats, lambda x: x * hardtanh(x + 3) * (1 / 6)))


@rule("mish")
def mish(x: Node) -> Node:
    def formula(x: Node) -> Node:
        # tanh(log(1 + e)) is n / (n + 2) for n = e * (e + 2), and rounds to 1 long before e^20.
        power = apply("exp", apply("minimum", x, 20))
        n = power * (power + 2)
        return x * (n / (n + 2))

    return in_floats(formula, x)


@rule("leaky_relu")
def leaky_relu(x: Node, slope: Scalar) -> Node:
    return in_floats(lambda x: where(x > 0, x, x * slope), x)


@rule("prelu")
def prelu(x: Node, weight: Node) -> Node:
    slope = along(weight, 1, x.rank) if x.rank > 1 else build.reshape(weight, ())
    return compute(lambda x, slope: where(x > 0, x, x * slope), x.dtype, x, slope)


def _exp_minus_one(x: Node) -> Node:
    """For negative `x`. In float32 it avoids a call of libm for each element."""
    if x.dtype is DType.FLOAT64:
        return apply("expm1", x)
    half = apply("tanh", x * 0.5)
    return (half + half) / (1 - half)


@rule("elu")
def elu(x: Node, alpha: float, scale: float, input_scale: float) -> Node:
    def formula(x: Node) -> Node:
        inner = x if input_scale == 1 else x * input_scale
        curve = _exp_minus_one(inner) if input_scale > 0 else apply("expm1", inner)
        return where(x > 0, x if scale == 1 else x * scale, curve * (alpha * scale))

    return in_floats(formula, x)


def _log_one_plus(x: Node) -> Node:
    """For `x` between 0 and 1. The quotient makes up for the rounding of `1 + x`."""
    total = x + 1
    return where(apply("equal", total, 1), x, apply("log", total) * (x / (total - 1)))


def _softplus(x: Node) -> Node:
    return relu(x) + _log_one_plus(apply("exp", -apply("abs", x)))


@rule("softplus")
def softplus(x: Node, beta: Scalar, threshold: Scalar) -> Node:
    if beta == 1:
        return in_floats(lambda x: where(x > threshold, x, _softplus(x)), x)
    return in_floats(lambda x: where(x * beta > threshold, x, _softplus(x * beta) / beta), x)


rule("log_sigmoid")(partial(in_floats, lambda x: -_softplus(-x)))


@rule("glu")
def glu(x: Node, dim: int) -> Node:
    half = x.shape[dim] // 2
    x.graph.facts.unify(x.shape[dim] % 2, 0)
    value, gate = (build.take_range(x, dim, start, half) for start in (0, half))
    return in_floats(lambda value, gate: value * apply("sigmoid", gate), value, gate)


@rule("softshrink")
def soft_shrink(x: Node, width: Scalar) -> Node:
    """Unlike its decomposition, PyTorch's kernel does not round the width to half precision."""
    x.graph.facts.require(expr.at_most(0, width))
    low = expr.multiply(width, -1)
    return in_floats(lambda a: where(a > width, a - width, where(a < low, a + width, a * 0)), x)


def _times_logarithm(function: str, x: Operand, y: Operand) -> Node:
    """In half precision, PyTorch rounds the logarithm before it multiplies."""
    dtype = result_type(x, y)
    if dtype.computed is dtype:
        return NotImplemented  # type: ignore[no-any-return]
    a, b = (build.cast(z, dtype.computed) for z in converted(dtype, x, y))
    logarithm = build.cast(build.cast(apply(function, b), dtype), dtype.computed)
    is_zero = apply("equal", a, 0) & apply("equal", b, b)
    return build.cast(where(is_zero, 0, a * logarithm), dtype)


rule("xlogy.Tensor xlogy.Scalar_Self xlogy.Scalar_Other")(partial(_times_logarithm, "log"))
rule("special_xlog1py special_xlog1py.self_scalar special_xlog1py.other_scalar")(
    partial(_times_logarithm, "log1p")
)
