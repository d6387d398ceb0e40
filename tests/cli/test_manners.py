import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest

from rushlight import ptd
from rushlight.cli import main
from rushlight.errors import FormatError

COMMANDS = ["", "compile", "run", "inspect", "check", "bench", "profile", "weights", "cache"]
COMMANDS += ["generate", "cache info", "cache clear"]
COMMANDS += [f"weights {name}" for name in ("list", "diff", "convert", "pack")]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(cli, command):
    result = cli(*command.split(), "--help")
    assert result.code == 0
    assert f"Example:\n    rushlight {command}" in result.out


def test_version_is_the_packages(cli):
    assert cli("--version") == (0, f"rushlight {version('rushlight')}\n", "")


def test_errors_go_to_stderr_with_their_own_exit_codes(cli, tmp_path):
    (tmp_path / "lfs.rush").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert cli("inspect", "no.rush") == (6, "", "Error: no.rush: No such file or directory.\n")
    assert cli("inspect", "--wrong").code == 2
    code, out, err = cli("inspect", "lfs.rush", "--json")
    assert (code, out, err.count("\n")) == (3, "", 1)
    assert err.startswith("FormatError: lfs.rush is a Git LFS pointer")


@pytest.mark.parametrize(("error", "code"), [(KeyboardInterrupt, 130), (ZeroDivisionError, 70)])
def test_an_interrupt_or_a_bug_ends_without_a_traceback(cli, monkeypatch, error, code):
    def fail(path):
        raise error

    monkeypatch.setattr("rushlight.format.rush.bundle.read", fail)
    result = cli("inspect", "m.rush")
    assert result.code == code and "Traceback" not in result.err


def test_a_traceback_can_be_asked_for():
    with pytest.raises(FormatError):
        main(["--traceback", "inspect", __file__])


def test_names_from_files_are_never_markup_or_escapes(cli, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    ptd.save("w.ptd", {"[red]a[/b] :smile:": b"1", "\x1b[2J\nb": b"2"})
    out = cli("weights", "list", "w.ptd").out
    assert "[red]a[/b] :smile:" in out and r"\x1b[2J\nb" in out
    assert "\x1b" not in out + cli("inspect", "\x1b[2J.rush").err


def test_inspect_imports_neither_torch_nor_the_compiler(sample):
    command = [sys.executable, "-X", "importtime", "-m", "rushlight", "inspect", sample]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    modules = {line.split()[-1] for line in result.stderr.splitlines()}
    assert "rushlight.format.rush.bundle" in modules
    assert not modules & {"torch", "llvmlite", "flatbuffers", "rushlight.compiler"}


def test_a_reader_that_leaves_early_is_no_error_to_report(tmp_path):
    ptd.save(tmp_path / "w.ptd", {f"{n:0200}": np.int8(0) for n in range(1000)})
    command = [sys.executable, "-m", "rushlight", "weights", "list", tmp_path / "w.ptd"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"key")
        process.stdout.close()
        assert process.stderr.read() == b""
