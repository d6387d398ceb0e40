"""Builds a Fourier transform along the last axis, with the table that its kernel reads.

The table is ordinary nodes. For a fixed length it is computed once, as a weight is.
"""

import math

from rushlight.compiler.graph import DType, Graph, Node, build, ops
from rushlight.compiler.graph.build import apply, cast
from rushlight.compiler.graph.ops.fourier import LARGER_PRIMES, SMALL_PRIMES, TABLE_MARGIN
from rushlight.compiler.symbolic import Condition, Scalar, Size, expr

# A dynamic length is transformed directly if it divides this, which fits an int64.
_SMOOTH = math.prod(p**n for p, n in zip(SMALL_PRIMES, (26, 8, 6, 3), strict=True))
_FINE_STEPS = 64


def transform(signal: str, length: Size, scale: Scalar, *parts: Node) -> Node:
    """As `ops.Fourier` says."""
    graph, dtype = parts[0].graph, parts[0].dtype
    facts = graph.facts
    length = facts.simplify(length)
    halved = signal != "complex" and facts.simplify(expr.equal(length % 2, 0))
    count = facts.simplify(expr.maximum(expr.select(halved, length // 2, length), 1))
    with facts.trusting():
        is_direct = facts.simplify(_is_smooth(count))
        padded = facts.simplify(expr.select(is_direct, count, _smooth_size(2 * count - 1)))
        columns = [_first_roots(graph, padded, padded, dtype)]
        if halved is not False:
            columns.append(_first_roots(graph, expr.select(halved, count + 1, 0), length, dtype))
        if is_direct is not True:
            columns += _filter(columns[0], count, expr.select(is_direct, 0, 1))
        op = ops.Fourier(signal, length, scale, halved, padded)
        return graph.add(op, _table(columns), *parts)


def _is_smooth(count: Size) -> Condition:
    if not isinstance(count, int):
        return expr.equal(_SMOOTH % expr.maximum(count, 1), 0)
    return pow(math.prod((*SMALL_PRIMES, *LARGER_PRIMES)), count.bit_length(), count) == 0


def _smooth_size(least: Size) -> Size:
    """A power of two times at most 8, which is less than a quarter more than is needed."""
    least = expr.maximum(least, 1)
    octave = expr.call("floor", expr.call("log2", expr.to_float(least)))
    unit = expr.maximum(expr.to_integer(expr.call("pow", 2.0, octave)) // 4, 1)
    return expr.maximum(expr.ceil_divide(least, unit) * unit, 1)  # type: ignore[no-any-return]


def _counting(graph: Graph, size: Size) -> Node:
    return build.iota(graph, size, 1, 2)


def _table(columns: list[Node]) -> Node:
    return build.pad(build.concat(columns, 1), [(0, 0), (0, TABLE_MARGIN)])


def _first_roots(graph: Graph, count: Size, order: Size, dtype: DType) -> Node:
    """At run time, they are the products of a few coarse steps with a few fine ones."""
    if isinstance(count, int) and isinstance(order, int):
        return _roots(_counting(graph, count), order, dtype)
    steps = expr.ceil_divide(count, _FINE_STEPS)
    coarse = build.unsqueeze(
        _roots(_counting(graph, steps) * _FINE_STEPS, order, DType.FLOAT64, 3), -1
    )
    fine = _roots(_counting(graph, _FINE_STEPS), order, DType.FLOAT64)
    (plain, turned), (real, imaginary) = (
        [build.take_range(x, 0, at, rows) for at in (0, 1)] for x, rows in ((coarse, 2), (fine, 1))
    )
    products = cast(plain * real - turned * imaginary, dtype)
    return build.take_range(build.reshape(products, (2, steps * _FINE_STEPS)), 1, 0, count)


def _roots(powers: Node, order: Size, dtype: DType, rows: int = 2) -> Node:
    """The two parts of `exp(-2 pi i * powers / order)`. Each row is a quarter turn after the last.

    Each is a sine of at most a quarter turn. The steps to that angle are exact, in whole quarters
    of the angle between two roots.
    """
    part = build.iota(powers.graph, rows, 0, 2)
    quarters = cast(powers * 4 + part * order, DType.FLOAT64)
    turns = apply("round", quarters / (4 * order))
    angle = (order - apply("abs", quarters - turns * (4 * order))) / order * (math.pi / 2)
    # At run time, float32 has a sine in vectors.
    return cast(apply("sin", angle if angle.is_fixed else cast(angle, dtype)), dtype)


def _filter(roots: Node, count: Size, rows: Size) -> list[Node]:
    """Bluestein's chirp around position 0, and its transform. Both are empty if `rows` is 0."""
    graph, padded = roots.graph, roots.shape[1]
    position = _counting(graph, rows * padded)
    distance = apply("minimum", position, padded - position)
    powers = -apply("remainder", distance * distance, 2 * count)
    chirp = build.where(distance < count, _roots(powers, 2 * count, roots.dtype), 0)
    parts = (build.reshape(build.take_range(chirp, 0, at, 1), (rows, padded)) for at in (0, 1))
    op = ops.Fourier("complex", padded, expr.divide(1.0, padded), False, padded)
    return [chirp, build.reshape(graph.add(op, _table([roots]), *parts), chirp.shape)]
