"""The schedules that work on boxes: greedy suppression, and aligned pooling of regions."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

from rushlight.compiler.graph import DType, ops
from rushlight.compiler.kernels.elementwise.index_functions import Body, Tiling
from rushlight.compiler.kernels.elementwise.pointwise import grain
from rushlight.compiler.kernels.loop_ir import Value
from rushlight.compiler.symbolic import Size, expr
from rushlight.format.executable.abi import KernelStatus

BIN_WORK = 32  # for one channel, at the usual four samples


def suppress_boxes(body: Body) -> Tiling:
    """Each box that is kept strikes out the later ones, a vector at a time."""
    op, (boxes,) = body.root.op, body.root.operands
    assert isinstance(op, ops.SuppressBoxes)
    count, lanes = boxes.shape[1], body.unit.lanes(boxes.dtype)

    def box(number: Size) -> list[Value]:
        x1, y1, x2, y2 = (body.get(body.buffers[boxes], side, number) for side in range(4))
        return [x1, y1, x2, y2, (x2 - x1) * (y2 - y1)]

    with body.tiles(1):
        for number in body.vectors(count, lanes):
            body.put(body.result, (number,), 1)
        with body.loop(count) as best, body.when(body.get(body.result, best).differs(0)):
            a, place = box(best), body.value(best)
            for other in body.vectors(count, lanes, place & -lanes):
                b = box(other)
                width, height = (a[k + 2].at_most(b[k + 2]) - a[k].at_least(b[k]) for k in (0, 1))
                shared = (width > 0).select(width, 0) * (height > 0).select(height, 0)
                overlap = (shared / (a[4] + b[4] - shared)).to(DType.FLOAT64)
                struck = (overlap > body.value(op.threshold)) & (body.value(other) > place)
                body.put(body.result, (other,), struck.select(0, body.get(body.result, other)))
    return Tiling(1, 1)


@contextmanager
def _samples(
    body: Body, size: Size, number: Size, start: Value, step: Value, count: Value
) -> Iterator[list[tuple[Size, Value]]]:
    """A loop over a bin's samples that are in the image along one axis: two pixels and weights."""
    dtype, last = start.dtype, body.value(size - 1)
    with body.count(0, count.to(DType.INT64)) as sample:
        place = (
            start + body.value(number).to(dtype) * step + (sample.to(dtype) + 0.5) * step / count
        )
        with body.when((place >= -1) & (place <= body.value(size).to(dtype))):
            place = place.at_least(0).at_most(last.to(dtype))
            low = place.to(DType.INT64).at_most(last)
            share = place - low.to(dtype)
            high = (low + 1).at_most(last)
            yield [(body.bind(low, size), 1 - share), (body.bind(high, size), share)]


def align_regions(body: Body) -> Tiling:
    """A tile is one bin, and the lanes run along its channels."""
    images, regions = body.root.operands
    (batch, height, width, channels), bins = images.shape, body.root.shape[:3]
    pixels, lanes = body.buffers[images], body.unit.lanes(images.dtype)
    with body.grid(bins) as (region, row, column):
        number, *axes = (body.get(body.buffers[regions], region, k) for k in range(7))
        given, limit = number.to(DType.INT64), body.value(batch)
        body.fail_if((given < 0) | (given >= limit), KernelStatus.INDEX_OUT_OF_RANGE, given, limit)
        image = body.bind(given, batch)
        for channel in body.vectors(channels, lanes):
            body.put(body.result, (region, row, column, channel), 0)
        with (
            _samples(body, height, row, *axes[:3]) as down,
            _samples(body, width, column, *axes[3:]) as across,
        ):
            for channel in body.vectors(channels, lanes):
                total = body.get(body.result, region, row, column, channel)
                for (y, upright), (x, level) in itertools.product(down, across):
                    pixel = body.get(pixels, image, y, x, channel)
                    total = pixel.multiply_add(upright * level, total)
                body.put(body.result, (region, row, column, channel), total)
        for channel in body.vectors(channels, lanes):
            index = (region, row, column, channel)
            mean = body.get(body.result, *index) / (axes[2] * axes[5]).at_least(1)
            body.put(body.result, index, mean)
    return Tiling(expr.product(bins), grain(channels * BIN_WORK))
