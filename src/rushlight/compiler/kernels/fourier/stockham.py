"""The fast Fourier transform of any length, which may be known only when the kernel runs.

for each tile (one row, or eight with a lane each):
    read the rows, through whatever computes them
    for each prime factor of the length:
        a pass of butterflies from one side of the workspace to the other
    write the rows

Stockham's passes leave the result in order. A length with a large prime factor becomes Bluestein's
convolution, which runs the passes twice at a larger size.
"""

from collections.abc import Callable

from rushlight.compiler.graph import ops
from rushlight.compiler.graph.ops.fourier import LARGER_PRIMES, SMALL_PRIMES
from rushlight.compiler.kernels.elementwise.index_functions import Body, Tiling
from rushlight.compiler.kernels.elementwise.pointwise import grain
from rushlight.compiler.kernels.fourier.butterflies import Complex, butterfly
from rushlight.compiler.kernels.fourier.workspace import BLOCK, Workspace
from rushlight.compiler.kernels.loop_ir import Value
from rushlight.compiler.symbolic import Size, expr

# A block of longer rows would leave the second-level cache, and one of fewer is mostly idle lanes.
MAX_BLOCKED_BYTES = 65536  # of one part of one row
MIN_BLOCKED_ROWS = 4
POINT_WORK = 48

_EVENS_THEN_ODDS = [*range(0, 2 * BLOCK, 2), *range(1, 2 * BLOCK, 2)]
_IN_TURNS = [lane + side for lane in range(BLOCK) for side in (0, BLOCK)]


