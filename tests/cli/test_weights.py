import itertools
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

from rushlight import ptd
from rushlight.cli import terminal

ARRAYS = {
    "odd": np.arange(3, dtype=np.uint8),
    "file": np.asfortranarray(np.arange(6, dtype=np.float32).reshape(2, 3)),
    "größe/0": np.array(7, np.int64),
    "empty": np.zeros((0, 2), bool),
}


def save_npz(path, arrays):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for key, array in arrays.items():
            with archive.open(f"{key}.npy", "w") as member:
                np.save(member, array.astype(array.dtype.newbyteorder(">")))


def save_safetensors(path, arrays):
    safetensors.numpy.save_file({k: v.copy() for k, v in arrays.items()}, path, {"format": "np"})


def load_npz(path):
    with np.load(path) as archive:
        return dict(archive)


FORMATS = {
    "ptd": (ptd.save, ptd.open),
    "npz": (save_npz, load_npz),
    "safetensors": (save_safetensors, safetensors.numpy.load_file),
}


@pytest.mark.parametrize(("source", "destination"), list(itertools.product(FORMATS, repeat=2)))
def test_convert_keeps_every_value(cli, source, destination):
    FORMATS[source][0](f"a.{source}", ARRAYS)
    assert cli("weights", "convert", f"a.{source}", f"b.{destination}", "--json").json["count"] == 4
    converted = FORMATS[destination][1](f"b.{destination}")
    assert converted.keys() == ARRAYS.keys()
    for key, array in ARRAYS.items():
        np.testing.assert_array_equal(converted[key], array, strict=True)
    assert cli("weights", "diff", f"a.{source}", f"b.{destination}").code == 0


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2])
def test_narrow_floats_go_through_ptd_and_are_refused_by_npz(cli, dtype):
    safetensors.torch.save_file({"w": torch.arange(4.0).to(dtype)}, "a.safetensors")
    cli("weights", "convert", "a.safetensors", "b.ptd")
    cli("weights", "convert", "b.ptd", "-o", "c.safetensors")
    tensor = safetensors.torch.load_file("c.safetensors")["w"]
    assert (tensor.dtype, tensor.tolist()) == (dtype, [0, 1, 2, 3])

    result = cli("weights", "convert", "b.ptd", "d.npz")
    assert result.code == 2 and "NumPy's files cannot hold" in result.err
    assert not Path("d.npz").exists()


def test_packed_weights_still_fit_their_program_after_a_round_trip(cli, sample):
    cli("weights", "convert", sample, "w.safetensors")
    cli("weights", "convert", "w.safetensors", "w.ptd")
    assert cli("check", sample, "--weights-file", "w.ptd").code == 0


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_truncated_file_is_a_format_error(cli, suffix):
    path = Path(f"a.{suffix}")
    FORMATS[suffix][0](path, {"a": np.arange(99)})
    data = path.read_bytes()
    for size in (0, 5, 30, len(data) - 1):
        path.write_bytes(data[:size])
        assert cli("weights", "list", path).code == 3


def test_pickled_arrays_are_never_loaded(cli):
    np.savez("a.npz", a=np.array([{}], dtype=object))
    result = cli("weights", "list", "a.npz")
    assert result.code == 3 and "cannot be read as arrays of numbers" in result.err


def test_an_unknown_destination_is_refused(cli):
    ptd.save("a.ptd", {})
    assert "must end in one of" in cli("weights", "convert", "a.ptd", "a.bin").err


def test_progress_is_drawn_only_on_a_terminal(cli, monkeypatch):
    monkeypatch.setattr(terminal, "_LARGE_FILE", 1)
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    ptd.save("a.ptd", ARRAYS)
    assert cli("weights", "convert", "a.ptd", "b.ptd").err == ""
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert "100%" in cli("weights", "convert", "a.ptd", "b.ptd").err


def test_list_shows_what_is_stored(cli):
    ptd.save("a.ptd", {"w": ARRAYS["file"], "note": b"x" * 1500})
    assert cli("weights", "list", "a.ptd").out.splitlines() == [
        "key   type                           size",
        "w     float32[2, 3] in order [1, 0]  24 B",
        "note  blob                           1.5 kB",
        "2 entries, 1.5 kB",
    ]
    assert cli("weights", "list", "a.ptd", "--json").json["entries"] == [
        {"key": "w", "dtype": "float32", "shape": [2, 3], "dim_order": [1, 0], "bytes": 24},
        {"key": "note", "dtype": None, "shape": None, "dim_order": None, "bytes": 1500},
    ]


def test_diff_names_each_kind_of_difference(cli):
    nan, ones = np.array([np.nan]), np.ones(3)
    moved = np.array([1, 1.25, 0.5])
    ptd.save("a.ptd", {"same": nan, "gone": ones, "shape": ones, "moved": ones, "nan": ones[:1]})
    np.savez("b.npz", same=nan, shape=ones[:2], moved=moved, nan=nan, new=ones)
    assert cli("weights", "diff", "a.ptd", "b.npz") == (
        1,
        "gone   only in a.ptd\n"
        "shape  float64[3] in a.ptd, float64[2] in b.npz\n"
        "moved  2 of 3 values differ, by at most 0.5\n"
        "nan    1 of 1 values differ\n"
        "new    only in b.npz\n"
        "1 entry equal, 5 different\n",
        "",
    )
    differences = cli("weights", "diff", "a.ptd", "b.npz", "--json").json["differences"]
    assert [each.get("max_difference") for each in differences] == [None, None, 0.5, None, None]
