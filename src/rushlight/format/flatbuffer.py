"""FlatBuffers, written and read from a schema of `Table`s.

The reader trusts nothing, and works a column at a time: one NumPy gather reads a field of every
table in a vector. A field is known by its position in the buffer, and 0 stands for an absent one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.errors import FormatError

Positions = NDArray[np.int64]

# Offsets may share their target, so a small buffer can describe a huge value. A reader gives up
# when it has unfolded this many bytes for each byte of the buffer.
_MAX_UNFOLDING = 64


class Reader:
    """Bounds-checked access to one buffer. `subject` names it in errors."""

    def __init__(self, data: bytes, subject: str) -> None:
        self.data = data
        self._subject = subject
        self._budget = _MAX_UNFOLDING * len(data)

    def damaged(self, reason: str) -> FormatError:
        return FormatError(f"{self._subject} is damaged: {reason}.")

    def _gather(self, code: str, positions: Positions) -> NDArray[Any]:
        dtype = np.dtype(code)
        count = max(len(self.data) - dtype.itemsize + 1, 0)
        at_every_byte: NDArray[Any] = np.ndarray((count,), dtype, self.data, strides=(1,))
        try:
            return at_every_byte[positions]
        except IndexError:
            raise self.damaged("an offset points outside the table") from None

    def numbers(self, code: str, fields: Positions) -> NDArray[Any]:
        values = self._gather(code, fields)
        values[fields == 0] = 0
        return values

    def root(self) -> Positions:
        return self._gather("<u4", np.zeros(1, np.int64)).astype(np.int64)

    def follow(self, fields: Positions) -> Positions:
        targets: Positions = fields + self.numbers("<u4", fields)
        return targets

    def fields(self, tables: Positions, slots: int) -> list[Positions]:
        """For each of the first `slots` slots, the position of that field in each table."""
        vtables = tables - self.numbers("<i4", tables)
        if vtables.min(initial=0) < 0:
            raise self.damaged("an offset points outside the table")
        sizes = self.numbers("<u2", vtables)
        columns = []
        for place in range(4, 4 + 2 * slots, 2):
            offsets = self.numbers("<u2", (vtables + place) * (sizes >= place + 2))
            columns.append((tables + offsets) * (offsets != 0))
        return columns

    def spans(self, fields: Positions, item_size: int) -> tuple[Positions, Positions]:
        """The position of each vector's first item, and its number of items."""
        vectors = self.follow(fields)
        counts = self.numbers("<u4", vectors).astype(np.int64)
        starts = vectors + 4
        if (starts + counts * item_size).max(initial=0) > len(self.data):
            raise self.damaged("a vector runs past the end of the table")
        self._budget -= int(counts.sum()) * item_size
        if self._budget < 0:
            raise self.damaged("its vectors overlap without end")
        return starts, counts

    def items(self, fields: Positions, item_size: int) -> tuple[Positions, list[int]]:
        """The positions of the items of all the vectors, end to end, and each vector's length."""
        starts, counts = self.spans(fields, item_size)
        before = np.cumsum(counts) - counts
        steps = np.arange(counts.sum(), dtype=np.int64) * item_size
        return np.repeat(starts - before * item_size, counts) + steps, counts.tolist()

    def blobs(self, fields: Positions) -> list[bytes]:
        starts, counts = self.spans(fields, 1)
        data, ends = self.data, (starts + counts).tolist()
        return [data[start:end] for start, end in zip(starts.tolist(), ends, strict=True)]

    def strings(self, fields: Positions) -> list[str]:
        try:
            return list(map(bytes.decode, self.blobs(fields)))
        except UnicodeDecodeError:
            raise self.damaged("a name is not UTF-8") from None


class Type:
    """The type of a field. All but numbers are stored elsewhere, behind a 4-byte offset."""

    size = 4
    builder_name = "UOffsetTRelative"

    def write(self, builder: Any, value: Any) -> int:
        """Return what the field holds: the number, or the offset of what was written."""
        raise NotImplementedError

    def read(self, reader: Reader, fields: Positions) -> list[Any]:
        raise NotImplementedError


