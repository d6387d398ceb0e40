"""FlatBuffers, written and read from a schema of `Table`s."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rushlight.format.flatbuffer.reader import Positions, Reader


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
        return self._read_at(reader, np.array([reader.root], np.int64))[0]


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
