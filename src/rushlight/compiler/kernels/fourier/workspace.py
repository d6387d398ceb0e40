"""Where a thread keeps the rows that it is transforming, and how they get in and out.

It holds one row, or `BLOCK` rows interleaved so that each lane has a row of its own. Either way a
vector of `BLOCK` numbers follows the one before it, so the same loops serve both. There are two
sides, each with a plane of real and a plane of imaginary parts. A step reads the front, writes the
back, and swaps them.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rushlight.compiler.graph import Node, Shape
from rushlight.compiler.kernels.elementwise.index_functions import Body
from rushlight.compiler.kernels.fourier.butterflies import Complex
from rushlight.compiler.kernels.loop_ir import Buffer, Index, Value, ir
from rushlight.compiler.kernels.loop_ir.ir import Operand
from rushlight.compiler.kernels.loop_ir.nest import unravel
from rushlight.compiler.symbolic import Size, expr

BLOCK = 8
# Vectors are read and written whole, and may reach this many numbers beyond a plane's data. It also
# keeps the planes of a power of two out of each other's cache sets.
_MARGIN = 208


class Workspace:
    def __init__(self, body: Body, rows: Shape, width: Size, points: Size) -> None:
        """For `width` rows at a time, which is 1 or `BLOCK`, of up to `points` numbers each."""
        self.body, self.dtype, self._rows = body, body.root.dtype, rows
        plane = expr.ceil_divide(points, 16) * 16 * width + _MARGIN
        scratch = body.scratch(self.dtype, 4 * plane + _MARGIN)
        self._start = body.offset(scratch.address, _MARGIN, self.dtype)
        self.width, self.plane = body.value(width), body.value(plane)
        self._is_single = self.width.equals(1)
        self._shift = self._is_single.select(body.constant(0), BLOCK.bit_length() - 1)
        self._front = body.local(0)

    def sides(self) -> tuple[Value, Value]:
        """The offsets of the front and the back."""
        front = self._front.get()
        return front, self.plane * 2 - front

    def swap(self) -> None:
        self._front.set(self.sides()[1])

    def _address(self, *offsets: Operand) -> Value:
        address = self._start
        for offset in sorted(map(self.body.coerce, offsets), key=lambda value: value.depth):
            address = self.body.offset(address, offset, self.dtype)
        return address

    def reals(self, *offsets: Operand, lanes: int = BLOCK) -> Value:
        return self.body.load(self._address(*offsets), self.dtype, lanes)

    def put_reals(self, value: Value, *offsets: Operand) -> None:
        self.body.emit(ir.Store(self._address(*offsets), value))

    def get(self, *offsets: Operand, lanes: int = BLOCK) -> Complex:
        real = self.reals(*offsets, lanes=lanes)
        return Complex(real, self.reals(self.plane, *offsets, lanes=lanes))

    def put(self, value: Complex, *offsets: Operand) -> None:
        self.put_reals(value.real, *offsets)
        self.put_reals(value.imaginary, self.plane, *offsets)

    def make_real(self, point: Operand) -> None:
        """Sets the imaginary part of one point of the front to 0."""
        place = self.sides()[0], self.plane, self.width * point
        is_own = self.body.first_lanes(self.width, BLOCK)
        self.put_reals(is_own.select(0, self.reals(*place)), *place)

    @contextmanager
    def points(self, start: Operand, stop: Operand) -> Iterator[Value]:
        """The offset of each vector. The last may run past `stop`."""
        with self.body.count(self.width * start, self.width * stop, BLOCK) as offset:
            yield offset

    def from_table(self, table: Buffer, first: Operand, offset: Value) -> Complex:
        """For the points of the vector at `offset`, the entries that far after column `first`."""
        body, column = self.body, (offset >> self._shift) + first
        rows = (
            body.get_at(table.address, column + row, self.dtype, BLOCK)
            for row in (0, body.value(table.shape[1]))
        )
        return Complex(*(self._is_single.select(x, body.extract(x, 0)) for x in rows))

    def mirrored(self, side: Value, point: Operand, offset: Value) -> Complex:
        """For the points of the vector at `offset`, those that are as far before `point`."""
        body = self.body
        behind = self._is_single.select(body.constant(BLOCK - 1), 0)
        found = self.get(side, self.width * point - behind, -offset)
        backwards = range(BLOCK - 1, -1, -1)
        return found.map(lambda x: self._is_single.select(body.shuffle(x, x, backwards), x))

    def shuffled_if_single(self, pair: Complex, picks: Sequence[int]) -> Complex:
        """With several rows, a vector is one point, and no lane has to move."""
        first, second = (
            self._is_single.select(self.body.shuffle(pair.real, pair.imaginary, some), same)
            for some, same in ((picks[:BLOCK], pair.real), (picks[BLOCK:], pair.imaginary))
        )
        return Complex(first, second)

    def read_rows(self, first: Value, parts: Sequence[Node]) -> None:
        """Fills the front. A lone part may be as long as both planes."""
        body, length = self.body, parts[0].shape[-1]
        front, back = self.sides()
        pitch = (body.value(length) + (BLOCK - 1)) & -BLOCK
        last = body.value(expr.product(self._rows)) - 1
        with body.count(0, self.width) as lane:
            # The lanes that the last tile does not need repeat a row, so that they hold numbers.
            row = self._row((first + lane).at_most(last))
            start = self._is_single.select(front, back) + lane * pitch
            for column in body.vectors(length, body.unit.lanes(self.dtype)):
                for plane, part in enumerate(parts):
                    line = Buffer(self._address(start, self.plane * plane), self.dtype, (length,))
                    body.put(line, (column,), body.element(part, (*row, column)))
        self._transpose(len(parts), pitch, inwards=True)

    def write_rows(self, first: Value, planes: int, scale: Value) -> None:
        """Stores the front in the result, which has an axis for the planes if there are two."""
        body, length = self.body, self.body.root.shape[-1]
        front, back = self.sides()
        pitch = (body.value(length) + (BLOCK - 1)) & -BLOCK
        self._transpose(planes, pitch, inwards=False)
        left = body.value(expr.product(self._rows)) - first
        with body.count(0, left.at_most(self.width)) as lane:
            row = self._row(first + lane)
            start = self._is_single.select(front, back) + lane * pitch
            for column in body.vectors(length, body.unit.lanes(self.dtype)):
                for plane in range(planes):
                    line = Buffer(self._address(start, self.plane * plane), self.dtype, (length,))
                    index = (plane, *row, column) if planes > 1 else (*row, column)
                    body.put(body.result, index, body.get(line, column) * scale)

    def _row(self, number: Value) -> Index:
        return unravel(self.body.bind(number, expr.product(self._rows)), self._rows)

    def _transpose(self, planes: int, pitch: Value, inwards: bool) -> None:
        """Between whole rows in the back, `pitch` apart, and interleaved ones in the front."""
        body, (front, back) = self.body, self.sides()
        with (
            body.when(~self._is_single),
            body.count(0, planes) as plane,
            body.count(0, pitch, BLOCK) as column,
        ):
            start = plane * self.plane
            lanes = [body.constant(n) for n in range(BLOCK)]
            whole = [(back + start, pitch * n, column) for n in lanes]
            mixed = [(front + start, column * BLOCK, n * BLOCK) for n in lanes]
            sources, targets = (whole, mixed) if inwards else (mixed, whole)
            vectors = _transposed([self.reals(*place) for place in sources])
            for vector, place in zip(vectors, targets, strict=True):
                self.put_reals(vector, *place)


def _transposed(vectors: list[Value]) -> list[Value]:
    """Each round exchanges one bit of a lane's number with the same bit of its vector's."""
    shuffle, count = vectors[0].builder.shuffle, len(vectors)
    for bit in (1 << n for n in range(count.bit_length() - 1)):
        lower = [count + lane - bit if lane & bit else lane for lane in range(count)]
        vectors = [
            shuffle(vectors[n & ~bit], vectors[n | bit], [lane + (n & bit) for lane in lower])
            for n in range(count)
        ]
    return vectors
