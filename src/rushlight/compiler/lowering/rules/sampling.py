"""Random numbers that a formula gives. Each operator makes exactly one draw.

The check relies on that: it gives PyTorch the model's draws in the order that it asks for them.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from rushlight.compiler.graph import DType, Graph, Node, build, ops
from rushlight.compiler.graph.build import apply, cast, where
from rushlight.compiler.graph.control_flow import check
from rushlight.compiler.lowering.axes import broadcast_to, require_at_most
from rushlight.compiler.lowering.draw import DIGITS, Draw
from rushlight.compiler.lowering.promotion import Operand, as_tensor, converted, result_type, widen
from rushlight.compiler.lowering.registry import UnsupportedError, rule
from rushlight.compiler.lowering.rules.data_dependent import assert_tensor
from rushlight.compiler.lowering.rules.sorting import search
from rushlight.compiler.symbolic import Scalar, Size, expr


def refuse_generator(generator: object) -> None:
    if generator is not None:
        raise UnsupportedError(
            "a compiled model cannot follow a torch.Generator; leave out generator=, and call "
            "seed() on the loaded model"
        )


def draw_like(x: Node, generator: object) -> Draw:
    refuse_generator(generator)
    return Draw.new(x.graph, x.shape)


def assert_all(holds: Node, message: str) -> None:
    assert_tensor(build.reduce("minimum", holds, range(holds.rank)), message)


def _float_type(dtype: DType | None) -> DType:
    if dtype is not None and dtype not in DIGITS:
        raise UnsupportedError(f"it cannot draw numbers of type {dtype.value}")
    return dtype or DType.FLOAT32


def _integer_type(dtype: DType | int | None) -> DType:
    """The schemas give their default, int64, by its number."""
    return dtype if isinstance(dtype, DType) else DType.INT64


def _sized(
    sample: Callable[[Draw, DType], Node], graph: Graph, shape: Sequence[Size], *rest: Any
) -> Node:
    """The last argument is the type, and before it some overloads have a generator."""
    refuse_generator(rest[0] if len(rest) > 1 else None)
    dtype = _float_type(rest[-1])
    return cast(sample(Draw.new(graph, shape), dtype), dtype)


def _like(sample: Callable[[Draw, DType], Node], x: Node, *rest: Any) -> Node:
    return _sized(sample, x.graph, x.shape, *rest[:-1], rest[-1] or x.dtype)


for _name, _sample in (("rand", Draw.uniform), ("randn", Draw.normal)):
    rule(f"{_name} {_name}.generator", takes_graph=True)(partial(_sized, _sample))
    rule(f"{_name}_like {_name}_like.generator")(partial(_like, _sample))


@rule("uniform uniform_")
def uniform(x: Node, low: Scalar, high: Scalar, generator: object) -> Node:
    message = "uniform_ needs from <= to, but they are ", low, " and ", high, "."
    check(x.graph, expr.at_most(low, high), message)
    unit = draw_like(x, generator).uniform(_float_type(x.dtype))
    first, end = (as_tensor(x.graph, bound, x.dtype) for bound in (low, high))
    values = cast(unit * (widen(end) - widen(first)) + widen(first), x.dtype)
    return where(values < end, values, first)  # rounding may have reached the end


@rule("normal.Tensor_Tensor normal.Tensor_float normal.float_Tensor")
def normal(mean: Operand, deviation: Operand, generator: object) -> Node:
    dtype = _float_type(result_type(mean if isinstance(mean, Node) else deviation))
    centre, spread = converted(dtype.computed, mean, deviation)
    message = "normal needs a standard deviation that is at least 0."
    if isinstance(deviation, Node):
        assert_all(deviation >= 0, message)
    else:
        check(centre.graph, expr.at_most(0, deviation), [message])
    draw = draw_like(build.broadcast(centre, spread)[0], generator)
    return cast(draw.normal(dtype) * spread + centre, dtype)


@rule("normal_ normal_functional")
def normal_like(x: Node, mean: Scalar, deviation: Scalar, generator: object) -> Node:
    dtype = _float_type(x.dtype)
    centre = build.full(x.graph, x.shape, mean, dtype.computed)
    return cast(normal(centre, deviation, generator), dtype)


@rule("normal.float_float", takes_graph=True)
def normal_of_shape(
    graph: Graph,
    mean: Scalar,
    deviation: Scalar,
    shape: Sequence[Size],
    generator: object,
    dtype: DType | None,
) -> Node:
    return normal_like(build.full(graph, shape, 0, _float_type(dtype)), mean, deviation, generator)


@rule("log_normal log_normal_")
def log_normal(x: Node, mean: Scalar, deviation: Scalar, generator: object) -> Node:
    check(x.graph, expr.less(0, deviation), ["log_normal_ needs std > 0."])
    return cast(apply("exp", normal_like(widen(x), mean, deviation, generator)), x.dtype)


@rule("exponential exponential_")
def exponential(x: Node, rate: Scalar, generator: object) -> Node:
    check(x.graph, expr.less(0, rate), ["exponential_ needs lambd > 0."])
    return cast(draw_like(x, generator).exponential(_float_type(x.dtype)) / rate, x.dtype)


@rule("cauchy cauchy_")
def cauchy(x: Node, median: Scalar, scale: Scalar, generator: object) -> Node:
    check(x.graph, expr.less(0, scale), ["cauchy_ needs sigma > 0."])
    # The tangent is so steep in the tails that a float32 angle would leave few values there.
    angle = (draw_like(x, generator).inside(DType.FLOAT64) - 0.5) * math.pi
    return cast(apply("tan", angle) * scale + median, _float_type(x.dtype))


@rule("geometric geometric_")
def geometric(x: Node, probability: Scalar, generator: object) -> Node:
    is_valid = expr.both(expr.less(0, probability), expr.less(probability, 1))
    check(x.graph, is_valid, ["geometric_ needs 0 < p < 1."])
    rate = -apply("log1p", -build.full(x.graph, (), probability, DType.FLOAT64))
    return cast(apply("ceil", draw_like(x, generator).exponential(DType.FLOAT64) / rate), x.dtype)


@rule("bernoulli.p bernoulli.Tensor bernoulli_.float bernoulli_.Tensor")
def bernoulli_like(x: Node, chance: Operand, generator: object) -> Node:
    message = "bernoulli needs probabilities from 0 to 1."
    if not isinstance(chance, Node):
        check(x.graph, expr.both(expr.at_most(0, chance), expr.at_most(chance, 1)), [message])
        return cast(draw_like(x, generator).bernoulli(chance), x.dtype)
    chance = cast(chance, _float_type(chance.dtype).computed)
    assert_all((chance >= 0) & (chance <= 1), message)
    unit = draw_like(x, generator).inside(chance.dtype)
    return cast(unit < broadcast_to(chance, x.shape), x.dtype)


@rule("bernoulli")
def bernoulli(chance: Node, generator: object) -> Node:
    return bernoulli_like(chance, chance, generator)


def _whole_range(dtype: DType) -> tuple[int, int]:
    """The least and the greatest of the integers that a type holds without a gap."""
    if dtype in DIGITS:
        return -(2 ** DIGITS[dtype]), 2 ** DIGITS[dtype]
    if dtype.is_integer or dtype is DType.BOOL:
        return int(dtype.lowest), int(dtype.highest)
    raise UnsupportedError(f"it cannot draw integers of type {dtype.value}")


@rule("random.from random_.from")
def integers(x: Node, low: Size, high: Operand | None, generator: object) -> Node:
    """From `low` to below `high`, which is by default past the type's greatest."""
    graph, (least, greatest) = x.graph, _whole_range(x.dtype)
    end: Any = build.item(cast(high, DType.INT64)) if isinstance(high, Node) else high
    last = greatest if end is None else end - 1
    message = "Random integers need low < high, but they are ", low, " and ", last + 1, "."
    check(graph, expr.at_most(low, last), message)
    if x.dtype is not DType.INT64:
        fits = expr.both(expr.at_most(least, low), expr.at_most(last, greatest))
        check(
            graph,
            fits,
            [f"{x.dtype.value} does not hold every integer from ", low, " to ", last, "."],
        )
    draw = draw_like(x, generator)
    if (low, last) == (-(2**63), 2**63 - 1):
        return draw.bits()
    first = build.full(graph, (), low, DType.INT64)
    return cast(draw.below(last - first + 1) + first, x.dtype)


