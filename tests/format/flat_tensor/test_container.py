import struct

import numpy as np
import pytest

from rushlight.errors import FormatError
from rushlight.format.flat_tensor.container import Container
from rushlight.format.flat_tensor.container_writer import Entry, Segment, encode_table
from rushlight.format.flat_tensor.layout import Layout
from rushlight.format.flatbuffer.reader import Reader
from rushlight.format.flatbuffer.tables import STRING, Vector


def container_bytes(entries, segments):
    table, base = encode_table(entries, segments, 16)
    return bytearray(table.ljust(base, b"\0") + bytes(range(64)))


def good_bytes():
    entries = [Entry("blob", 0), Entry("größe", 1, Layout("int16", [2, 4], [1, 0]))]
    return container_bytes(entries, [Segment(0, 5), Segment(16, 16)])


@pytest.mark.parametrize(
    ("entries", "segments", "message"),
    [
        ([Entry("a", 1)], [Segment(0, 4)], "'a' names a segment that does not exist"),
        ([Entry("a", 0), Entry("a", 0)], [Segment(0, 4)], "the key 'a' twice"),
        ([], [Segment(0, 8), Segment(4, 8)], "overlap"),
        ([], [Segment(0, 65)], "truncated"),
        ([], [Segment(0, 2**40), Segment(0, 8)], "outside the file"),
        ([], [Segment(2**64 - 4, 8), Segment(16, 8)], "outside the file"),
    ],
)
def test_a_table_that_breaks_the_rules_is_refused(entries, segments, message):
    with pytest.raises(FormatError, match=message):
        Container(container_bytes(entries, segments))


def test_newer_identifiers_are_too_new_and_a_longer_header_is_accepted():
    data = good_bytes()
    struct.pack_into("<I", data, 12, 48)
    assert Container(data).raw("blob") == bytes(range(5))
    data[4:8] = b"FT02"
    with pytest.raises(FormatError, match="too new"):
        Container(data)


@pytest.mark.parametrize("value", [0x00, 0x7F, 0xFF])
def test_no_changed_byte_raises_anything_but_a_format_error(value):
    good = good_bytes()
    refused = 0
    for place in range(len(good)):
        data = good.copy()
        data[place] = value
        try:
            container = Container(data)
            for key in container.index:
                assert container.value(key).nbytes <= 32
        except FormatError:
            refused += 1
    assert refused > 30


def test_a_small_buffer_cannot_unfold_into_a_huge_value():
    count = 1000
    offsets = [4 * (count - place) for place in range(count)]  # all to one long string
    vector = struct.pack(f"<8x2I{count}II", 4, count, *offsets, 4000) + b"x" * 4000 + b"\0"
    with pytest.raises(FormatError, match="overlap without end"):
        Vector(STRING).read(Reader(vector, "the data"), np.array([8]))
