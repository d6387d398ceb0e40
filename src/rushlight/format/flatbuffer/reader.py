"""Bounds-checked access to a FlatBuffer.

The reader trusts nothing, and works a column at a time: one NumPy gather reads a field of every
table in a vector. A field is known by its position in the buffer, and 0 stands for an absent one.
"""

import contextlib
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.errors import FormatError

Positions = NDArray[np.int64]

# Offsets may share their target, so a small buffer can describe a huge value. A reader gives up
# when it has decoded this many bytes for each byte of the buffer.
_MAX_EXPANSION = 16


class Reader:
    """Bounds-checked access to one buffer. `subject` names it in errors."""

    def __init__(self, data: bytes | memoryview, subject: str) -> None:
        self._subject = subject
        self._budget = _MAX_EXPANSION * len(data)
        self.root = int.from_bytes(data[:4], "little")
        # With zeros at position 0, an absent field reads as 0 and an absent vector as empty.
        self._data = b"".join((bytes(8), memoryview(data)[8:]))

    def damaged(self, reason: str) -> FormatError:
        return FormatError(f"{self._subject} is damaged: {reason}.")

    def numbers(self, code: str, fields: Positions) -> NDArray[Any]:
        size = np.dtype(code).itemsize
        bits = int(np.bitwise_or.reduce(fields))  # negative or misaligned if any field is
        if bits % size:
            raise self.damaged("an offset is misaligned")
        if bits >= 0:
            values = np.frombuffer(self._data, code, len(self._data) // size)
            try:
                return values.take(fields >> (size.bit_length() - 1))
            except IndexError:
                pass
        raise self.damaged("an offset points outside the table")

    def follow(self, fields: Positions) -> Positions:
        targets: Positions = fields + self.numbers("<u4", fields)
        return targets

    def unpack(self, code: str, position: int, count: int = 1) -> tuple[int, ...]:
        """Numbers at one position, by their `struct` code: for one table, faster than a gather."""
        if position >= 0:
            with contextlib.suppress(struct.error):
                return struct.unpack_from(f"<{count}{code}", self._data, position)
        raise self.damaged("an offset points outside the table")

    def vector(self, code: str, field: int) -> tuple[int, ...]:
        start = field + self.unpack("I", field)[0]
        return self.unpack(code, start + 4, self.unpack("I", start)[0])

    def tables(self, field: int) -> Positions:
        """The positions of the tables in one vector."""
        start = field + self.unpack("I", field)[0] + 4
        end = start + 4 * self.unpack("I", start - 4)[0]
        if end > len(self._data):
            raise self.damaged("a vector runs past the end of the table")
        return self.follow(np.arange(start, end, 4, dtype=np.int64))

    def _offsets(self, vtable: int, slots: int) -> tuple[int, ...]:
        present = min(max(self.unpack("H", vtable)[0] // 2 - 2, 0), slots)
        return self.unpack("H", vtable + 4, present) + (0,) * (slots - present)

    def fields_of(self, table: int, slots: int) -> list[int]:
        """The position of each of the first `slots` fields of one table."""
        vtable = table - self.unpack("i", table)[0]
        return [offset and table + offset for offset in self._offsets(vtable, slots)]

    def fields(self, tables: Positions, slots: int) -> list[Positions]:
        """For each of the first `slots` slots, the position of that field in each table."""
        vtables = tables - self.numbers("<i4", tables)
        distinct = sorted(set(vtables.tolist()))
        rows = [self._offsets(vtable, slots) for vtable in distinct]
        if len(set(rows)) == 1:
            return [tables + offset if offset else np.zeros_like(tables) for offset in rows[0]]
        offsets = np.array(rows, np.int64).reshape(-1, slots)[np.searchsorted(distinct, vtables)].T
        return list(np.where(offsets, tables + offsets, 0))

    def _spans(self, fields: Positions, item_size: int) -> tuple[Positions, Positions]:
        """The position of each vector's first item, and its number of items."""
        vectors = self.follow(fields)
        counts = self.numbers("<u4", vectors).astype(np.int64)
        starts = vectors + 4
        if (starts + counts * item_size).max(initial=0) > len(self._data):
            raise self.damaged("a vector runs past the end of the table")
        self._budget -= int(counts.sum()) * item_size
        if self._budget < 0:
            raise self.damaged("its vectors overlap without end")
        return starts, counts

    def items(self, fields: Positions, item_size: int) -> tuple[Positions, list[int]]:
        """The positions of the items of all the vectors, end to end, and each vector's length."""
        starts, counts = self._spans(fields, item_size)
        return _ranges(starts, counts, item_size), counts.tolist()

    def blobs(self, fields: Positions) -> list[bytes]:
        starts, counts = self._spans(fields, 1)
        ends = (starts + counts).tolist()
        return [self._data[start:end] for start, end in zip(starts.tolist(), ends, strict=True)]

    def strings(self, fields: Positions) -> list[str]:
        # Gathered end to end with their closing zeros, they are decoded and split all at once.
        starts, counts = self._spans(fields, 1)
        if self.numbers("u1", starts + counts).any():
            raise self.damaged("a string does not end")
        joined = np.frombuffer(self._data, np.uint8).take(_ranges(starts, counts + 1, 1))
        try:
            texts = joined.tobytes().decode().split("\0")[:-1]
        except UnicodeDecodeError:
            raise self.damaged("a name is not UTF-8") from None
        has_inner_zeros = len(texts) != len(fields)
        return list(map(bytes.decode, self.blobs(fields))) if has_inner_zeros else texts


def _ranges(starts: Positions, counts: Positions, step: int) -> Positions:
    """`range(start, start + count * step, step)` for each pair, end to end."""
    positions = np.repeat(starts - (counts.cumsum() - counts) * step, counts)
    positions += np.arange(0, len(positions) * step, step)
    return positions
