"""Every example in the manual runs as it is written."""

import os
import sys
import types

import pytest

from tests.docs import scenes
from tests.docs.blocks import PAGES, ROOT, Block, blocks_of, run


def cases():
    for page in PAGES:
        marks = {block.mark for block in blocks_of(page)}
        if marks - {"slow"}:
            yield pytest.param(page, False, id=page.stem)
        if "slow" in marks:
            yield pytest.param(page, True, id=f"{page.stem}-whole", marks=pytest.mark.slow)


@pytest.fixture
def namespace(monkeypatch, tmp_path):
    """That of a new module, in an empty folder, with this Python's commands on the path."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setitem(sys.modules, "example", module := types.ModuleType("example"))
    return vars(module)


@pytest.mark.parametrize(("page", "with_slow"), list(cases()))
def test_the_examples_run(page, with_slow, namespace, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_CACHE_DIR", "cache")  # a page may empty it
    name = page.stem.lower().replace("-", "_")
    for suffix in ("", "_slow") if with_slow else ("",):
        if scene := getattr(scenes, name + suffix, None):
            namespace |= scene() or {}
    for block in blocks_of(page):
        if with_slow or block.mark != "slow":
            run(block, namespace)


@pytest.mark.parametrize(
    ("language", "mark", "text"),
    [
        ("python", "", "print(1 + 1)  # 3"),
        ("python", "", "[1, 2][::-1]  # [1, 2]"),
        ("python", "fragment", "def ("),
        ("sh", "", "rushlight inspect missing.rush"),
        ("sh", "", "true  # exits 2"),
        ("sh", "", "false | true"),
        ("sh", "fragment", "make no-such-target"),
        ("sh", "", "pip install '.[compile,missing]'"),
    ],
)
def test_an_untrue_example_fails(namespace, language, mark, text):
    with pytest.raises((AssertionError, SyntaxError)):
        run(Block(ROOT / "page.md", 1, language, mark, text), namespace)
