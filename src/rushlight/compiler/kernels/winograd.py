"""The schedule of Winograd convolution. The transformed data never leaves a thread's scratch.

for each tile of work: a strip of 4×4 patches by a block of panels
    inputs[point, patch, channel] = transform(pixels), unless the strip is the one before
    for each of the 36 points: sums[point] = inputs[point] @ panels[point]
    for each patch: store(epilogue(transform(sums[:, patch])))
"""

from __future__ import annotations

from collections.abc import Sequence

from rushlight.compiler.graph import operators as ops
from rushlight.compiler.graph.graph import Node
from rushlight.compiler.graph.operators import PANEL_WIDTH
from rushlight.compiler.graph.operators.winograd import INPUT, OUTPUT, SPAN, TILE
from rushlight.compiler.graph.types import Array
from rushlight.compiler.kernels.index_functions import Body
from rushlight.compiler.kernels.ir import Value
from rushlight.compiler.kernels.kernel import Tiling
from rushlight.compiler.kernels.nest import Index
from rushlight.compiler.kernels.register_tile import RegisterTile, Rows, Stream
from rushlight.compiler.symbolic import expr
from rushlight.compiler.symbolic.expr import Size

POINTS = SPAN * SPAN
MAX_PATCHES = 24  # in a strip


def winograd(body: Body, product: Node) -> Tiling:
    return _Winograd(body, product).build()


def _transform(matrix: Array, values: Sequence[Value]) -> list[Value]:
    """`matrix @ values`."""
    results = []
    for row in matrix.tolist():
        (scale, first), *rest = sorted(
            ((c, v) for c, v in zip(row, values, strict=True) if c), key=lambda t: t[0] != 1
        )
        total = first if scale == 1 else first * scale
        for scale, value in rest:
            total = value.multiply_add(scale, total)
        results.append(total)
    return results