class Number(Type):
    def __init__(self, dtype: str) -> None:
        self.code = np.dtype(dtype).newbyteorder("<").str
        self.size = np.dtype(dtype).itemsize
        self.builder_name = dtype.capitalize()

    def write(self, builder: Any, value: int) -> int:
        return int(value)

    def read(self, reader: Reader, fields: Positions) -> list[Any]:
        return list(reader.numbers(self.code, fields).tolist())


class _String(Type):
    def write(self, builder: Any, value: str) -> int:
        return int(builder.CreateString(value))

    def read(self, reader: Reader, fields: Positions) -> list[Any]:
        return reader.strings(fields)


class _Bytes(Type):
    def write(self, builder: Any, value: bytes) -> int:
        return int(builder.CreateByteVector(value))

    def read(self, reader: Reader, fields: Positions) -> list[Any]:
        return reader.blobs(fields)


@dataclass(frozen=True)
class Vector(Type):
    """Reads as a tuple."""

    item: Type

    def write(self, builder: Any, value: Sequence[Any]) -> int:
        if isinstance(self.item, Number):
            return int(builder.CreateNumpyVector(np.array(value, self.item.code)))
        # A builder works from the back, so this leaves the items in order in the buffer.
        items = [self.item.write(builder, item) for item in reversed(value)]
        prepend = getattr(builder, f"Prepend{self.item.builder_name}")
        builder.StartVector(self.item.size, len(items), self.item.size)
        for item in items:
            prepend(item)
        return int(builder.EndVector())

    def read(self, reader: Reader, fields: Positions) -> list[Any]:
        positions, counts = reader.items(fields, self.item.size)
        items = self.item.read(reader, positions)
        vectors, start = [], 0
        for count in counts:
            vectors.append(tuple(items[start : start + count]))
            start += count
        return vectors


class Table(Type):
    """Fields in slot order: written from an object's attributes, read as `make`'s arguments."""

    def __init__(self, make: Callable[..., Any], /, **fields: Type) -> None:
        self._make = make
        self._fields = fields

    def write(self, builder: Any, value: Any) -> int:
        present = [
            (slot, field.builder_name, field.write(builder, item))
            for slot, (name, field) in enumerate(self._fields.items())
            if (item := getattr(value, name)) is not None
        ]
        builder.StartObject(len(self._fields))
        for slot, builder_name, item in present:
            # A zero is written too, so a buffer's size does not depend on its numbers.
            getattr(builder, f"Prepend{builder_name}")(item)
            builder.Slot(slot)
        return int(builder.EndObject())

    def read(self, reader: Reader, fields: Positions) -> list[Any]:
        return self._read_at(reader, reader.follow(fields))

    def _read_at(self, reader: Reader, tables: Positions) -> list[Any]:
        slots = zip(self._fields.values(), reader.fields(tables, len(self._fields)), strict=True)
        rows = zip(*(field.read(reader, column) for field, column in slots), strict=True)
        return [self._make(**dict(zip(self._fields, row, strict=True))) for row in rows]

    def encode(self, value: Any, identifier: bytes) -> bytes:
        import flatbuffers

        builder = flatbuffers.Builder(1024)
        builder.Finish(self.write(builder, value), identifier)
        return bytes(builder.Output())

    def decode(self, data: bytes, identifier: bytes, subject: str) -> Any:
        reader = Reader(data, subject)
        if data[4:8] != identifier:
            raise reader.damaged(f"it lacks the identifier {identifier.decode()}")
        return self._read_at(reader, reader.root())[0]


class Converted(Type):
    """A value that is stored as another. `load` raises ValueError for one that means nothing."""

    def __init__(
        self, stored: Type, store: Callable[[Any], Any], load: Callable[[Any], Any]
    ) -> None:
        self._stored, self._store, self._load = stored, store, load
        self.size, self.builder_name = stored.size, stored.builder_name

    def write(self, builder: Any, value: Any) -> int:
        return self._stored.write(builder, self._store(value))

    def read(self, reader: Reader, fields: Positions) -> list[Any]:
        values = self._stored.read(reader, fields)
        try:
            return [self._load(value) for value in values]
        except (ValueError, RecursionError) as error:
            raise reader.damaged(str(error)) from None


I8, I32, I64 = Number("int8"), Number("int32"), Number("int64")
U8, U32, U64 = Number("uint8"), Number("uint32"), Number("uint64")
STRING, BYTES = _String(), _Bytes()
