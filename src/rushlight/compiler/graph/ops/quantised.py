"""Narrow forms of weights and rows, and the product of the integer ones.

Depth is cut into groups of `GROUP` elements, and four bytes make a word. A weight is
`scale * (code - 2**(bits - 1))` with an unsigned code. A row's element is `scale * code` with a
signed one.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rushlight.compiler.graph.operator import Operator
from rushlight.compiler.graph.ops.products import PANEL_WIDTH
from rushlight.compiler.graph.types import Array, DType, TensorType
from rushlight.compiler.symbolic import Facts

GROUP = 32
GROUP_WORDS = GROUP // 4

# A group of a row is a record of its codes and then three float32: its scale, and what takes the
# zero code back out of its product with 4-bit weights, and out of the row's so far with 8-bit ones.
SCALE_WORD, GROUP_OFFSET_WORD, ROW_OFFSET_WORD = range(GROUP_WORDS, GROUP_WORDS + 3)
RECORD_WORDS = GROUP_WORDS + 3

# Without a dot product instruction, 8 products share a 16-bit sum: those of the elements whose
# positions agree in bits 1 and 2. A row's scale keeps their positive codes, and their negative
# ones, within 128 in all, so weights of up to 255 cannot overflow it. Rounding may add 8 halves.
# The limit is a multiple of 8, 6 and 5, so that a row of ones, or of ones and zeros, fares well.
ROW_CODE_LIMIT = 120.0
LEAST_PEAK = 1e-30  # so that the reciprocal of a scale is finite

# The codes that a 4-bit group's largest element is tried at. Past 8, it is clipped.
_PEAK_CODES = (7.0, 7.4, 7.8, 8.2, 8.6, 9.0)
_LEAST_DEPTH_SCALE = 2.0**-12
_CHUNK_ELEMENTS = 1 << 16  # worked on at a time, to stay in cache


class UnfitWeightError(ValueError):
    """A weight has a value that its form cannot hold."""


def zero_code(bits: int) -> int:
    return 1 << (bits - 1)


def _chunks(matrix: Array) -> Iterator[tuple[slice, Array]]:
    step = max(_CHUNK_ELEMENTS // matrix.shape[1], 1)
    for start in range(0, len(matrix), step):
        yield slice(start, start + step), matrix[start : start + step].astype(np.float32, order="C")


@dataclass(frozen=True, eq=False)
class StoreAs(Operator):
    """A weight in another float type, which must hold it."""

    dtype: DType

    def infer(self, facts: Facts, x: TensorType) -> TensorType:
        return TensorType(self.dtype, x.shape)

    def evaluate(self, result: TensorType, x: Array) -> Array:
        stored = x.astype(self.dtype.numpy, order="C")
        if (lost := np.isinf(stored)).any() and np.isfinite(x[lost]).any():
            largest = np.abs(x[lost & np.isfinite(x)]).max()
            raise UnfitWeightError(f"reaches {float(largest):.3g}, too much for {self.dtype.value}")
        return stored


@dataclass(frozen=True, eq=False)
class DepthScales(Operator):
    """How large the weights `[..., depth]` are at each step of depth, relative to the largest."""

    def infer(self, facts: Facts, x: TensorType) -> TensorType:
        return TensorType(DType.FLOAT32, x.shape[-1:])

    def evaluate(self, result: TensorType, x: Array) -> Array:
        squares = np.zeros(x.shape[-1])
        for _, rows in _chunks(x.reshape(-1, x.shape[-1])):
            squares += np.square(rows, dtype=np.float64).sum(0)
        return np.asarray(np.sqrt(squares / (squares.max() or 1)).clip(_LEAST_DEPTH_SCALE))


@dataclass(frozen=True, eq=False)
class WeightScales(Operator):
    """For `[columns, depth]`: at 8 bits a float32 for each column, and at 4 bits a bfloat16 for
    each group, chosen for the least squared error.
    """

    bits: int

    def infer(self, facts: Facts, x: TensorType) -> TensorType:
        columns, depth = x.static_shape
        assert depth % GROUP == 0
        if self.bits == 8:
            return TensorType(DType.FLOAT32, (columns, 1))
        return TensorType(DType.BFLOAT16, (columns, depth // GROUP))

    def evaluate(self, result: TensorType, x: Array) -> Array:
        scales = np.empty(result.static_shape, np.float32)
        for part, rows in _chunks(x):
            if self.bits == 8:
                scales[part] = np.abs(rows).max(1, keepdims=True) / 127
            else:
                groups = np.ascontiguousarray(rows.reshape(-1, GROUP).T)
                scales[part] = _fitted_scales(groups).reshape(len(rows), -1)
        if not np.isfinite(scales).all():
            raise UnfitWeightError(f"is not finite everywhere, so it cannot be int{self.bits}")
        return scales


def _fitted_scales(groups: Array) -> Array:
    """Of `[GROUP, count]`. The sign puts a group's largest element on the longer side of -8..7."""
    high, low = groups.max(0), groups.min(0)
    peak = np.where(high > -low, high, low)
    unit = groups / np.where(peak == 0, 1, -peak)
    best, best_gain = np.zeros_like(peak), np.zeros_like(peak)
    for peak_code in _PEAK_CODES:
        codes = np.rint(unit * peak_code).clip(-8, 7)
        along = (codes * unit).sum(0)
        scale = along / np.maximum((codes * codes).sum(0), 1)
        best = np.where(scale * along > best_gain, scale, best)
        best_gain = np.maximum(scale * along, best_gain)
    return np.asarray(best * -peak)