class _Winograd:
    def __init__(self, body: Body, product: Node) -> None:
        assert isinstance(product.op, ops.WinogradConv)
        self.body, self.product, self.padding = body, product, product.op.padding
        self.image, filters = product.operands
        batch, height, width, self.columns = product.shape
        self.grid = (batch, expr.ceil_divide(height, TILE), expr.ceil_divide(width, TILE))
        self.patches = body.facts.simplify(expr.product(self.grid))
        self.channels = filters.type.static_shape[2]
        dtype = product.dtype
        self.lanes = body.unit.lanes(dtype)
        self.tile = RegisterTile(body, filters, dtype, body.facts.counter("rows", MAX_PATCHES + 1))
        # The spare row keeps the points from falling into the same sets of the cache.
        self.inputs = body.scratch(dtype, POINTS, MAX_PATCHES + 1, self.channels)
        self.sums = body.scratch(dtype, MAX_PATCHES, POINTS + 1, self.tile.block * PANEL_WIDTH)
        self.halfway = body.scratch(
            dtype, SPAN, SPAN, max(self.channels, self.tile.block * PANEL_WIDTH) + PANEL_WIDTH
        )
        self.pixels = body.scratch(dtype, TILE, self.tile.block * PANEL_WIDTH)

    def build(self) -> Tiling:
        body, tile = self.body, self.tile
        strips = expr.ceil_divide(self.patches, MAX_PATCHES)
        length = body.value(expr.ceil_divide(self.patches, expr.maximum(strips, 1)))
        transformed = body.local(-1)
        with body.tiles(strips * tile.blocks) as number:
            first = body.value(number // tile.blocks) * length
            count = (body.value(self.patches) - first).at_most(length)
            with body.when(transformed.get().differs(first)):
                transformed.set(first)
                with body.loop(MAX_PATCHES, 0, count) as slot:
                    self._transform_input(self._patch(first, slot), slot)
            start = body.value(number % tile.blocks) * tile.block
            stop = (start + tile.block).at_most(body.value(tile.panels))
            with body.loop(POINTS) as point, body.count(start, stop, tile.width) as panel:
                self._multiply(point, start, panel, count)
            with body.loop(MAX_PATCHES, 0, count) as slot:
                self._transform_output(self._patch(first, slot), slot, start * PANEL_WIDTH)
        return Tiling(strips * tile.blocks, 1)

    def _patch(self, first: Value, slot: Size) -> Index:
        body = self.body
        return body.coordinates(body.bind(first + body.value(slot), self.patches), self.grid)

    def _transform_input(self, patch: Index, slot: Size) -> None:
        body, (n, row, column) = self.body, patch
        _, height, width, _ = self.image.shape

        def clamped(position: Size, size: Size) -> tuple[Size, Value]:
            value = body.value(position)
            nearest = value.at_most(body.value(size - 1)).at_least(0)
            return body.bind(nearest, size), (value >= 0) & (value < body.value(size))

        rows = [clamped(row * TILE + i - self.padding[0][0], height) for i in range(SPAN)]
        with body.loop(SPAN) as j:
            x, x_inside = clamped(column * TILE + j - self.padding[1][0], width)
            for c in body.vectors(self.channels, self.lanes):
                pixels = [
                    (inside & x_inside).select(body.element(self.image, (n, y, x, c)), 0)
                    for y, inside in rows
                ]
                for point, value in enumerate(_transform(INPUT, pixels)):
                    body.put(self.halfway, (point, j, c), value)
        with body.loop(SPAN) as i:
            for c in body.vectors(self.channels, self.lanes):
                values = [body.get(self.halfway, i, j, c) for j in range(SPAN)]
                for j, value in enumerate(_transform(INPUT, values)):
                    body.put(self.inputs, (i * SPAN + j, slot, c), value)

    def _multiply(self, point: Size, start: Value, panel: Value, count: Value) -> None:
        body, tile = self.body, self.tile

        left = Rows(
            self.inputs.dtype, lambda row, _: body.locate(self.inputs, (point, row, 0))[0], 1
        )
        following = tile.panel(
            (expr.minimum(point + 1, POINTS - 1),), body.bind(panel, tile.panels)
        )
        panels, turns = (
            tile.panels_from((point,), panel),
            (count + (tile.height - 1)) // tile.height,
        )
        column = body.bind((panel - start) * PANEL_WIDTH, self.sums.shape[2])
        with tile.tiles(body.constant(0), count) as (first, taken):
            ahead = tile.stream(
                following, tile.width, self.channels, first // tile.height, turns.at_least(1)
            )
            inputs = body.locate(self.inputs, (point + 1, body.bind(first, MAX_PATCHES), 0))[0]
            row_bytes = body.constant(tile.height * self.inputs.dtype.itemsize)
            streams = ahead, Stream(inputs, row_bytes)
            for rows in tile.row_sets(first, taken, MAX_PATCHES):
                for row, sums in zip(
                    rows,
                    tile.multiply(left, rows, (self.channels,), panels, streams),
                    strict=True,
                ):
                    for p, total in enumerate(sums):
                        body.put_run(self.sums, (row, point, column + p * PANEL_WIDTH), total)

    def _transform_output(self, patch: Index, slot: Size, start: Value) -> None:
        body, (n, row, column), width = self.body, patch, self.sums.shape[2]
        with body.loop(SPAN) as j:
            for c in body.vectors(width, self.lanes):
                values = [body.get(self.sums, slot, i * SPAN + j, c) for i in range(SPAN)]
                for line, value in enumerate(_transform(OUTPUT, values)):
                    body.put(self.halfway, (line, j, c), value)
        _, rows, columns, _ = self.product.shape
        stop = (start + body.value(width)).at_most(body.value(self.columns))
        with body.loop(TILE, 0, body.value(expr.minimum(rows - row * TILE, TILE))) as i:
            for c in body.vectors(width, self.lanes):
                values = [body.get(self.halfway, i, j, c) for j in range(SPAN)]
                for j, value in enumerate(_transform(OUTPUT, values)):
                    body.put(self.pixels, (j, c), value)
            with body.loop(TILE, 0, body.value(expr.minimum(columns - column * TILE, TILE))) as j:
                for c in body.vectors(self.columns, self.lanes, start, stop):
                    value = body.get_run(
                        self.pixels, (j, body.bind(body.first_lane(c) - start, width)), self.lanes
                    )
                    body.finish(self.product, value, (n, row * TILE + i, column * TILE + j, c))
