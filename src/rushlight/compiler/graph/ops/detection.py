"""What detectors do with boxes, which are `x1, y1, x2, y2`."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from rushlight.compiler.graph.operator import Operator
from rushlight.compiler.graph.types import Array, DType, TensorType
from rushlight.compiler.symbolic import Facts, Scalar, Size, expr
from rushlight.errors import RunError


@dataclass(frozen=True, eq=False)
class SuppressBoxes(Operator):
    """For boxes as `[4, count]`, best first: 1 for each that is kept, and 0 for each whose
    intersection over union with an earlier one that is kept exceeds `threshold`.
    """

    threshold: Scalar

    def infer(self, facts: Facts, boxes: TensorType) -> TensorType:
        facts.unify(boxes.shape[0], 4)
        return TensorType(DType.INT32, boxes.shape[1:])

    def evaluate(self, result: TensorType, boxes: Array) -> Array:
        low, high = boxes[:2], boxes[2:]
        areas, kept = (high - low).prod(0), np.ones(boxes.shape[1], bool)
        for i in (i for i in range(len(kept)) if kept[i]):
            sides = np.minimum(high[:, i, None], high) - np.maximum(low[:, i, None], low)
            shared = np.maximum(sides, 0).prod(0)
            overlaps = (shared / (areas[i] + areas - shared)).astype(np.float64) > self.threshold
            kept[i + 1 :] &= ~overlaps[i + 1 :]
        return kept


@dataclass(frozen=True, eq=False)
class AlignRegions(Operator):
    """The mean of bilinear samples in each bin of each region, as `[regions, *bins, channels]`.

    The images are `[batch, height, width, channels]`. A region is the number of its image, and
    then for y and for x its start, the size of a bin, and how many samples a bin has.
    """

    rows: Size
    columns: Size

    def infer(self, facts: Facts, images: TensorType, regions: TensorType) -> TensorType:
        assert images.dtype is regions.dtype and regions.shape[1] == 7
        for size in images.shape[1:3]:
            facts.require(expr.at_most(1, size))
        return images.with_shape(regions.shape[0], self.rows, self.columns, images.shape[3])

    def evaluate(self, result: TensorType, images: Array, regions: Array) -> Array:
        means = np.zeros(result.static_shape)
        for mean, (number, *axes) in zip(means, regions, strict=True):
            if not 0 <= (image := int(number)) < len(images):
                raise RunError(
                    f"index {image} is out of range for a dimension of size {len(images)}."
                )
            down = _sample_weights(images.shape[1], len(mean), *axes[:3])
            across = _sample_weights(images.shape[2], mean.shape[1], *axes[3:])
            mean[:] = np.einsum("py,yxc,qx->pqc", down, images[image], across, optimize=True)
        return means


def _sample_weights(size: int, bins: int, start: float, step: float, samples: float) -> Array:
    weights = np.zeros((bins, size))
    for number, sample in itertools.product(range(bins), range(int(samples))):
        place = start + number * step + (sample + 0.5) * step / samples
        if -1 <= place <= size:
            place = min(max(place, 0), size - 1)
            low = math.floor(place)
            weights[number, low] += (1 - (place - low)) / samples
            weights[number, min(low + 1, size - 1)] += (place - low) / samples
    return weights