@rule("random.to random_.to")
def integers_below(x: Node, high: Size, generator: object) -> Node:
    return integers(x, 0, high, generator)


@rule("random random_")
def any_integers(x: Node, generator: object) -> Node:
    return integers(x, 0, None, generator)


@rule("randint.low randint.low_generator", takes_graph=True)
def randint(graph: Graph, low: Size, high: Any, shape: Sequence[Size], *rest: Any) -> Node:
    x = build.full(graph, shape, 0, _integer_type(rest[-1]))
    return integers(x, low, high, rest[0] if len(rest) > 1 else None)


@rule("randint randint.generator", takes_graph=True)
def randint_below(graph: Graph, high: Size, shape: Sequence[Size], *rest: Any) -> Node:
    return randint(graph, 0, high, shape, *rest)


@rule("randint_like.low_dtype randint_like.low_generator_dtype")
def randint_like(x: Node, low: Size, high: Operand, *rest: Any) -> Node:
    return randint(x.graph, low, high, x.shape, *rest[:-1], rest[-1] or x.dtype)


@rule("randint_like randint_like.generator randint_like.Tensor randint_like.Tensor_generator")
def randint_like_below(x: Node, high: Operand, *rest: Any) -> Node:
    return randint_like(x, 0, high, *rest)


@rule("randperm randperm.generator", takes_graph=True)
def permutation(graph: Graph, count: Size, *rest: Any) -> Node:
    refuse_generator(rest[0] if len(rest) > 1 else None)
    dtype = _integer_type(rest[-1])
    if dtype is not DType.INT64:
        require_at_most(graph.facts, count, _whole_range(dtype)[1] + 1)
    return cast(graph.add(ops.ArgSort(count, False), Draw.new(graph, [count]).bits()), dtype)


@rule("multinomial")
def multinomial(weights: Node, count: Size, replacement: bool, generator: object) -> Node:
    refuse_generator(generator)
    graph, wide = weights.graph, cast(weights, DType.FLOAT64)
    require_at_most(graph.facts, 1, count)
    require_at_most(graph.facts, 1, weights.shape[-1])
    # A NaN is both the least and the greatest of its row.
    least, greatest = (build.reduce(end, weights, [-1]) for end in ("minimum", "maximum"))
    assert_all(
        (least >= 0) & (greatest > 0) & (greatest < math.inf),
        "multinomial needs weights that are finite, not negative, and not all 0 in a row.",
    )
    wide = wide / cast(greatest, DType.FLOAT64)  # so that no sum or quotient overflows
    if not replacement:
        # Each waits for an exponential time at its own rate, and the first to arrive are taken.
        speed = wide / Draw.new(graph, weights.shape).exponential(DType.FLOAT64)
        return graph.add(ops.ArgSort(count, True), speed)
    totals = graph.add(ops.Scan("add", wide.rank - 1), wide)
    whole = build.take_range(totals, -1, totals.shape[-1] - 1, 1)
    points = Draw.new(graph, (*weights.shape[:-1], count)).uniform(DType.FLOAT64) * whole
    return search(totals, points, narrow=False, right=True)
