"""Saving leaves the old file or the new one, and nothing else."""

import os
import signal
import subprocess
import sys

import pytest

from rushlight.format import files

KILLED_SAVE = """
import os, signal, sys
from rushlight.format import files
if sys.argv[2] == "named":
    files._unnamed_file = lambda folder: None
with files.replacing(sys.argv[1]) as file:
    file.write(bytes(100_000))
    os.kill(os.getpid(), signal.SIGKILL)
"""


def kill_a_save(path, kind):
    path.write_text("old")
    process = subprocess.run([sys.executable, "-c", KILLED_SAVE, path, kind])
    assert (process.returncode, path.read_text()) == (-signal.SIGKILL, "old")


def test_a_killed_save_leaves_nothing(tmp_path):
    if (descriptor := files._unnamed_file(str(tmp_path))) is None:
        pytest.skip("this file system has no unnamed files")
    os.close(descriptor)
    kill_a_save(tmp_path / "a", "unnamed")
    assert os.listdir(tmp_path) == ["a"]


def test_the_next_save_removes_what_a_killed_one_left(tmp_path):
    kill_a_save(tmp_path / "a", "named")
    assert len(os.listdir(tmp_path)) == 2
    files.write_text(tmp_path / "b", "new")
    assert sorted(os.listdir(tmp_path)) == ["a", "b"]


def test_a_save_leaves_one_that_is_still_running_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_unnamed_file", lambda folder: None)
    with files.replacing(tmp_path / "a") as file:
        file.write(b"first")
        files.write_text(tmp_path / "b", "second")
    assert {p.name: p.read_text() for p in tmp_path.iterdir()} == {"a": "first", "b": "second"}
