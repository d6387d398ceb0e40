"""The schedule of matrix products and convolutions.

    for each tile: a strip of rows by a block of panels
        for each register tile in it:
            sums = left[rows] @ panels
            for each row and vector: store(epilogue(sums))

Tiles are numbered so that a band of strips, which fits the second-level cache, meets one block of
panels after another. Where a block is too deep for that cache, a strip is a whole band, and it
meets the block one chunk of depth at a time.
"""

from rushlight.compiler.graph import Node, Shape, ancestors, ops
from rushlight.compiler.graph.ops import PANEL_WIDTH
from rushlight.compiler.kernels.elementwise.index_functions import Body, Tiling
from rushlight.compiler.kernels.elementwise.pointwise import grain
from rushlight.compiler.kernels.loop_ir import Buffer, Index, Value, ir
from rushlight.compiler.kernels.loop_ir.nest import unravel
from rushlight.compiler.kernels.matmul.register_tile import CACHE_LINE, RegisterTile, Rows, Stream
from rushlight.compiler.symbolic import Size, expr

STRIP_ROWS = 24  # a multiple of every register tile's height
BAND_BYTES = 224 << 10
# Rows so few are one band if they fit, since a second would wait to read the panels again.
ONLY_BAND_ROWS = 192
ONLY_BAND_BYTES = 640 << 10
SMALL_MATRIX_BYTES = 256 << 10
MAX_BLOCK_BYTES = 400 << 10
CHUNK_BYTES = 256 << 10
MAX_CHUNKED_ROWS = 144
MAX_CHUNKS = 128
MAX_EPILOGUE_VECTORS = 4


def matmul_flops(node: Node) -> Size:
    return 2 * node.type.elements * node.operands[1].shape[-2]


def matmul(body: Body) -> Tiling:
    return _Matmul(body, body.main).build()


