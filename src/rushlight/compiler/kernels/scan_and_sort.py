"""The schedules that go through a row in order: scans and sorting."""

from rushlight.compiler.graph import DType, ops
from rushlight.compiler.graph.ops.reductions import identity
from rushlight.compiler.kernels.elementwise.index_functions import Body, Tiling
from rushlight.compiler.kernels.elementwise.pointwise import REDUCING_PIECE, grain, sweep
from rushlight.compiler.kernels.loop_ir import Index, Value, arithmetic
from rushlight.compiler.kernels.loop_ir.ir import Operand
from rushlight.compiler.kernels.loop_ir.nest import unravel
from rushlight.compiler.symbolic import expr

SORT_WORK = 512  # for one element


def scan(body: Body) -> Tiling:
    op, (x,) = body.root.op, body.root.operands
    assert isinstance(op, ops.Scan)
    axis = op.axis
    wide = DType.FLOAT64 if x.dtype.is_float else x.dtype

    def visit(body: Body, others: Index) -> None:
        total = body.local(identity(op.function, x.dtype), wide, body.lanes_of(*others))
        with body.loop(x.shape[axis]) as step:
            index = (*others[:axis], step, *others[axis:])
            total.set(arithmetic.compute(op.function, total.get(), body.element(x, index).to(wide)))
            body.put(body.result, index, total.get().to(x.dtype.computed))

    others = x.shape[:axis] + x.shape[axis + 1 :]
    tiles, _ = sweep(body, others, int(axis < x.rank - 1), REDUCING_PIECE, visit)
    return Tiling(tiles, grain(x.shape[axis] * 64))


def _sort_key(value: Value) -> Value:
    """An int64 that rises as the value does, with NaN above all and the two zeros equal."""
    if not value.dtype.is_float:
        return value.to(DType.INT64)
    bits = abs(value).to(DType.FLOAT64).bits_as(DType.INT64)
    return value.differs(value).select(2**63 - 1, (value < 0).select(-bits, bits))


def arg_sort(body: Body) -> Tiling:
    """Keeps the `count` least of a row in a heap, and then takes the heap apart from the top.

    The position breaks ties, which makes the sort stable. The heap's positions lie in the result.
    """
    op, (x,) = body.root.op, body.root.operands
    assert isinstance(op, ops.ArgSort)
    *outer, length = x.shape
    keys, count = body.scratch(DType.INT64, op.count), body.value(op.count)
    tiles = expr.product(outer) * expr.minimum(op.count, 1)
    with body.tiles(tiles) as tile:
        row = unravel(tile, outer)

        def key_at(position: Value) -> Value:
            key = _sort_key(body.element(x, (*row, body.bind(position, length))))
            return ~key if op.descending else key

        def read(slot: Operand) -> tuple[Value, Value]:
            at = body.bind(body.coerce(slot), op.count)
            return body.get(keys, at), body.get(body.result, *row, at)

        def write(slot: Value, entry: tuple[Value, Value]) -> None:
            at = body.bind(slot, op.count)
            body.put(keys, (at,), entry[0])
            body.put(body.result, (*row, at), entry[1])

        def after(a: tuple[Value, Value], b: tuple[Value, Value]) -> Value:
            return (a[0] > b[0]) | (a[0].equals(b[0]) & (a[1] > b[1]))

        def sift_down(entry: tuple[Value, Value], start: Operand, size: Value) -> None:
            hole = body.local(start)
            with body.repeat() as again:
                left = hole.get() * 2 + 1
                again.set(False)
                with body.when(left < size):
                    right = (left + 1).at_most(size - 1)
                    child = after(read(right), read(left)).select(right, left)
                    larger = read(child)
                    with body.when(after(larger, entry)):
                        write(hole.get(), larger)
                        hole.set(child)
                        again.set(True)
            write(hole.get(), entry)

        with body.count(0, count) as step:
            slot = count - 1 - step
            sift_down((key_at(slot), slot), slot, count)
        with body.count(count, body.value(length)) as position:
            entry = key_at(position), position
            with body.when(after(read(0), entry)):
                sift_down(entry, 0, count)
        with body.count(1, count) as step:
            last = read(count - step)
            write(count - step, read(0))
            sift_down(last, 0, count - step)
    return Tiling(tiles, grain(length * SORT_WORK))
