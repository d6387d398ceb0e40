"""Which files load, with which weights and code, and what the others are told."""

import contextlib
import mmap
import os
import pickle
import subprocess
import sys
import zlib
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

import rushlight
from rushlight import FormatError, InputError, ptd
from rushlight.format.executable import abi
from rushlight.format.rush import bundle, records
from tests.runtime import samples
from tests.runtime.assembly import ARCHITECTURE, ON_X86, TARGET

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def answer(model):
    return model([2], [0.0]).item()


def entry_position(data, key):
    with ptd.open(data) as file:
        return data.rindex(bytes(file.raw(key))), len(file.raw(key))


def flip(data, position):
    return data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]


def test_paths_and_buffers_load(tmp_path):
    path = samples.lookup().save(tmp_path / "modèle.rush")
    data = path.read_bytes()
    for source in (path, str(path), data, bytearray(data), memoryview(b"." + data)[1:]):
        assert answer(rushlight.load(source, verify=True)) == 6


def test_an_aligned_read_only_buffer_is_used_in_place(tmp_path):
    with samples.lookup().save(tmp_path / "model.rush").open("rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    with rushlight.load(mapping) as model:
        assert answer(model) == 6
        with pytest.raises(BufferError):
            mapping.close()
    mapping.close()


def test_a_writable_buffer_may_change_after_loading():
    data = bytearray(samples.lookup().to_bytes())
    model = rushlight.load(data)
    data[:] = b""
    assert answer(model) == 6


def test_files_that_cannot_be_opened_are_os_errors(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.rush"):
        rushlight.load(tmp_path / "absent.rush")
    with pytest.raises(IsADirectoryError):
        rushlight.load(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(FormatError, match="not a regular file"):
        rushlight.load(tmp_path / "pipe")


@pytest.mark.parametrize(
    "options",
    [{"threads": 0}, {"threads": 1.5}, {"memory_limit": -1}, {"weights_file": 3}],
    ids=str,
)
def test_bad_options_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        samples.lookup().load(**options)


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (b"", "not a Rushlight program: it is empty"),
        (b"some text that is long enough", "not a Rushlight program: it is of another kind"),
        (b"PK\3\4" + bytes(60), "zip archive"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (b"\x08\x0a\x12\x07pytorch" + bytes(9), "ONNX"),
        (b"\0\0\0\0FT02FH01" + bytes(60), "newer FlatTensor container"),
    ],
)
def test_foreign_files_are_named_for_what_they_are(tmp_path, data, text):
    (tmp_path / "model.rush").write_bytes(data)
    for source in (data, tmp_path / "model.rush"):
        with pytest.raises(FormatError, match=text):
            rushlight.load(source)


def test_a_truncated_file_says_how_long_it_should_be():
    data = samples.lookup().to_bytes()
    with pytest.raises(FormatError, match=f"truncated .* {len(data) - 1} bytes, .* {len(data)}"):
        rushlight.load(data[:-1])


@pytest.mark.parametrize("name", ["header", "program", "debug", f"code/{TARGET}", "manifest"])
def test_every_load_checks_all_but_the_weights(name):
    data = samples.lookup().to_bytes()
    start, size = entry_position(data, f".rushlight/{name}")
    with pytest.raises(FormatError, match=r"is damaged: .* fails its checksum"):
        rushlight.load(flip(data, start + size // 2))


def test_a_newer_format_is_told_from_damage():
    data = bytearray(samples.lookup().to_bytes())
    start, size = entry_position(bytes(data), records.HEADER_KEY)
    data[start + 8] = 2
    data[start + 4 : start + 8] = zlib.crc32(data[start + 8 : start + size]).to_bytes(4, "little")
    with pytest.raises(FormatError, match="format version 2, which is too new"):
        rushlight.load(data)


def test_the_first_image_that_can_run_is_taken():
    program = samples.lookup()
    executable = program.executable()
    [native] = executable.images
    other = "aarch64" if ON_X86 else "x86-64"
    foreign = replace(native, target="foreign", features=(other,), code=bytes(len(native.code)))
    images = (foreign, native, replace(foreign, target="worse", features=(ARCHITECTURE,)))
    model = rushlight.load(program.to_bytes(replace(executable, images=images)), verify=True)
    assert (model._target, answer(model)) == (TARGET, 6)
    with pytest.raises(FormatError, match=f"foreign needs {other}.* --target {ARCHITECTURE}"):
        rushlight.load(program.to_bytes(replace(executable, images=(foreign,))))


@linux_only
@pytest.mark.skipif(not ON_X86, reason="these are features of x86-64")
def test_detected_features_are_those_that_linux_reports():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    linux_names = {"sse4.2": "sse4_2", "bmi": "bmi1", "lzcnt": "abm", "avxvnni": "avx_vnni"}
    linux_names["avx512vnni"] = "avx512_vnni"
    program = samples.lookup()
    executable = program.executable()
    features = abi.CPU_FEATURES
    candidates, usable = features[1 : features.index("aarch64")], []
    for feature in candidates:
        images = (replace(executable.images[0], features=(feature,)),)
        with contextlib.suppress(FormatError):
            rushlight.load(program.to_bytes(replace(executable, images=images)))
            usable.append(feature)
    assert usable == [name for name in candidates if linux_names.get(name, name) in flags]


@pytest.fixture
def apart(tmp_path):
    """A program with its weights in w.ptd, and those of a fine-tune in tuned.ptd."""
    program = samples.lookup()
    bundle.write_weights(tmp_path / "tuned.ptd", program.executable(), [samples.TABLE * 2])
    return program.save(tmp_path / "model.rush", tmp_path / "w.ptd")


def test_named_weights_need_only_the_same_recipe(apart):
    tuned = apart.with_name("tuned.ptd")
    assert answer(rushlight.load(apart)) == 6
    assert answer(rushlight.load(apart, weights_file=tuned)) == 12
    from_memory = rushlight.load(apart.read_bytes(), weights_file=tuned.read_bytes())
    assert answer(from_memory) == answer(pickle.loads(pickle.dumps(from_memory))) == 12
    assert answer(samples.lookup().load(weights_file=tuned)) == 12


def test_default_weights_must_be_those_that_were_saved(apart):
    with pytest.raises(FormatError, match=r"keeps its weights in w\.ptd"):
        rushlight.load(apart.read_bytes())
    apart.with_name("tuned.ptd").replace(apart.with_name("w.ptd"))
    with pytest.raises(FormatError, match="wrong weights: their content id"):
        rushlight.load(apart)
    with pytest.raises(FormatError, match="it is a weight file"):
        rushlight.load(apart.with_name("w.ptd"))
    apart.with_name("w.ptd").unlink()
    with pytest.raises(FormatError, match=r"cannot open .*w\.ptd.* holds the weights of"):
        rushlight.load(apart)


def test_wrong_weights_are_told_what_differs(apart):
    path, executable = apart.with_name("other.ptd"), samples.lookup().executable()
    renamed = (replace(executable.weights[0], key="other"),)
    for other, table, text in [
        (replace(executable, recipe_digest="cd" * 32), samples.TABLE, "recipe cdcd.* recipe abab"),
        (replace(executable, weights=renamed), samples.TABLE, "table is missing"),
        (
            samples.lookup(np.zeros((5, 2), "f2")).executable(),
            np.zeros((5, 2), "f2"),
            r"table is float16\[5, 2\], but the program needs float32\[50\]",
        ),
    ]:
        bundle.write_weights(path, other, [table])
        with pytest.raises(FormatError, match=text):
            rushlight.load(apart, weights_file=path)
    ptd.save(path, {"table": samples.TABLE})
    with pytest.raises(FormatError, match="has no manifest"):
        rushlight.load(apart, weights_file=path)


def test_a_file_that_another_tool_rewrote_loads_if_its_weights_are_intact(apart):
    weights = apart.with_name("w.ptd")
    with ptd.open(weights.read_bytes()) as file:
        entries = {"padding": b"1234", **file}
    ptd.save(weights, entries, alignment=1)
    assert answer(rushlight.load(apart)) == 6
    ptd.save(weights, entries | {"table": samples.TABLE + 1}, alignment=1)
    with pytest.raises(FormatError, match="fails its checksum"):
        rushlight.load(apart)


def test_a_model_runs_and_describes_the_file_that_it_mapped(tmp_path):
    path = samples.lookup().save(tmp_path / "model.rush")
    expected = bundle.read(path).describe()
    model = rushlight.load(path)
    samples.counter().save(path)
    assert (answer(model), model.describe()) == (6, expected)


@linux_only
def test_the_file_is_mapped_until_the_last_clone_closes(tmp_path):
    path = samples.lookup(samples.LARGE_TABLE).save(tmp_path / "model.rush")

    def permissions():
        lines = Path("/proc/self/maps").read_text().splitlines()
        return [line.split()[1] for line in lines if line.endswith(str(path))]

    descriptors = len(os.listdir("/proc/self/fd"))
    with rushlight.load(path) as model:
        clone = model.clone()
        model.describe()
    assert (permissions(), len(os.listdir("/proc/self/fd"))) == (["r--p"], descriptors + 1)
    del clone
    assert (permissions(), len(os.listdir("/proc/self/fd"))) == ([], descriptors)


def python(script, *arguments):
    result = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_running_imports_only_numpy(tmp_path):
    script = "import sys, rushlight; rushlight.load(sys.argv[1])([1], [2]); print(*sys.modules)"
    modules = set(python(script, samples.lookup().save(tmp_path / "model.rush")).split())
    assert "numpy" in modules
    assert not modules & {"torch", "llvmlite", "flatbuffers", "typer", "rich", "rushlight.compiler"}


def test_a_missing_extra_says_what_to_install():
    script = """
import sys, rushlight
sys.modules.update(torch=None, llvmlite=None, blake3=None)
try:
    rushlight.compile
except ImportError as error:
    print(error)
"""
    assert "pip install '.[compile]'" in python(script)


def test_the_version_is_that_of_the_package():
    assert rushlight.__version__ == metadata.version("rushlight")
