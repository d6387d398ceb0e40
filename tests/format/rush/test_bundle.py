import dataclasses
import io
import struct
import subprocess
import sys
import weakref
import zlib

import numpy as np
import pytest
from blake3 import blake3

from rushlight.errors import FormatError, InputError
from rushlight.format.executable import schema
from rushlight.format.executable.program import Weight
from rushlight.format.flat_tensor.container import Container
from rushlight.format.rush import bundle, records
from tests.format.sample_program import DEBUG, DESCRIPTION, EXECUTABLE, weights


def written(executable=EXECUTABLE):
    file = io.BytesIO()
    bundle.write(file, executable, DEBUG, weights())
    return file.getvalue()


def contents(arrays):
    return [(array.dtype, array.shape, array.tobytes()) for array in arrays]


def test_a_program_reads_back_as_it_was_written():
    result = bundle.read(written())
    assert (result.executable, result.debug) == (EXECUTABLE, DEBUG)
    assert contents(result.weights()) == contents(weights())


def test_equal_input_gives_equal_bytes_wherever_it_is_written(tmp_path):
    first = bundle.read(written())
    bundle.write(tmp_path / "m.rush", first.executable, first.debug, first.weights())
    assert (tmp_path / "m.rush").read_bytes() == written()

    file = io.BytesIO()
    file.write(b"before")
    bundle.write(file, EXECUTABLE, DEBUG, weights())
    file.write(b"after")
    assert file.getvalue() == b"before" + written() + b"after"


def test_weights_are_aligned_views_and_equal_ones_share_memory(tmp_path):
    bundle.write(tmp_path / "m.rush", EXECUTABLE, DEBUG, weights())
    arrays = list(bundle.read(tmp_path / "m.rush").weights())
    assert np.shares_memory(arrays[0], arrays[1])
    assert all(array.ctypes.data % 128 == 0 and not array.flags.writeable for array in arrays[:4])


def test_each_weight_is_let_go_before_the_next_is_asked_for():
    table = tuple(Weight(f"w{index}", "float64", (9,)) for index in range(4))
    references, alive = [], []

    def make(index):
        alive.append(sum(reference() is not None for reference in references))
        array = np.full(9, float(index))
        references.append(weakref.ref(array))
        return array

    executable = dataclasses.replace(EXECUTABLE, weights=table, states=())
    bundle.write(io.BytesIO(), executable, DEBUG, map(make, range(4)))
    assert alive == [0, 0, 0, 0]


def test_the_records_are_laid_out_as_documented():
    data = written()
    container = Container(data)
    table_checksum = zlib.crc32(data[: sum(struct.unpack_from("<2Q", data, 16))])
    values = [array.tobytes() for array in weights()]
    content_id = blake3(b"".join(blake3(v).digest() for v in values)).digest()
    parts = [container.raw(f".rushlight/{part}") for part in ("program", "debug", "recipe")]

    start = struct.pack("<2I", 1, table_checksum) + content_id
    header = start + struct.pack("<3I", *map(zlib.crc32, parts))
    manifest = start + struct.pack("<6I", 5, *map(zlib.crc32, values)) + b"ab" * 32
    for key, magic, body in (("header", b"RUSH", header), ("manifest", b"RWTS", manifest)):
        expected = magic + struct.pack("<I", zlib.crc32(body)) + body
        assert container.raw(f".rushlight/{key}") == expected


def test_describe_counts_calls_and_bytes():
    assert bundle.read(written()).describe() == {
        "format": 1,
        "targets": ["x86-64-v3", "aarch64"],
        "methods": {"forward": DESCRIPTION},
        "operators": [
            {"name": "matmul_3f9a", "inputs": 2, "calls": 2},
            {"name": "concatenate", "inputs": None, "calls": 1},
            {"name": "mylib::nms", "inputs": 1, "calls": 1},
        ],
        "weights": {"count": 5, "form": None, "bytes": 24 + 24 + 8 + 6},
        "attachments": [],
        "state": [{"name": "steps", "dtype": "int64", "shape": []}],
    }


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (weights()[:2], "end before 'steps'"),
        (weights() * 2, "has 5 weights, but got more"),
        (weights()[1:], r"is float32\[6\], but must be float32\[2, 3\]"),
    ],
)
def test_wrong_arrays_are_refused_and_both_old_files_stay(tmp_path, arrays, message):
    for name in ("m.rush", "w.ptd"):
        (tmp_path / name).write_bytes(b"old")
    with pytest.raises(InputError, match=message):
        bundle.write(tmp_path / "m.rush", EXECUTABLE, DEBUG, arrays, tmp_path / "w.ptd")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old", b"old"]


