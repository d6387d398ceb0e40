"""Householder's reflections and Jacobi's rotations, on the rows of a matrix."""

from rushlight.compiler.graph import DType, ops
from rushlight.compiler.graph.ops.factorisations import MAX_SWEEPS, ORTHOGONAL
from rushlight.compiler.kernels.elementwise.index_functions import Body, Tiling
from rushlight.compiler.kernels.elementwise.pointwise import grain
from rushlight.compiler.kernels.linalg.rows import FLOAT, Matrix, Row, copied, dots
from rushlight.compiler.kernels.loop_ir import LoopOp, Value
from rushlight.compiler.symbolic import expr


def _root(x: Value) -> Value:
    return x.builder.apply(LoopOp.SQRT, x)


def _reflect(row: Row, reflector: Row, scale: Value, j: Value, length: Value) -> None:
    share = -scale * (row.get(j) + row.dot(reflector, j + 1, length))
    row.put(j, row.get(j) + share)
    row.add(share, reflector, j + 1, length)


def factor_qr(body: Body) -> Tiling:
    (x,) = body.root.operands
    batch, rows, columns = x.shape
    count, length = body.value(rows), body.value(columns)
    with body.tiles(batch) as number:
        a = copied(body, x, number)
        with body.count(0, count.at_most(length)) as j:
            head, tail = a(j).get(j), a(j).dot(a(j), j + 1, length)
            with body.when(tail.differs(0)):
                new = -body.apply(LoopOp.COPYSIGN, _root(head * head + tail), head)
                scale = (new - head) / new
                a(j).divide(head - new, j + 1, length)
                a(j).put(j, new)
                a(j).put(length, scale)
                with body.count(j + 1, count) as i:
                    _reflect(a(i), a(j), scale, j, length)
    return Tiling(batch, grain(rows * columns * (expr.minimum(rows, columns) + 16)))


def reflect(body: Body) -> Tiling:
    """A tile is one row."""
    op, (x, reflectors, scales) = body.root.op, body.root.operands
    assert isinstance(op, ops.Reflect)
    (batch, rows, columns), count = x.shape, scales.shape[1]
    with body.grid((batch, rows)) as (number, row):
        for column in body.vectors(columns, body.unit.lanes(FLOAT)):
            body.put(body.result, (number, row, column), body.element(x, (number, row, column)))
        target = Matrix(body, body.result, number)(body.value(row))
        with body.loop(count) as step:
            j = count - 1 - step if op.last_first else step
            reflector = Matrix(body, body.buffers[reflectors], number)(body.value(j))
            scale = body.get(body.buffers[scales], number, j)
            _reflect(target, reflector, scale, body.value(j), body.value(columns))
    return Tiling(batch * rows, grain(count * (columns + 16)))


def orthogonalise(body: Body) -> Tiling:
    op, (x,) = body.root.op, body.root.operands
    assert isinstance(op, ops.Orthogonalise)
    batch, rows, columns = x.shape
    with body.tiles(batch) as number:
        a, sweeps = copied(body, x, number), body.local(0)
        with body.repeat() as again:
            moved = body.local(False, DType.BOOL)
            with body.count(1, body.value(rows)) as i, body.count(0, i) as j:
                p, q = a(j), a(i)
                pp, qq, pq = dots([(p, p), (q, q), (p, q)], 0, body.value(op.width))
                # The last term keeps the square of `ratio` finite.
                with body.when(abs(pq) > _root(pp * qq) * ORTHOGONAL + 1e-150):
                    moved.set(True)
                    ratio = (qq - pp) / (pq * 2)
                    tangent = 1 / (abs(ratio) + _root(ratio * ratio + 1))
                    cosine = 1 / _root(tangent * tangent + 1)
                    sine = body.apply(LoopOp.COPYSIGN, tangent, ratio) * cosine
                    for column, lanes in p.runs(0, body.value(columns)):
                        u, v = p.get(column, lanes), q.get(column, lanes)
                        p.put(column, u.multiply_add(cosine, v * -sine))
                        q.put(column, v.multiply_add(cosine, u * sine))
            sweeps.set(sweeps.get() + 1)
            again.set(moved.get() & (sweeps.get() < MAX_SWEEPS))
    return Tiling(batch, grain(rows * rows * (columns + 16) * 16))
