"""Softmax and its logarithm."""

from rushlight.compiler.frontend.aten.dimensions import with_axis
from rushlight.compiler.frontend.aten.promotion import widen
from rushlight.compiler.frontend.aten.registry import rule
from rushlight.compiler.graph import build
from rushlight.compiler.graph import operators as ops
from rushlight.compiler.graph.build import apply, cast
from rushlight.compiler.graph.graph import Node
from rushlight.compiler.graph.types import DType


@rule("softmax.int special_softmax")
def softmax(x: Node, dim: int, dtype: DType | None = None) -> Node:
    rows = with_axis(cast(x, dtype or x.dtype))
    result = x.graph.add(ops.Softmax(dim % rows.rank), widen(rows))
    return build.reshape(cast(result, rows.dtype), x.shape)


@rule("log_softmax.int special_log_softmax")
def log_softmax(x: Node, dim: int, dtype: DType | None = None) -> Node:
    dtype = dtype or x.dtype
    rows = widen(with_axis(cast(x, dtype)))
    shifted = rows - build.reduce("maximum", rows, [dim])
    result = shifted - apply("log", build.reduce("add", apply("exp", shifted), [dim]))
    return build.reshape(cast(result, dtype), x.shape)


@rule("_softmax")
def core_softmax(x: Node, dim: int, half_to_float: bool) -> Node:
    return softmax(x, dim, x.dtype.computed if half_to_float else None)


@rule("_log_softmax")
def core_log_softmax(x: Node, dim: int, half_to_float: bool) -> Node:
    return log_softmax(x, dim, x.dtype.computed if half_to_float else None)
