"""The dot product of a group of codes, in the instructions that each kind of vector unit has.

Each lane of a vector of words is a column, and holds four steps of its depth.
"""

from collections.abc import Callable, Sequence
from functools import cache, reduce

from rushlight.compiler.graph import DType
from rushlight.compiler.graph.ops.quantised import GROUP_WORDS
from rushlight.compiler.kernels.loop_ir import LoopOp, Value, VectorUnit


def takes_signed_weights(unit: VectorUnit, bits: int) -> bool:
    """If not, each product is too large by the zero code times the row's code."""
    return bits == 8 and unit.byte_dot in (LoopOp.DOT_SIGNED_BYTES, None)


def unpacked(words: Sequence[Value], bits: int) -> list[Value]:
    """A group's stored words, as words that hold one code in each byte."""
    if bits == 4:
        return [(word >> shift) & 0x0F0F0F0F for shift in (0, 4) for word in words]
    if takes_signed_weights(words[0].builder.unit, bits):
        return [word ^ (0x80808080 - 2**32) for word in words]
    return list(words)


def _bytes(words: Value) -> Value:
    return words.builder.pure(LoopOp.BITCAST, (words,), DType.INT8, 4 * words.lanes)


def _add_neighbours(x: Value) -> Value:
    even, odd = (x.builder.shuffle(x, x, range(first, x.lanes, 2)) for first in (0, 1))
    return even + odd


def _row_words(record: Value, lanes: int) -> Callable[[int], Value]:
    """Gives a step's word in every lane. The narrowest units pick a lane faster than they load."""
    builder = record.builder

    @cache
    def load(step: int, count: int) -> Value:
        return builder.load(builder.offset(record, step, DType.INT32), DType.INT32, count)

    def word(step: int) -> Value:
        if lanes > 4:
            return builder.coerce(load(step, 1), DType.INT32, lanes)
        words = load(step - step % lanes, lanes)
        return builder.shuffle(words, words, [step % lanes] * lanes)

    return word


def group_products(columns: Sequence[Sequence[Value]], record: Value, bits: int) -> list[Value]:
    """The int32 sums for each vector of columns, from its words and the address of the row's."""
    builder, lanes = record.builder, columns[0][0].lanes
    kind, word = builder.unit.byte_dot, _row_words(record, lanes)

    def operands(step: int) -> list[tuple[Value, Value]]:
        return [(_bytes(words[step]), _bytes(word(step))) for words in columns]

    if kind in (LoopOp.DOT_MIXED_BYTES, LoopOp.DOT_SIGNED_BYTES):
        sums = [builder.constant(0, DType.INT32, lanes)] * len(columns)
        for step in range(GROUP_WORDS):
            sums = [
                builder.pure(kind, (total, *pair), DType.INT32, lanes)
                for total, pair in zip(sums, operands(step), strict=True)
            ]
        return sums

    def multiply(weights: Value, codes: Value) -> Value:
        if kind is LoopOp.DOT_BYTE_PAIRS:
            return builder.pure(kind, (weights, codes), DType.INT16, 2 * lanes)
        return weights.to(DType.INT16) * codes.to(DType.INT16)

    def short_sums(steps: range) -> list[Value]:
        sums = [multiply(*pair) for pair in operands(steps[0])]
        for step in steps[1:]:
            sums = [s + multiply(*pair) for s, pair in zip(sums, operands(step), strict=True)]
        if kind is None:
            return [_add_neighbours(_add_neighbours(s).to(DType.INT32)) for s in sums]
        ones = builder.constant(1, DType.INT16, 2 * lanes)
        return [builder.pure(LoopOp.DOT_SHORT_PAIRS, (s, ones), DType.INT32, lanes) for s in sums]

    # A row's scale leaves room in 16 bits for every other step. Small weights leave room for all.
    parts = bits // 4
    halves = [short_sums(range(first, GROUP_WORDS, parts)) for first in range(parts)]
    return [reduce(Value.__add__, sums) for sums in zip(*halves, strict=True)]
