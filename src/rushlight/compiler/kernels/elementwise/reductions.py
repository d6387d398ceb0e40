"""One element of a reduction, as a loop inside whatever kernel reads it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from rushlight.compiler.graph import DType, Node, ops
from rushlight.compiler.graph.ops.reductions import POSITIONS, identity
from rushlight.compiler.kernels.loop_ir import Index, Value, arithmetic
from rushlight.compiler.symbolic import Size, expr

if TYPE_CHECKING:
    from rushlight.compiler.kernels.elementwise.index_functions import Body

MAX_UNROLLED = 9
# A float32 sum is kept in float64 unless each lane is known to add at most this many terms.
MAX_FLOAT32_TERMS = 256


def runs_along_rows(node: Node) -> bool:
    """Whether the elements to combine are consecutive, and enough of them to fill vectors."""
    if not isinstance(node.op, ops.Reduce):
        return False
    (x,) = node.operands
    last = max((axis for axis, size in enumerate(x.shape) if size != 1), default=None)
    if last not in node.op.axes:
        return False
    return not isinstance(size := x.shape[last], int) or size > 7


def reduce(body: Body, node: Node, index: Index) -> Value:
    assert isinstance(node.op, ops.Reduce)
    (x,), function, axes = node.operands, node.op.function, node.op.axes
    extents = [x.shape[axis] for axis in axes]

    def term(inner: Index, of: Node = x) -> Value:
        reduced = dict(zip(axes, inner, strict=True))
        return body.broadcast_element(of, [reduced.get(axis, i) for axis, i in enumerate(index)])

    lanes = body.lanes_of(*index)
    if function in POSITIONS:
        return _position(body, function, extents[0], lanes, x.dtype, term)
    count = body.facts.simplify(expr.product(extents))
    across = lanes == 1 and runs_along_rows(node)
    if across:
        lanes = summing_lanes(body, x.dtype.computed, extents[-1])
    dtype = x.dtype.computed
    short = body.facts.bounds(count).high <= MAX_FLOAT32_TERMS * (16 if across else 1)
    wide = DType.FLOAT64 if function == "add" and dtype.is_float and not short else dtype
    combine = partial(arithmetic.compute, function)
    total = body.local(identity(function, x.dtype), wide, lanes)

    def positions() -> Iterator[Index]:
        if across:
            with body.loops(extents[:-1]) as outer:
                yield from ((*outer, last) for last in body.vectors(extents[-1], lanes))
        elif isinstance(count, int) and count <= MAX_UNROLLED:
            yield from (
                itertools.product(*(range(size) for size in extents if isinstance(size, int)))
                if count
                else ()
            )
        else:
            with body.loops(extents) as inner:
                yield inner

    for inner in positions():
        before = total.get()
        if (function, x.op.name, x.dtype) == ("add", "multiply", wide):
            a, b = (term(inner, factor) for factor in x.operands)
            after = a.multiply_add(b, before)
        else:
            after = combine(before, term(inner).to(wide))
        total.set(body.mask.select(after, before) if across and body.mask is not None else after)
    return arithmetic.cast(body.across(combine, total.get()) if across else total.get(), node.dtype)


def summing_lanes(body: Body, dtype: DType, extent: Size) -> int:
    """Several vectors at a time where they fit the row, so that sums need not wait in line."""
    lanes = body.unit.lanes(dtype)
    factor = next((n for n in (4, 2) if isinstance(extent, int) and extent % (lanes * n) == 0), 1)
    return lanes * factor


def _position(
    body: Body,
    function: str,
    extent: Size,
    lanes: int,
    dtype: DType,
    term: Callable[[Index], Value],
) -> Value:
    best = body.local(
        dtype.lowest if function == "argmax" else dtype.highest, dtype.computed, lanes
    )
    found = body.local(0, DType.INT64, lanes)
    with body.loop(extent) as i:
        value, before = term((i,)), best.get()
        better = value > before if function == "argmax" else value < before
        if dtype.is_float:
            better |= value.differs(value) & before.equals(before)
        best.set(better.select(value, before))
        found.set(better.select(body.value(i), found.get()))
    return found.get()