@dataclass(frozen=True, eq=False)
class WeightCodes(Operator):
    """The words of `[columns, depth]`, given its scales. At 4 bits, the first half of a group is
    in the low halves of its bytes, and the second half in the high ones.
    """

    bits: int

    def infer(self, facts: Facts, x: TensorType, scales: TensorType) -> TensorType:
        return TensorType(DType.INT32, (x.shape[0], x.shape[1] * self.bits // 32))

    def evaluate(self, result: TensorType, x: Array, scales: Array) -> Array:
        words, zero = np.empty(result.static_shape, np.int32), zero_code(self.bits)
        least = -127 if self.bits == 8 else -8
        for part, rows in _chunks(x):
            scale = scales[part, :, None].astype(np.float32)
            exact = rows.reshape(*scale.shape[:2], -1) / np.where(scale == 0, 1, scale)
            codes = (np.rint(exact).clip(least, zero - 1) + zero).astype(np.uint8)
            if self.bits == 4:
                codes = codes[..., : GROUP // 2] | codes[..., GROUP // 2 :] << 4
            words[part] = codes.reshape(len(rows), -1).view(np.int32)
        return words


@dataclass(frozen=True, eq=False)
class QuantiseRows(Operator):
    """`[..., depth]` as `[..., groups, RECORD_WORDS]`. What is not finite makes its scale NaN."""

    def infer(self, facts: Facts, x: TensorType) -> TensorType:
        assert x.dtype is DType.FLOAT32 and x.shape[-1] % GROUP == 0
        return TensorType(DType.INT32, (*x.shape[:-1], x.shape[-1] // GROUP, RECORD_WORDS))

    def evaluate(self, result: TensorType, x: Array) -> Array:
        """It adds in the kernel's order, since a last bit can change a code."""
        groups = np.ascontiguousarray(x).reshape(*result.static_shape[:-1], GROUP)

        def shared_sums(values: Array) -> Array:
            values = values[..., :16] + values[..., 16:]
            values = values[..., :8] + values[..., 8:]
            return np.asarray(values[..., ::2] + values[..., 1::2])

        doubled = shared_sums(np.abs(groups)) + np.abs(shared_sums(groups))
        peak = np.maximum(doubled + doubled * 0, LEAST_PEAK).max(-1, keepdims=True)
        scale = peak * np.float32(0.5 / ROW_CODE_LIMIT)
        codes = np.rint(groups * (np.float32(2 * ROW_CODE_LIMIT) / peak))
        sums = codes.sum(-1, keepdims=True) * scale
        parts = (
            codes.astype(np.int8),
            scale,
            sums * -zero_code(4),
            sums.cumsum(-2) * -zero_code(8),
        )
        return np.concatenate([part.view(np.int32) for part in parts], -1)


@dataclass(frozen=True, eq=False)
class IntegerContract(Operator):
    """Records `[rows..., window..., groups, RECORD_WORDS]` times packed words.

    At 4 bits, the packed scales follow. At 8 the result is yet to be scaled by column.
    """

    bits: int
    window_rank: int
    columns: int

    def infer(self, facts: Facts, records: TensorType, *weights: TensorType) -> TensorType:
        assert len(weights) == (2 if self.bits == 4 else 1)
        return TensorType(DType.FLOAT32, (*records.shape[: -2 - self.window_rank], self.columns))

    def evaluate(self, result: TensorType, records: Array, words: Array, *scales: Array) -> Array:
        def columns(panels: Array) -> Array:
            flat = panels.swapaxes(1, 2).reshape(len(panels) * PANEL_WIDTH, -1)
            return np.ascontiguousarray(flat[: self.columns])

        codes = columns(words).view(np.uint8).reshape(self.columns, -1, GROUP * self.bits // 8)
        if self.bits == 4:
            codes = np.concatenate([codes & 15, codes >> 4], -1)
        weights = codes.astype(np.float64) - zero_code(self.bits)
        for scale in scales:
            weights *= columns(scale).astype(np.float64)[..., None]
        records = np.ascontiguousarray(records).reshape(-1, codes.shape[1], RECORD_WORDS)
        row_scales = records.view(np.float32)[..., SCALE_WORD, None].astype(np.float64)
        rows = records.view(np.int8)[..., :GROUP] * row_scales
        return np.tensordot(rows, weights, ((1, 2), (1, 2))).reshape(result.static_shape)
