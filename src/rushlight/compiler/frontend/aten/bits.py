"""Functions of the representation of floats."""

import math

from rushlight.compiler.frontend.aten.pointwise import absolute, is_finite, is_nan
from rushlight.compiler.frontend.aten.promotion import converted, float_type
from rushlight.compiler.frontend.aten.registry import rule
from rushlight.compiler.graph import operators as ops
from rushlight.compiler.graph.build import apply, cast, where
from rushlight.compiler.graph.graph import Node
from rushlight.compiler.graph.types import DType

_INTEGERS = {2: DType.INT16, 4: DType.INT32, 8: DType.INT64}


def _bits(x: Node) -> Node:
    return x.graph.add(ops.Bitcast(_INTEGERS[x.dtype.itemsize]), x)


@rule("nextafter prims::nextafter")
def next_after(start: Node, goal: Node) -> Node:
    x, goal = converted(float_type(start, goal), start, goal)
    at_zero = apply("equal", x, 0)
    x = where(at_zero, apply("copysign", x, goal), x)
    outwards = at_zero | apply("equal", x < goal, x > 0)
    moved = x.graph.add(ops.Bitcast(x.dtype), where(outwards, _bits(x) + 1, _bits(x) - 1))
    return where(is_nan(x) | is_nan(goal), math.nan, where(apply("equal", x, goal), goal, moved))


@rule("frexp.Tensor prims::frexp")
def mantissa_and_exponent(x: Node) -> tuple[Node, Node]:
    wide = cast(x, DType.FLOAT64)
    tiny = absolute(wide) < 2.0**-1022
    bits = _bits(where(tiny, wide * 2.0**64, wide))
    exponent = (apply("shift_right", bits, 52) & 0x7FF) - 1022
    mantissa = x.graph.add(ops.Bitcast(DType.FLOAT64), bits & ~(0x7FF << 52) | 1022 << 52)
    regular = is_finite(wide) & cast(wide, DType.BOOL)
    exponent = where(regular, where(tiny, exponent - 64, exponent), 0)
    return where(regular, cast(mantissa, x.dtype), x), cast(exponent, DType.INT32)
