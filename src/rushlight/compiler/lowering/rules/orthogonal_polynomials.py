"""Orthogonal polynomials by their recurrences, in a loop, since the degrees may be a tensor."""

from collections.abc import Callable
from functools import partial

from rushlight.compiler.graph import Node, build
from rushlight.compiler.graph.build import apply, cast, where
from rushlight.compiler.graph.control_flow import Scope, while_loop
from rushlight.compiler.lowering.promotion import Operand, converted, float_type, widen
from rushlight.compiler.lowering.registry import rule
from rushlight.compiler.lowering.rules.pointwise import is_nan

# The polynomial of degree k + 1, from x, k and those of degrees k - 1 and k.
Recurrence = Callable[[Node, Node, Node, Node], Node]


def _chebyshev(x: Node, k: Node, before: Node, now: Node) -> Node:
    return (x + x) * now - before


def _hermite(x: Node, k: Node, before: Node, now: Node) -> Node:
    return (x + x) * now - (k + k) * before


def _laguerre(x: Node, k: Node, before: Node, now: Node) -> Node:
    return ((k + k + (1 - x)) * now - k * before) / (k + 1)


def _legendre(x: Node, k: Node, before: Node, now: Node) -> Node:
    return ((k + k + 1) * x * now - k * before) / (k + 1)


def _evaluate(
    linear: Callable[[Node], Node], step: Recurrence, shifted: bool, given: Operand, n: Operand
) -> Node:
    """`linear` is the polynomial of degree 1. A `shifted` one is orthogonal on [0, 1]."""
    dtype = float_type(given, n)
    x, degree = build.broadcast(*map(widen, converted(dtype, given, n)))
    x, degree = x + x - 1 if shifted else x, apply("trunc", degree)

    def unfinished(k: Node, wanted: Node, now: Node) -> Node:
        return build.reduce("maximum", (k < wanted) & ~is_nan(now), range(now.rank))

    def advance(scope: Scope, carried: list[Node]) -> tuple[Node, list[Node]]:
        (k, before, now), wanted = carried, scope.capture(degree)
        after = where(k < wanted, step(scope.capture(x), cast(k, x.dtype), before, now), now)
        return unfinished(k + 1, wanted, after), [k + 1, now, after]

    k, ones = (build.full(x.graph, shape, 1, x.dtype) for shape in ((), x.shape))
    *_, value = while_loop(unfinished(k, degree, linear(x)), [k, ones, linear(x)], advance)
    return cast(where(degree >= 1, value, cast(degree >= 0, x.dtype)), dtype)


def _register(name: str, linear: Callable[[Node], Node], step: Recurrence) -> None:
    names = (f"special_{name}{overload}" for overload in ("", ".x_scalar", ".n_scalar"))
    rule(" ".join(names))(partial(_evaluate, linear, step, name.startswith("shifted")))


for _family in ("chebyshev_polynomial", "shifted_chebyshev_polynomial"):
    _register(f"{_family}_t", lambda x: x, _chebyshev)
    _register(f"{_family}_u", lambda x: x + x, _chebyshev)
    _register(f"{_family}_v", lambda x: x + x - 1, _chebyshev)
    _register(f"{_family}_w", lambda x: x + x + 1, _chebyshev)
_register("hermite_polynomial_h", lambda x: x + x, _hermite)
_register("laguerre_polynomial_l", lambda x: 1 - x, _laguerre)
_register("legendre_polynomial_p", lambda x: x, _legendre)
