"""Each walk-through of CONTRIBUTING.md, followed in a copy of the tree."""

import re
import shutil
import subprocess
import sys
import sysconfig

import pytest

from rushlight.runtime import _native
from tests.docs.blocks import ROOT

SECTIONS = dict(
    re.findall(r"(?ms)^## (Add [^\n]*)(.*?)(?=^## )", (ROOT / "CONTRIBUTING.md").read_text())
)


def patched(text, hunks):
    for hunk in hunks.split("@@\n"):
        lines = hunk.splitlines()
        old = "".join(f"{line[1:]}\n" for line in lines if not line.startswith("+"))
        assert text.count(old) == 1, old
        text = text.replace(old, "".join(f"{x[1:]}\n" for x in lines if not x.startswith("-")))
    return text


def changes(section, folder):
    """The new text of each file, in the order of the page."""
    for name, hunks in re.findall(r"(?s)```diff\n\+\+\+ (\S+)\n(.*?)```", SECTIONS[section]):
        path = folder / name
        yield path, patched(path.read_text() if path.exists() else "", hunks)


@pytest.mark.parametrize("section", ["Add an operator", "Add a pass", "Add a target"])
def test_its_changes_apply(section):
    for path, text in changes(section, ROOT):
        compile(text, path, "exec")


@pytest.mark.slow
@pytest.mark.parametrize("section", SECTIONS)
def test_its_test_fails_before_the_change_and_passes_after(section, tmp_path):
    for name in ("src", "tests"):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    shutil.copy(_native.__file__, tmp_path / "src/rushlight/runtime")
    (test,) = re.findall(r"pytest (\S+)", SECTIONS[section])
    # Without `site`, whose hook for an editable install would import the original.
    start = f"import sys; sys.path += ['src', {sysconfig.get_path('purelib')!r}]; import pytest"
    command = [sys.executable, "-S", "-c", f"{start}; sys.exit(pytest.main([{test!r}]))"]

    (path, text), *others = changes(section, tmp_path)
    path.write_text(text)
    assert subprocess.run(command, cwd=tmp_path).returncode != 0
    for path, text in others:
        path.write_text(text)
    assert subprocess.run(command, cwd=tmp_path).returncode == 0
    linted = [sys.executable, "-m", "ruff", "check", tmp_path / test, *dict(others)]
    assert subprocess.run(linted, cwd=tmp_path).returncode == 0