class _Matmul:
    def __init__(self, body: Body, product: Node) -> None:
        assert isinstance(product.op, ops.Contract)
        self.body, self.product = body, product
        self.left, right = product.operands
        self.batch_shape = right.shape[:-3]
        self.row_shape, self.columns = product.shape[right.rank - 3 : -1], product.shape[-1]
        self.rows = body.facts.simplify(expr.product(self.row_shape))
        self.depth_shape = self.left.shape[-product.op.depth_rank :]
        self.tile = RegisterTile(body, right, product.dtype, self.rows)
        self.loops, self.stride = self._depth_loops()
        self.chunks = self._chunks()
        height = self.tile.height + self.tile.spare if self.chunks == 1 else MAX_CHUNKED_ROWS
        self.sums = body.scratch(product.dtype, height, self.tile.width * PANEL_WIDTH)

    def _depth_loops(self) -> tuple[Shape, Size]:
        """The dimensions of depth, with the last ones joined as far as addresses stay linear, and
        the stride of that innermost loop.
        """
        body, shape = self.body, self.depth_shape
        outer = [body.facts.counter("i", size) for size in self.left.shape[: -len(shape)]]
        for kept in range(len(shape)):
            loops = (*shape[:kept], body.facts.simplify(expr.product(shape[kept:])))
            *first, last = (body.facts.counter("k", size) for size in loops)
            index = (*outer, *first, *unravel(last, shape[kept:]))
            buffer, index = body.addressed(self.left, index)
            slope, rest = body.position(index, buffer.shape).split(last)
            stride = slope.to_expr()
            steady = all(symbol in body.kernel.sizes for symbol in expr.symbols_in(stride))
            if steady and last not in expr.symbols_in(rest.to_expr()):
                return loops, stride
        return (*shape, 1), 0

    def _chunks(self) -> int:
        """Into how many equal parts to cut the outermost loop of depth."""
        tile, first = self.tile, self.loops[0]
        size = tile.depth * tile.block * PANEL_WIDTH * tile.right.dtype.itemsize
        if not isinstance(size, int) or not isinstance(first, int) or size <= MAX_BLOCK_BYTES:
            return 1
        least = min(-(-size // CHUNK_BYTES), first)
        # Chunks are added up in the product's own type, so there may not be too many.
        least = min(least, MAX_CHUNKS)
        return next((n for n in range(least, 4 * least) if first % n == 0), 1)

    def _band_strips(self, strips: Size) -> Size:
        tile = self.tile
        matrix_bytes = tile.depth * tile.panels * PANEL_WIDTH * tile.right.dtype.itemsize
        if self.chunks > 1 or self.body.facts.bounds(matrix_bytes).high <= SMALL_MATRIX_BYTES:
            return 1
        # Windows overlap, so a row brings in about its last dimension of depth and no more.
        row_bytes = expr.maximum(self.depth_shape[-1] * self.product.dtype.itemsize, 1)
        most = expr.maximum(BAND_BYTES // (row_bytes * STRIP_ROWS), 2)
        even = expr.ceil_divide(strips, expr.maximum(expr.ceil_divide(strips, most), 1))
        few = expr.at_most(self.rows, expr.minimum(ONLY_BAND_BYTES // row_bytes, ONLY_BAND_ROWS))
        return expr.select(few, strips, even)  # type: ignore[no-any-return]

    def build(self) -> Tiling:
        body, tile = self.body, self.tile
        strip_rows: Size = STRIP_ROWS
        # One row that is left over joins the last strip, unless that would not fit its sums.
        over = int(self.chunks == 1 and tile.multiple > 1 and tile.multiple % STRIP_ROWS == 1)
        strips = expr.ceil_divide(
            self.rows - over, STRIP_ROWS if self.chunks == 1 else MAX_CHUNKED_ROWS
        )
        if self.chunks > 1:
            even = expr.ceil_divide(self.rows, expr.maximum(strips, 1))
            strip_rows = expr.ceil_divide(even, STRIP_ROWS) * STRIP_ROWS
        tiles = expr.product(self.batch_shape) * strips * tile.blocks
        band = body.value(self._band_strips(strips)).at_least(1)
        rows, blocks, height = map(body.value, (self.rows, tile.blocks, strip_rows))
        with body.tiles(tiles) as number:
            batch = unravel(number // (strips * tile.blocks), self.batch_shape)
            within = body.value(number % (strips * tile.blocks) if self.batch_shape else number)
            band_start = within // (band * blocks.at_least(1)) * band
            band_strips = (body.value(strips) - band_start).at_most(band).at_least(1)
            block = (within - band_start * blocks) // band_strips
            first = (within - band_start * (blocks - 1) - block * band_strips) * height
            band_rows = (rows - band_start * height).at_most(band_strips * height)
            last = (rows - first > height + over).select(first + height, rows)
            self._strip(batch, block, first, last, band_start * height, band_rows)
        work = tile.depth * tile.block * PANEL_WIDTH * expr.minimum(self.rows + 4, strip_rows)
        return Tiling(tiles, grain(work // 2))

    def _strip(
        self,
        batch: Index,
        block: Value,
        first: Value,
        last: Value,
        band_first: Value,
        band_rows: Value,
    ) -> None:
        body, tile = self.body, self.tile
        last_panel = ((block + 1) * tile.block).at_most(body.value(tile.panels))
        turns = ((band_rows + tile.height // 2) // tile.height).at_least(1)
        with (
            body.count(block * tile.block, last_panel, tile.width) as panel,
            body.loop(self.chunks) as chunk,
            tile.tiles(first, last) as (row, count),
        ):
            ahead = self._ahead(
                batch, panel, chunk, ((row - band_first) // tile.height).at_most(turns - 1), turns
            )
            slot = 0 if self.chunks == 1 else body.bind(row - first, MAX_CHUNKED_ROWS)
            if self.chunks == 1:
                self._fetch_epilogue(batch, row, count, panel)
            streams = ahead, self._next_rows(batch, row)
            self._multiply(batch, row, count, panel, chunk, slot, streams)
            with body.when(body.value(chunk).equals(self.chunks - 1)):
                finish_rows(body, self.product, batch, self.sums, slot, row, count, panel)

    def _ahead(self, batch: Index, panel: Value, chunk: Size, turn: Value, turns: Value) -> Stream:
        """What to fetch of the panels, or of the chunk of them, that the band meets next."""
        body, tile = self.body, self.tile
        following = (panel + tile.width < body.value(tile.panels)).select(panel + tile.width, 0)
        if self.chunks == 1:
            return tile.stream(
                tile.panel(batch, body.bind(following, tile.panels)),
                tile.width,
                tile.depth,
                turn,
                turns,
            )
        # A chunk is not contiguous, so the turns are shared out among its panels.
        each = (turns // tile.width).at_least(1)
        which = (turn // each).at_most(tile.width - 1)
        number = body.value(chunk).equals(self.chunks - 1).select(following, panel) + which
        steps = tile.depth // self.chunks
        start = tile.panel(
            batch,
            body.bind(number.at_most(body.value(tile.panels - 1)), tile.panels),
            (chunk + 1) % self.chunks * steps,
        )
        return tile.stream(start, 1, steps, (turn - which * each).at_most(each - 1), each)

    def _next_rows(self, batch: Index, first: Value) -> Stream:
        """The left side's rows for this tile's place in the next strip, if they lie end to end."""
        body = self.body
        # It must stay within the rows: asking for a page that is not there is very slow.
        last = body.value(self.rows - self.tile.height).at_least(0)
        row = body.bind((first + STRIP_ROWS).at_most(last), self.rows)
        index = (
            *batch,
            *unravel(row, self.row_shape),
            *(size - 1 for size in self.depth_shape[:-1]),
            0,
        )
        buffer, index = body.addressed(self.left, index)
        address = body.locate(buffer, index)[0]
        row_bytes = (
            buffer.shape[-1] * buffer.dtype.itemsize * expr.minimum(self.rows, self.tile.height)
            if buffer.shape
            else 0
        )
        stride = (
            expr.ceil_divide(row_bytes, expr.maximum(self.tile.depth, 1)) if self.chunks == 1 else 0
        )
        return Stream(address, body.value(expr.minimum(stride, CACHE_LINE)))

    def _fetch_epilogue(self, batch: Index, first: Value, count: Value, panel: Value) -> None:
        """Asks early for what the epilogue touches at each element: the result, or a residual."""
        body = self.body
        factors = ancestors(self.product.operands)
        wanted = [
            b
            for node, b in body.buffers.items()
            if b.shape == self.product.shape and node not in factors
        ]
        if body.result.shape == self.product.shape:
            wanted.append(body.result)
        for buffer in wanted:
            with body.loop(self.sums.shape[0], 0, count) as r:
                row = unravel(body.bind(first + body.value(r), self.rows), self.row_shape)
                column = body.bind(panel * PANEL_WIDTH, self.columns)
                for p in range(self.tile.width):
                    address, _, _ = body.locate(buffer, (*batch, *row, column + p * PANEL_WIDTH))
                    body.emit(ir.Prefetch(address, 2))

    def _multiply(
        self,
        batch: Index,
        first: Value,
        count: Value,
        panel: Value,
        chunk: Size,
        slot: Size,
        ahead: tuple[Stream, Stream],
    ) -> None:
        body, tile = self.body, self.tile
        loops = (self.loops[0] // self.chunks, *self.loops[1:])

        def start(row: Size, counters: Index) -> Value:
            outermost, *others = *counters, 0
            *outer, last = chunk * loops[0] + outermost, *others
            depth = (*outer, *unravel(last, self.depth_shape[len(outer) :]))
            index = (*batch, *unravel(row, self.row_shape), *depth)
            return body.locate(*body.addressed(self.left, index))[0]

        left = Rows(self.left.dtype, start, self.stride)
        panels = tile.panels_from(batch, panel, chunk * (tile.depth // self.chunks))
        for rows in tile.row_sets(first, count, self.rows):
            for r, sums in enumerate(tile.multiply(left, rows, loops, panels, ahead)):
                for p, total in enumerate(sums):
                    place = (slot + r, p * PANEL_WIDTH)
                    if self.chunks > 1:
                        total += (
                            body.value(chunk)
                            .equals(0)
                            .select(0, body.get_run(self.sums, place, PANEL_WIDTH))
                        )
                    body.put_run(self.sums, place, total)


def finish_rows(
    body: Body,
    product: Node,
    batch: Index,
    sums: Buffer,
    slot: Size,
    first: Value,
    count: Value,
    panel: Value,
) -> None:
    """Takes `count` rows of `sums`, from `slot` on, through the epilogue. They are the product's
    rows from `first` on, and its columns from those of `panel` on.
    """
    (height, width), (*row_shape, columns) = sums.shape, product.shape[len(batch) :]
    start, lanes = panel * PANEL_WIDTH, body.unit.lanes(product.dtype)
    stop = start + body.value(width)
    if not body.facts.proves_equal(columns % width, 0):
        stop = stop.at_most(body.value(columns))
    elif isinstance(width, int) and width <= MAX_EPILOGUE_VECTORS * lanes:
        lanes = width  # The vectors of a row go abreast, and so hide each other's latency.
    with body.loop(height, 0, count) as r:
        row = unravel(body.bind(first + body.value(r), expr.product(row_shape)), row_shape)
        for column in body.vectors(columns, lanes, start, stop):
            within = body.bind(body.first_lane(column) - start, width)
            total = body.get_run(sums, (slot + r, within), lanes)
            body.finish(product, total, (*batch, *row, column))
