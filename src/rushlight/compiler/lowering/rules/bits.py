"""Functions of the representation of floats, and the greatest common divisor."""

import math

from rushlight.compiler.graph import DType, Node, build, control_flow, ops
from rushlight.compiler.graph.build import apply, cast, where
from rushlight.compiler.graph.control_flow import Scope
from rushlight.compiler.lowering.axes import broadcast
from rushlight.compiler.lowering.promotion import converted, float_type, result_type
from rushlight.compiler.lowering.registry import rule
from rushlight.compiler.lowering.rules.pointwise import absolute, is_finite, is_nan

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


@rule("gcd prims::gcd")
def greatest_common_divisor(a: Node, b: Node) -> Node:
    def unfinished(rest: Node) -> Node:
        return build.reduce("maximum", cast(rest, DType.BOOL), range(rest.rank))

    def euclid(_: Scope, pair: list[Node]) -> tuple[Node, list[Node]]:
        larger, smaller = pair
        going = cast(smaller, DType.BOOL)
        rest = apply("fmod", larger, where(going, smaller, 1))
        return unfinished(rest), [where(going, smaller, larger), rest]

    pair = [absolute(x) for x in broadcast(*converted(result_type(a, b), a, b))]
    return control_flow.while_loop(unfinished(pair[1]), pair, euclid)[0]
