"""Two operators of torchvision, which are known by their names alone."""

from rushlight.compiler.graph import Node, build, ops
from rushlight.compiler.graph.build import apply, cast, where
from rushlight.compiler.lowering.promotion import widen
from rushlight.compiler.lowering.registry import rule
from rushlight.compiler.lowering.rules.data_dependent import true_positions
from rushlight.compiler.lowering.rules.sorting import sort
from rushlight.compiler.symbolic import Scalar, Size, expr

_MOST_SAMPLES = 2**31  # torchvision counts them in an int32


@rule("torchvision::nms")
def suppress(boxes: Node, scores: Node, threshold: Scalar) -> Node:
    boxes.graph.facts.unify(boxes.shape[0], scores.shape[0])
    _, order = sort(scores, 0, descending=True)
    ranked = build.transpose(build.gather(widen(boxes), 0, order))
    kept = boxes.graph.add(ops.SuppressBoxes(expr.to_float(threshold)), ranked)
    return build.gather(order, 0, true_positions(kept))


@rule("torchvision::roi_align")
def roi_align(
    x: Node, boxes: Node, scale: Scalar, rows: Size, columns: Size, samples: int, aligned: bool
) -> Node:
    x.graph.facts.unify(boxes.shape[1], 5)
    images = build.move_axis(widen(x), 1, -1)
    number, x1, y1, x2, y2 = (
        build.take_range(cast(boxes, images.dtype), 1, k, 1) for k in range(5)
    )
    table = [number]
    for low, high, bins in ((y1, y2, rows), (x1, x2, columns)):
        start, end = (edge * scale - aligned / 2 for edge in (low, high))
        step = (end - start if aligned else apply("maximum", end - start, 1)) / bins
        count = where((step > 0) & (step < _MOST_SAMPLES), apply("ceil", step), 0)
        given = build.full(x.graph, step.shape, samples, step.dtype)
        table += [start, step, where(given > 0, given, count)]
    pooled = x.graph.add(ops.AlignRegions(rows, columns), images, build.concat(table, 1))
    return cast(build.move_axis(pooled, -1, 1), x.dtype)
