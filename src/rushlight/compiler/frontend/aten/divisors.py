"""The greatest common divisor, by Euclid's loop."""

from rushlight.compiler.frontend.aten.dimensions import broadcast
from rushlight.compiler.frontend.aten.pointwise import absolute
from rushlight.compiler.frontend.aten.promotion import converted, result_type
from rushlight.compiler.frontend.aten.registry import rule
from rushlight.compiler.graph import build, control_flow
from rushlight.compiler.graph.build import apply, cast, where
from rushlight.compiler.graph.control_flow import Scope
from rushlight.compiler.graph.graph import Node
from rushlight.compiler.graph.types import DType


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
