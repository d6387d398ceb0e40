"""3×3 convolution by Winograd's F(4×4, 3×3): 36 multiplications for a tile of 16 outputs.

In one dimension, `outputs = OUTPUT @ ((FILTER @ taps) * (INPUT @ pixels))`.
"""

from dataclasses import dataclass

import numpy as np

from rushlight.compiler.graph.operator import Operator
from rushlight.compiler.graph.ops.products import Conv
from rushlight.compiler.graph.ops.views import window_count
from rushlight.compiler.graph.types import Array, TensorType
from rushlight.compiler.symbolic import Facts, Size

TILE = 4
SPAN = 6

# Beside infinity. Points that are nearly each other's reciprocals lose less than 1 and 2 do.
_POINTS = np.array([0, 0.625, -0.625, 1.5, -1.5])


def _evaluation(terms: int) -> Array:
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


_ROOTS = [*(np.delete(_POINTS, point) for point in range(SPAN - 1)), _POINTS]
INPUT = np.array([np.pad(np.poly(roots)[::-1], (0, SPAN - 1 - len(roots))) for roots in _ROOTS])
OUTPUT = _evaluation(TILE).T
FILTER = _evaluation(3) / np.diag(INPUT @ _evaluation(SPAN).T)[:, None]


@dataclass(frozen=True, eq=False)
class WinogradConv(Operator):
    """`[batch, height, width, channels]` by filters, transformed and packed as `[36, in, out]`.

    The transforms mix all the pixels of a patch, so a patch that would show it is convolved
    directly, with the packed `[9, in, out]` taps. The last operand says whether the taps are
    *irregular*: mostly exact, as whole numbers and zeros are, so that results may be exact too.
    """

    padding: tuple[tuple[Size, Size], ...]
    columns: Size

    def infer(self, facts: Facts, x: TensorType, filters: TensorType, *_: TensorType) -> TensorType:
        facts.unify(x.shape[3], filters.shape[2])
        sizes = (size + sum(pads) for size, pads in zip(x.shape[1:3], self.padding, strict=True))
        return x.with_shape(
            x.shape[0], *(window_count(facts, n, 3, 1, 1) for n in sizes), self.columns
        )

    def evaluate(self, result: TensorType, x: Array, _: Array, packed: Array, *__: Array) -> Array:
        batch, height, width, columns = result.static_shape
        count, panels, channels, lanes = packed.shape
        taps = packed.swapaxes(1, 2).reshape(count, channels, panels * lanes)[..., :columns]
        weight = taps.reshape(3, 3, channels, columns).transpose(3, 2, 0, 1)
        direct = Conv((1, 1), self.padding, (1, 1))
        shape = result.with_shape(batch, columns, height, width)
        return direct.evaluate(shape, x.transpose(0, 3, 1, 2), weight).transpose(0, 2, 3, 1)
