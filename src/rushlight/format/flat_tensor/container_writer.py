"""Writes the FlatTensor container, streaming segments from the caller's arrays."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rushlight.format.flat_tensor import container
from rushlight.format.flat_tensor.layout import Layout, scalar_type_name, scalar_type_number
from rushlight.format.flatbuffer import tables

DEFAULT_ALIGNMENT = 128
_CHUNK_SIZE = 8 << 20  # the most bytes that are copied at once
_INSERTED = 48  # the header and its padding, which go in after the FlatBuffer's first 8 bytes


class Segment(NamedTuple):
    offset: int
    size: int


class Entry(NamedTuple):
    key: str
    segment: int
    layout: Layout | None = None


class _Root(NamedTuple):
    version: int
    segments: Sequence[Segment]
    entries: Sequence[Entry]


_LAYOUT = tables.Table(
    Layout,
    dtype=tables.Converted(tables.I8, scalar_type_number, scalar_type_name),
    sizes=tables.Vector(tables.I32),
    dim_order=tables.Vector(tables.U8),
)
_ROOT = tables.Table(
    _Root,
    version=tables.U32,
    segments=tables.Vector(tables.Table(Segment, offset=tables.U64, size=tables.U64)),
    entries=tables.Vector(
        tables.Table(Entry, key=tables.STRING, segment=tables.U32, layout=_LAYOUT)
    ),
)


def round_up(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment


def append_segment(segments: list[Segment], size: int, alignment: int) -> int:
    """Place a segment after the last one, and return its index."""
    segments.append(Segment(round_up(_end(segments), alignment), size))
    return len(segments) - 1


def _end(segments: Sequence[Segment]) -> int:
    return segments[-1].offset + segments[-1].size if segments else 0


def encode_table(
    entries: Sequence[Entry], segments: Sequence[Segment], alignment: int, reserved: int = 0
) -> tuple[bytes, int]:
    """The table with its header, and the segment base, which is at least `reserved`."""
    buffer = _ROOT.encode(_Root(0, segments, entries), container.IDENTIFIER)
    base = round_up(max(len(buffer) + _INSERTED, reserved), alignment)
    root = int.from_bytes(buffer[:4], "little") + _INSERTED
    sizes = (container.HEADER_LENGTH, _INSERTED, len(buffer), base, _end(segments))
    header = container.HEADER.pack(root, container.IDENTIFIER, container.HEADER_IDENTIFIER, *sizes)
    return header.ljust(8 + _INSERTED, b"\0") + buffer[8:], base


def chunks(array: NDArray[Any]) -> Iterator[memoryview]:
    """An array's elements as little-endian bytes in row-major order, a bounded piece at a time."""
    if array.nbytes <= _CHUNK_SIZE:
        flat = np.ascontiguousarray(array).reshape(-1)
        yield (flat.byteswap() if flat.dtype.byteorder == ">" else flat).view(np.uint8).data
    elif (rows := _CHUNK_SIZE // (array.nbytes // len(array))) == 0:
        for row in array:
            yield from chunks(row)
    else:
        for start in range(0, len(array), rows):
            yield from chunks(array[start : start + rows])


class Stream:
    """Writes pieces at rising positions, counted from where the file stood, with zeros between."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.position = 0

    def write_at(self, position: int, pieces: Iterable[bytes | memoryview]) -> None:
        while self.position < position:
            self._write(bytes(min(position - self.position, _CHUNK_SIZE)))
        for piece in pieces:
            self._write(piece)

    def _write(self, piece: bytes | memoryview) -> None:
        rest = memoryview(piece)
        self.position += len(rest)
        while rest:  # an unbuffered file may take less than it is given
            rest = rest[self._file.write(rest) :]
