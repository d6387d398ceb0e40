"""Reads the FlatTensor container, checking it all at once but for layouts, which wait for use."""

import re
import struct
from typing import Any

from numpy.typing import NDArray

from rushlight.errors import FormatError
from rushlight.format import foreign
from rushlight.format.files import Source, map_source
from rushlight.format.flat_tensor.layout import Layout, scalar_type_name
from rushlight.format.flatbuffer.reader import Positions, Reader

# Root offset, "FT01", "FH01", header length, FlatBuffer offset and size, segment base and size.
HEADER = struct.Struct("<I4s4sI4Q")
HEADER_LENGTH = 40
IDENTIFIER = b"FT01"
HEADER_IDENTIFIER = b"FH01"


class Container:
    """The entries of one file. Errors call it `name`, and say that it was to be `expected`."""

    def __init__(self, source: Source, expected: str = "a FlatTensor file", name: str = "") -> None:
        self._data, source_name = map_source(source)
        self.name = name or source_name
        self._check_kind(expected)
        table_end, self._base, data_size = self._read_header()
        self.table = self._data[:table_end]

        self._reader = reader = Reader(self.table, self.name)
        version, segments, entries = reader.fields_of(reader.root, 3)
        if number := reader.unpack("I", version)[0]:
            raise self._too_new(f"version {number}")
        self._read_segments(reader, reader.tables(segments), data_size)
        self._read_entries(reader, reader.tables(entries))

    def _too_new(self, version: str) -> FormatError:
        return FormatError(
            f"{self.name} is too new: its container has {version}. Upgrade Rushlight to read it."
        )

    def _check_kind(self, expected: str) -> None:
        identifiers = bytes(self._data[4:12])
        if identifiers and (IDENTIFIER + HEADER_IDENTIFIER).startswith(identifiers):
            return
        if re.fullmatch(rb"FT\d\dFH\d\d", identifiers):
            raise self._too_new(f"the identifiers {identifiers.decode()}")
        kind = foreign.identify(bytes(self._data[: foreign.HEAD_SIZE]))
        raise FormatError(f"{self.name} is {f'{kind}, ' if kind else ''}not {expected}.")

    def _read_header(self) -> tuple[int, int, int]:
        self._require_size(HEADER.size)
        *_, length, table_offset, table_size, base, data_size = HEADER.unpack_from(self._data)
        table_end = table_offset + table_size
        if length < HEADER_LENGTH or table_end < 8 + length or (data_size and base < table_end):
            raise FormatError(f"{self.name} is damaged: its header contradicts itself.")
        self._require_size(base + data_size if data_size else table_end)
        return table_end, base, data_size

    def _require_size(self, size: int) -> None:
        if len(self._data) < size:
            raise FormatError(
                f"{self.name} is truncated or damaged: "
                f"it has {len(self._data)} bytes, but needs at least {size}."
            )

    def _read_segments(self, reader: Reader, tables: Positions, data_size: int) -> None:
        offsets, sizes = (reader.numbers("<u8", column) for column in reader.fields(tables, 2))
        ends = offsets + sizes
        if (ends < offsets).any() or int(ends.max(initial=0)) > data_size:
            raise reader.damaged("a segment lies outside the file")
        if (offsets[1:] < ends[:-1]).any():
            raise reader.damaged("its segments overlap or are out of order")
        self._offsets, self._ends = offsets, ends

    def _read_entries(self, reader: Reader, tables: Positions) -> None:
        key_fields, segment_fields, layout_fields = reader.fields(tables, 3)
        keys = reader.strings(key_fields)
        self.index = dict(zip(keys, range(len(keys)), strict=True))
        if len(self.index) < len(keys):
            repeated = next(key for place, key in enumerate(keys) if self.index[key] != place)
            raise reader.damaged(f"it has the key {repeated!r} twice")
        self._segments = reader.numbers("<u4", segment_fields)
        if keys and self._segments.max() >= len(self._offsets):
            key = keys[self._segments.argmax()]
            raise reader.damaged(f"{key!r} names a segment that does not exist")
        self._layouts = reader.follow(layout_fields)

    def raw(self, key: str) -> memoryview:
        segment = self._segments[self.index[key]]
        start, end = int(self._offsets[segment]), int(self._ends[segment])
        return self._data[self._base + start : self._base + end]

    def layout(self, key: str) -> Layout | None:
        reader, table = self._reader, int(self._layouts[self.index[key]])
        if not table:
            return None
        scalar_type, sizes, dim_order = reader.fields_of(table, 3)
        dtype = scalar_type_name(reader.unpack("b", scalar_type)[0])
        return Layout(dtype, reader.vector("i", sizes), reader.vector("B", dim_order))

    def value(self, key: str) -> NDArray[Any] | memoryview:
        """The array over an entry's bytes, or the bytes themselves for a plain blob."""
        layout, raw = self.layout(key), self.raw(key)
        return raw if layout is None else layout.view(raw, f"{key!r} in {self.name}")
