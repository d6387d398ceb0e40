"""ExecuTorch's own serializer and runtime, against our files and our reader."""

import struct

import numpy as np
import pytest
import torch
from executorch.exir import ExecutorchBackendConfig, to_edge
from executorch.exir._serialize._cord import Cord
from executorch.exir._serialize.data_serializer import DataEntry, DataPayload
from executorch.exir.scalar_type import ScalarType
from executorch.exir.tensor_layout import TensorLayout
from executorch.extension.flat_tensor.serialize.serialize import (
    FlatTensorConfig,
    FlatTensorSerializer,
    _deserialize_to_flat_tensor,
)
from executorch.extension.pybindings import portable_lib

from rushlight import ptd
from rushlight.format.foreign import identify
from rushlight.format.rush import bundle
from tests.format.sample_program import DEBUG, EXECUTABLE, weights

ALIGNMENTS = [128, 1024, 4096]
A, B, C = b"\x11" * 4, b"\x22" * 32, b"\x33" * 17

CHANNELS_LAST = np.arange(24, dtype=np.float32).reshape(1, 3, 4, 2).transpose(0, 3, 1, 2)
VALUES = {
    "größe": CHANNELS_LAST,
    "scalar": np.array(7, np.int64),
    "empty": np.zeros((0, 2), np.uint8),
    "blob": C,
}
ENTRIES = {
    "größe": (
        np.arange(24, dtype=np.float32).tobytes(),
        TensorLayout(ScalarType.FLOAT, [1, 2, 3, 4], [0, 2, 3, 1]),
    ),
    "scalar": (struct.pack("<q", 7), TensorLayout(ScalarType.LONG, [], [])),
    "empty": (b"", TensorLayout(ScalarType.BYTE, [0, 2], [0, 1])),
    "blob": (C, None),
}


def their_entries(path):
    payload = FlatTensorSerializer().deserialize(Cord(path.read_bytes()))
    return {
        key: (payload.buffers[entry.buffer_index], entry.tensor_layout)
        for key, entry in payload.named_data.items()
    }


def their_file(entries, alignment=128):
    named = {
        key: DataEntry(index, 1, layout) for index, (key, (_, layout)) in enumerate(entries.items())
    }
    payload = DataPayload([data for data, _ in entries.values()], named)
    return bytes(FlatTensorSerializer(FlatTensorConfig(alignment)).serialize(payload))


@pytest.mark.parametrize("alignment", ALIGNMENTS)
def test_executorch_reads_what_we_write(tmp_path, alignment):
    ptd.save(tmp_path / "w.ptd", VALUES, alignment)
    assert their_entries(tmp_path / "w.ptd") == ENTRIES


@pytest.mark.parametrize("alignment", ALIGNMENTS)
def test_we_read_what_executorch_writes(alignment):
    file = ptd.open(their_file(ENTRIES, alignment))
    assert list(file) == list(VALUES) and file["blob"] == C
    for key in ("größe", "scalar", "empty"):
        np.testing.assert_array_equal(file[key], VALUES[key], strict=True)


def test_a_file_with_no_entries_goes_both_ways(tmp_path):
    ptd.save(tmp_path / "w.ptd", {})
    assert their_entries(tmp_path / "w.ptd") == {} == dict(ptd.open(their_file({})))


def test_scalar_types_have_executorchs_numbers(tmp_path):
    theirs = {
        "uint8": "BYTE", "int8": "CHAR", "int16": "SHORT", "int32": "INT", "int64": "LONG",
        "float16": "HALF", "float32": "FLOAT", "float64": "DOUBLE", "bool": "BOOL",
        "qint8": "QINT8", "quint8": "QUINT8", "qint32": "QINT32", "bfloat16": "BFLOAT16",
        "bits16": "BITS16", "uint16": "UINT16", "uint32": "UINT32", "uint64": "UINT64",
        "float8_e5m2": "FLOAT8E5M2", "float8_e4m3fn": "FLOAT8E4M3FN",
        "float8_e5m2fnuz": "FLOAT8E5M2FNUZ", "float8_e4m3fnuz": "FLOAT8E4M3FNUZ",
    }  # fmt: skip
    store = ptd.Store()
    for name in theirs:
        store.add(name, b"", layout=ptd.Layout(name, [0]))
    store.save(tmp_path / "w.ptd")
    entries = their_entries(tmp_path / "w.ptd")
    assert {name: layout.scalar_type.name for name, (_, layout) in entries.items()} == theirs


@pytest.mark.parametrize("alignment", ALIGNMENTS)
def test_the_worked_example_has_its_offsets(tmp_path, alignment):
    store = ptd.Store()
    store.add("fqn1", A, 0, ptd.Layout("float32", [1, 1, 1], [0, 1, 2]))
    store.add("fqn2", A, 0, ptd.Layout("float32", [1, 1, 1], [0, 1, 2]))
    store.add("fqn3", B, 0, ptd.Layout("int32", [2, 2, 2], [0, 1]))
    store.add("key0", C, 64)
    store.save(tmp_path / "w.ptd", alignment=alignment)

    data = (tmp_path / "w.ptd").read_bytes()
    magic, length, offset, size, base, data_size = struct.unpack_from("<8sI4Q", data, 4)
    assert (magic, length, offset, data[48:56]) == (b"FT01FH01", 40, 48, bytes(8))
    assert (base, data_size) == (-(-(offset + size) // alignment) * alignment, 2 * alignment + 17)
    assert data[base:] == A.ljust(alignment, b"\0") + B.ljust(alignment, b"\0") + C

    table = _deserialize_to_flat_tensor(data[: offset + size])
    segments = [(segment.offset, segment.size) for segment in table.segments]
    assert segments == [(0, 4), (alignment, 32), (2 * alignment, 17)]
    entries = [(entry.key, entry.segment_index) for entry in table.named_data]
    assert entries == [("fqn1", 0), ("fqn2", 0), ("fqn3", 1), ("key0", 2)]


def test_a_rush_file_survives_a_trip_through_executorch(tmp_path):
    bundle.write(tmp_path / "m.rush", EXECUTABLE, DEBUG, weights())
    entries = their_entries(tmp_path / "m.rush")
    assert entries[".rushlight/recipe"] == (EXECUTABLE.recipe, None)
    assert entries["steps"] == ENTRIES["scalar"]

    rewritten = bundle.read(their_file(entries, 4096))
    assert rewritten.executable == EXECUTABLE
    assert [array.tolist() for array in rewritten.weights()] == [w.tolist() for w in weights()]


def test_executorchs_runtime_runs_on_weights_that_we_rewrote(tmp_path):
    module, x = torch.nn.Linear(4, 3), torch.randn(2, 4)
    edge = to_edge(torch.export.export(module, (x,)))
    program = edge.to_executorch(ExecutorchBackendConfig(external_constants=True))
    (tmp_path / "m.pte").write_bytes(program.buffer)
    program.write_tensor_data_to_file(tmp_path)
    assert identify(program.buffer) == "an ExecuTorch program (.pte)"

    with ptd.open(next(tmp_path.glob("*.ptd"))) as theirs:
        ptd.save(tmp_path / "doubled.ptd", {key: 2 * theirs[key] for key in theirs}, 1024)
    loaded = portable_lib._load_for_executorch(
        str(tmp_path / "m.pte"), data_path=str(tmp_path / "doubled.ptd")
    )
    torch.testing.assert_close(loaded.forward((x,))[0], 2 * module(x))