def test_weights_saved_apart_are_found_after_their_folder_moves(tmp_path):
    (tmp_path / "a/weights").mkdir(parents=True)
    bundle.write(tmp_path / "a/m.rush", EXECUTABLE, DEBUG, weights(), tmp_path / "a/weights/w.ptd")
    (tmp_path / "a").rename(tmp_path / "b")
    result = bundle.read(tmp_path / "b/m.rush")
    assert result.weights_file == "weights/w.ptd"
    assert contents(result.weights()) == contents(weights())

    (tmp_path / "b/weights/w.ptd").unlink()
    with pytest.raises(FormatError, match=r"weights/w\.ptd, which is not beside it"):
        bundle.read(tmp_path / "b/m.rush").verify()


def test_a_program_and_its_weights_cannot_be_one_path(tmp_path):
    with pytest.raises(InputError, match="cannot both be"):
        bundle.write(tmp_path / "m", EXECUTABLE, DEBUG, weights(), tmp_path / "." / "m")


def test_a_fine_tune_is_refused_as_the_default_and_taken_when_named(tmp_path):
    program, apart = tmp_path / "m.rush", tmp_path / "w.ptd"
    bundle.write(program, EXECUTABLE, DEBUG, weights(), apart)
    bundle.write_weights(apart, EXECUTABLE, weights(1.0))
    with pytest.raises(FormatError, match="not those saved with"):
        bundle.read(program).weights()
    assert contents(bundle.read(program, apart).weights()) == contents(weights(1.0))


@pytest.mark.parametrize(
    ("first", "digest", "message"),
    [
        (Weight("fc.weight", "float32", (2, 3)), "ab" * 32, "lacks 'fc.weight:panels'"),
        (Weight("fc.weight:panels", "int32", (2, 3)), "ab" * 32, r"int32\[2, 3\], but must be"),
        (EXECUTABLE.weights[0], "cd" * 32, "made by recipe cdcd"),
    ],
)
def test_weights_of_another_recipe_are_refused_by_name(tmp_path, first, digest, message):
    table = (first, *EXECUTABLE.weights[1:])
    other = dataclasses.replace(EXECUTABLE, weights=table, recipe_digest=digest)
    arrays = [weights()[0].astype(first.dtype), *weights()[1:]]
    bundle.write_weights(tmp_path / "w.ptd", other, arrays)
    with pytest.raises(FormatError, match=message):
        bundle.read(written(), tmp_path / "w.ptd").weights()


def test_every_truncation_is_refused():
    data = written()
    for size in range(len(data)):
        with pytest.raises(FormatError):
            bundle.read(data[:size])


def test_a_changed_byte_is_refused_or_changes_nothing():
    data = written()
    table_size = len(Container(data).table)
    for place in [*range(table_size), *range(table_size, len(data), 7)]:
        changed = bytearray(data)
        changed[place] ^= 1 << place % 8
        try:
            result = bundle.read(changed)
            result.verify()
        except FormatError:
            continue
        assert (result.executable, result.debug) == (EXECUTABLE, DEBUG), place
        assert contents(result.weights()) == contents(weights()), place


def test_a_damaged_weight_is_named_by_verify_alone():
    data = bytearray(written())
    data[data.rindex(weights()[3].tobytes())] ^= 1
    result = bundle.read(data)
    with pytest.raises(FormatError, match="'scale' does not match its checksum"):
        result.verify()


@pytest.mark.parametrize(
    ("module", "name"), [(records, "FORMAT_VERSION"), (schema, "KERNEL_ABI_VERSION")]
)
def test_a_newer_file_is_called_too_new(monkeypatch, module, name):
    with monkeypatch.context() as patch:
        patch.setattr(module, name, getattr(module, name) + 1)
        data = written()
    with pytest.raises(FormatError, match="too new"):
        bundle.read(data)


def test_a_damaged_version_is_not_called_too_new():
    data = bytearray(written())
    data[data.index(b"RUSH") + 8] = 2
    with pytest.raises(FormatError, match="damaged"):
        bundle.read(data)


def test_an_executable_survives_encoding_and_damage_to_it_is_found():
    data = schema.encode_executable(EXECUTABLE)
    assert schema.decode_executable(data) == EXECUTABLE
    for damaged in (b"", data[:-1], data[:99] + bytes([data[99] ^ 1]) + data[100:]):
        with pytest.raises(FormatError, match="damaged"):
            schema.decode_executable(damaged)


def test_reading_needs_only_numpy():
    script = (
        "import sys\n"
        "sys.modules.update(flatbuffers=None, torch=None, ml_dtypes=None)\n"
        "from rushlight.format.rush import bundle\n"
        "program = bundle.read(sys.stdin.buffer.read())\n"
        "program.verify()\n"
        "print(program.describe()['weights']['count'])"
    )
    result = subprocess.run([sys.executable, "-c", script], input=written(), capture_output=True)
    assert result.stdout.strip() == b"5", result.stderr
