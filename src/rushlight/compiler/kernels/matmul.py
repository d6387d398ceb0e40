"""The schedule of matrix products and convolutions.

    for each tile: a strip of rows by a block of panels
        for each register tile in it:
            for each step of depth:
                sums[row][panel] += left[row, depth] * panels[panel, depth, :]
            for each row and vector: store(epilogue(sum))

Tiles are numbered so that a band of strips, which fits the second-level cache, meets one block of
panels after another.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rushlight.compiler.graph import operators as ops
from rushlight.compiler.graph.graph import Node
from rushlight.compiler.graph.operators import PANEL_WIDTH
from rushlight.compiler.graph.types import Shape
from rushlight.compiler.kernels import ir
from rushlight.compiler.kernels.index_functions import Body
from rushlight.compiler.kernels.ir import Value, VectorUnit
from rushlight.compiler.kernels.kernel import Tiling
from rushlight.compiler.kernels.nest import Index, ravel, unravel
from rushlight.compiler.kernels.pointwise import grain
from rushlight.compiler.symbolic import expr
from rushlight.compiler.symbolic.expr import Op, Size

STRIP_ROWS = 24  # a multiple of every register tile's height
BAND_BYTES = 384 << 10
SMALL_MATRIX_BYTES = 256 << 10
# The time for one multiplication in a block of so many panels, relative to the best.
BLOCK_COSTS = {4: 1.0, 3: 1.02, 2: 1.06, 1: 1.3}
UNROLLED_MULTIPLY_ADDS = 48


def tile_height(unit: VectorUnit, vectors: int) -> int:
    """The most rows of `vectors` sums each that leave registers for the two operands."""
    most = (unit.registers - vectors - 2) // vectors
    return next((rows for rows in (12, 8, 6, 4, 3, 2) if rows <= most), 1)


def _block_panels(panels: Size) -> int:
    if not isinstance(panels, int):
        return 2
    return min(BLOCK_COSTS, key=lambda n: -(-panels // n) * n * BLOCK_COSTS[n])


def matmul(body: Body, product: Node) -> Tiling:
    return _Matmul(body, product).build()


class _Matmul:
    def __init__(self, body: Body, product: Node) -> None:
        assert isinstance(product.op, ops.Contract)
        self.body, self.product = body, product
        self.left, self.right = product.operands
        *batch, self.panels, self.depth, _ = self.right.shape
        self.batch_shape = tuple(batch)
        self.row_shape, self.columns = product.shape[len(batch) : -1], product.shape[-1]
        self.rows = body.facts.simplify(expr.product(self.row_shape))
        self.depth_shape = self.left.shape[-product.op.depth_rank :]
        self.block = _block_panels(self.panels)
        vectors = PANEL_WIDTH * max(product.dtype.itemsize, 4) // body.unit.bytes
        self.width = self.block if vectors == 1 else 1  # panels in a register tile
        self.height = tile_height(body.unit, vectors * self.width)
        self.vectors = vectors * self.width
        self.sums = body.scratch(product.dtype, self.height, self.width * PANEL_WIDTH)
        self.depth_loops = self._depth_loops()

    def _depth_loops(self) -> Shape:
        """The dimensions of depth, with the last ones joined as far as addresses stay linear."""
        body, shape = self.body, self.depth_shape
        outer = [body.facts.counter("i", size) for size in self.left.shape[: -len(shape)]]
        for kept in range(len(shape) - 1):
            loops = (*shape[:kept], body.facts.simplify(expr.product(shape[kept:])))
            *first, last = (body.facts.counter("k", size) for size in loops)
            buffer, index = body.addressed(
                self.left, (*outer, *first, *unravel(last, shape[kept:]))
            )
            atoms = body.position(index, buffer.shape).atoms()
            if not any(
                atom.op is not Op.SYMBOL and last in expr.symbols_in(atom) for atom in atoms
            ):
                return loops
        return shape

    def _band_strips(self, strips: Size) -> Size:
        itemsize = self.product.dtype.itemsize
        matrix_bytes = self.depth * self.panels * PANEL_WIDTH * self.right.dtype.itemsize
        if self.body.facts.bounds(matrix_bytes).high <= SMALL_MATRIX_BYTES:
            return 1
        # Windows overlap, so a row brings in about its last dimension of depth and no more.
        row_bytes = expr.maximum(self.depth_shape[-1] * itemsize, 1)
        most = expr.maximum(BAND_BYTES // (row_bytes * STRIP_ROWS), 2)
        return expr.ceil_divide(strips, expr.maximum(expr.ceil_divide(strips, most), 1))

    def build(self) -> Tiling:
        body = self.body
        strips, blocks = (
            expr.ceil_divide(self.rows, STRIP_ROWS),
            expr.ceil_divide(self.panels, self.block),
        )
        tiles = expr.product(self.batch_shape) * strips * blocks
        band = body.value(self._band_strips(strips)).at_least(1)
        with body.tiles(tiles) as tile:
            batch = unravel(tile // (strips * blocks), self.batch_shape)
            within = body.value(tile % (strips * blocks))
            band_start = within // (band * body.value(blocks).at_least(1)) * band
            band_strips = (body.value(strips) - band_start).at_most(band).at_least(1)
            in_band = within - band_start * body.value(blocks)
            block = in_band // band_strips
            strip = in_band - block * band_strips
            first_row = (band_start + strip) * STRIP_ROWS
            last_row = (first_row + STRIP_ROWS).at_most(body.value(self.rows))
            last_panel = ((block + 1) * self.block).at_most(body.value(self.panels))
            with (
                body.count(block * self.block, last_panel, self.width) as panel,
                body.count(first_row, last_row, self.height) as row,
            ):
                turn = (row - band_start * STRIP_ROWS) // self.height
                self._register_tile(batch, row, last_row - row, panel, turn)
        work = self.depth * self.block * PANEL_WIDTH * expr.minimum(self.rows + 4, STRIP_ROWS)
        return Tiling(tiles, grain(work // 2))

    def _heights(self) -> list[int]:
        """A ragged last tile takes the least of these heights that holds it."""
        if isinstance(self.rows, int):
            return sorted({min(self.rows, self.height), self.rows % self.height} - {0})
        return sorted({1, -(-self.height // 3), -(-2 * self.height // 3), self.height})

    def _register_tile(
        self, batch: Index, first: Value, left_over: Value, panel: Value, turn: Value
    ) -> None:
        body, lower = self.body, 0
        count = left_over.at_most(self.height)
        for height in self._heights():
            with body.when((count > lower) & (count <= height)):
                # Rows that may lie past the end repeat the last one instead.
                sure = height if isinstance(self.rows, int) else lower + 1
                start = body.bind(first, self.rows)
                rows = [
                    start + r if r < sure else body.bind(first + (count - 1).at_most(r), self.rows)
                    for r in range(height)
                ]
                self._accumulate(batch, rows, panel, turn)
            lower = height
        start = panel * PANEL_WIDTH
        stop = (start + self.width * PANEL_WIDTH).at_most(body.value(self.columns))
        lanes = body.unit.lanes(self.product.dtype)
        with body.loop(self.height, 0, count) as r:
            row = unravel(body.bind(first + body.value(r), self.rows), self.row_shape)
            for column in body.vectors(self.columns, lanes, start, stop):
                within = body.bind(body.first_lane(column) - start, self.sums.shape[1])
                body.finish(
                    self.product,
                    body.get_run(self.sums, (r, within), lanes),
                    (*batch, *row, column),
                )

    def _accumulate(
        self, batch: Index, rows: Sequence[Size], first_panel: Value, turn: Value
    ) -> None:
        body, dtype = self.body, self.product.dtype
        start = body.bind(first_panel, self.panels)
        panels: list[Size] = [start + p for p in range(self.width)]
        if not body.facts.proves_equal(self.panels % self.width, 0):
            panels = [expr.minimum(p, self.panels - 1) for p in panels]
        row_indices = [self._row_index(row) for row in rows]
        sums = [[body.local(0, dtype, PANEL_WIDTH) for _ in panels] for _ in rows]
        ahead = self._next_panel(batch, first_panel, turn)
        for depth, step in self._steps(len(rows)):
            columns = [
                body.get_run(*body.addressed(self.right, (*batch, p, step, 0)), PANEL_WIDTH)
                for p in panels
            ]
            body.emit(
                ir.Prefetch(body.offset(ahead, body.value(step * PANEL_WIDTH), self.right.dtype), 2)
            )
            for row, row_sums in zip(row_indices, sums, strict=True):
                buffer, index = body.addressed(self.left, (*batch, *row, *depth))
                factor = body.get(buffer, *index)
                for column, total in zip(columns, row_sums, strict=True):
                    total.set(factor.multiply_add(column, total.get()))
        for r, row_sums in enumerate(sums):
            for p, total in enumerate(row_sums):
                body.put_run(self.sums, (r, p * PANEL_WIDTH), total.get())

    def _row_index(self, row: Size) -> Index:
        return unravel(row, self.row_shape)

    def _next_panel(self, batch: Index, first_panel: Value, turn: Value) -> Value:
        """The address of a panel of the next register tile's width: a different one at each turn."""
        body = self.body
        panel = (first_panel + self.width + turn.at_most(self.width - 1)).at_most(
            body.value(self.panels - 1)
        )
        return body.locate(
            *body.addressed(self.right, (*batch, body.bind(panel, self.panels), 0, 0))
        )[0]

    def _steps(self, rows: int) -> Iterator[tuple[Index, Size]]:
        """The unrolled loops over depth: the left side's index, and the step in the panels."""
        body, (*outer_loops, length) = self.body, self.depth_loops
        wanted = UNROLLED_MULTIPLY_ADDS // (max(rows, self.height) * self.vectors)
        unroll = next(
            (n for n in (4, 3, 2) if n <= wanted and isinstance(length, int) and length % n == 0), 1
        )
        with body.loops(outer_loops) as outer, body.loop(length // unroll) as group:
            for inner in (group * unroll + u for u in range(unroll)):
                depth = (*outer, *unravel(inner, self.depth_shape[len(outer) :]))
                yield depth, ravel((*outer, inner), self.depth_loops)