def fourier(body: Body) -> Tiling:
    op, (_, *parts) = body.root.op, body.root.operands
    assert isinstance(op, ops.Fourier)
    rows = parts[0].shape[:-1]
    is_blocked = expr.both(
        expr.at_most(MIN_BLOCKED_ROWS, expr.product(rows)),
        expr.at_most(op.padded, MAX_BLOCKED_BYTES // body.root.dtype.itemsize),
    )
    width = body.facts.simplify(expr.select(is_blocked, BLOCK, 1))
    tiles = expr.ceil_divide(expr.product(rows), width)
    work = Workspace(body, rows, width, op.padded + 1)
    each = _Transform(work, op)
    steps = {"complex": each.of_complex, "real": each.of_real, "hermitian": each.of_hermitian}
    with body.tiles(tiles) as tile:
        first = body.value(tile) * work.width
        work.read_rows(first, parts)
        steps[op.signal]()
        scale = body.value(expr.to_float(op.scale)).to(work.dtype)
        work.write_rows(first, 1 if op.signal == "hermitian" else 2, scale)
    return Tiling(tiles, grain(op.padded * width * POINT_WORK))


def _radices(size: Size) -> list[int]:
    """Those of the passes that a transform of this size may need, in order."""
    if not isinstance(size, int):
        return [4, *SMALL_PRIMES]
    twos = (size & -size).bit_length() - 1
    odd = [prime for prime in (*SMALL_PRIMES, *LARGER_PRIMES) if prime > 2 and size % prime == 0]
    return [4] * (twos > 1) + [2] * (twos % 2) + odd


class _Transform:
    """Each method replaces the front of the workspace."""

    def __init__(self, work: Workspace, op: ops.Fourier) -> None:
        self.work, self.body, self.op = work, work.body, op
        self.table = self.body.buffers[self.body.root.operands[0]]
        self.count = expr.select(op.halved, op.length // 2, op.length)  # of complex numbers
        self.length, self.padded = self.body.value(op.length), self.body.value(op.padded)
        self.half = self.length >> 1

    def of_real(self) -> None:
        self._by_parity(self._pair_up, self._add_zeros)
        self.of_complex()
        self._by_parity(self._untwist)
        self._make_ends_real()

    def of_hermitian(self) -> None:
        self._make_ends_real()
        self._by_parity(lambda: self._twist(self.half, 1), self._mirror)
        self.of_complex()
        self._by_parity(self._unpair)

    def _by_parity(
        self, if_halved: Callable[[], None], otherwise: Callable[[], None] | None = None
    ) -> None:
        for step, condition in (
            (if_halved, self.op.halved),
            (otherwise, expr.negate(self.op.halved)),
        ):
            if step and condition is not False:
                with self.body.when(self.body.value(condition)):
                    step()

    def _pair_up(self) -> None:
        """Each two reals become one complex number."""
        work, (front, back) = self.work, self.work.sides()
        with work.points(0, self.half) as at:
            pair = Complex(work.reals(front, at * 2), work.reals(front, at * 2, BLOCK))
            work.put(work.shuffled_if_single(pair, _EVENS_THEN_ODDS), back, at)
        work.swap()

    def _unpair(self) -> None:
        work, (front, back) = self.work, self.work.sides()
        with work.points(0, self.half) as at:
            pair = work.shuffled_if_single(work.get(front, at).conjugate(), _IN_TURNS)
            work.put_reals(pair.real, back, at * 2)
            work.put_reals(pair.imaginary, back, at * 2, BLOCK)
        work.swap()

    def _add_zeros(self) -> None:
        work, (front, _) = self.work, self.work.sides()
        with work.points(0, self.length) as at:
            work.put_reals(self._zeros().imaginary, front, work.plane, at)

    def _mirror(self) -> None:
        """Adds the half of a Hermitian signal that is not given."""
        work, (front, _) = self.work, self.work.sides()
        with work.points(self.half + 1, self.length) as at:
            work.put(work.mirrored(front, self.length, at).conjugate(), front, at)

    def _untwist(self) -> None:
        work, (front, _) = self.work, self.work.sides()
        work.put(work.get(front), front, self.half * work.width)  # a spectrum is periodic
        self._twist(self.half + 1, 0.5)

    def _zeros(self) -> Complex:
        zero = self.body.constant(0.0, self.work.dtype, BLOCK)
        return Complex(zero, zero)

    def _make_ends_real(self) -> None:
        self.work.make_real(0)
        self.work.make_real((self.length & 1).equals(0).select(self.half, 0))

    def _twist(self, count: Value, factor: float) -> None:
        """Between the spectrum of reals, and that of the same numbers paired into complex ones."""
        work = self.work
        front, back = work.sides()
        with work.points(0, count) as at:
            own, other = work.get(front, at), work.mirrored(front, self.half, at).conjugate()
            odd = (own - other) * work.from_table(self.table, self.padded, at)
            work.put((own + other).minus_and_plus_i_times(odd)[0].times(factor), back, at)
        work.swap()

    def of_complex(self) -> None:
        body, work = self.body, self.work
        if body.facts.proves_equal(self.op.padded, self.count):
            self._passes()
            return
        count = body.value(self.count)
        is_convolved = self.padded.differs(count)
        chirp = self.padded + body.value(expr.select(self.op.halved, self.count + 1, 0))
        with body.when(is_convolved):
            front, _ = work.sides()
            with work.points(0, count) as at:
                turn = work.from_table(self.table, chirp, at).conjugate()
                work.put(work.get(front, at) * turn, front, at)
            with work.points(count, self.padded) as at:
                work.put(self._zeros(), front, at)
        # The second transform is an inverse one, because conjugates go in and come out.
        with body.count(0, is_convolved.select(body.constant(2), 1)) as turn_number:
            self._passes()
            with body.when(is_convolved):
                front, _ = work.sides()
                is_first = turn_number.equals(0)
                factors = is_first.select(chirp + self.padded, chirp)
                with work.points(0, is_first.select(self.padded, count)) as at:
                    product = work.get(front, at) * work.from_table(self.table, factors, at)
                    work.put(product.conjugate(), front, at)

    def _passes(self) -> None:
        body = self.body
        rest, done = body.local(self.padded), body.local(1)
        for radix in _radices(self.op.padded):
            with body.repeat() as again:
                groups = rest.get() // radix
                divides = (groups * radix).equals(rest.get()) & (groups > 0)
                again.set(divides)
                with body.when(divides):
                    self._pass(radix, groups, done.get())
                    rest.set(groups)
                    done.set(done.get() * radix)

    def _pass(self, radix: int, groups: Value, done: Value) -> None:
        """From `[radix, groups, run]` to `[groups, radix, run]`.

        A run need not be whole vectors. Its last one goes first, so that whatever is stored past
        its end is stored over later.
        """
        body, work = self.body, self.work
        lanes = body.unit.lanes(work.dtype)
        front, back = work.sides()
        run = done * work.width
        last = (run - 1) & -lanes
        with body.count(0, groups) as group:
            roots = [self._root(group * done * k) for k in range(1, radix)]
            with body.count(0, run, lanes) as step:
                source = front + group * run + last - step
                target = back + group * run * radix + last - step
                points = [work.get(source, groups * run * j, lanes=lanes) for j in range(radix)]
                plain, *others = butterfly(points)
                work.put(plain, target)
                for k, (point, root) in enumerate(zip(others, roots, strict=True), 1):
                    work.put(point * root, target, run * k)
        work.swap()

    def _root(self, power: Value) -> Complex:
        body, table = self.body, self.table
        rows = (0, body.value(table.shape[1]))
        return Complex(*(body.get_at(table.address, power + row, table.dtype) for row in rows))
