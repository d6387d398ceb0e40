"""What the manual's prose names exists, and its tables name all that they should."""

import re

import pytest
import typer

from rushlight.cli import app
from rushlight.compiler.passes.sequence import passes
from tests.docs.blocks import PAGES, ROOT

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def spans(page):
    """The code within its sentences and tables."""
    return re.findall(r"`([^`\n]+)`", re.sub(r"(?s)```.*?```", "", page.read_text()))


def options_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


def options_of(command):
    """Of a pair such as --check and --no-check, the second."""
    own = options_in(" ".join(name for x in command.params for name in x.secondary_opts or x.opts))
    return own.union(*map(options_of, getattr(command, "commands", {}).values()))


@every_page
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "code", page.read_text())
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        name, _, anchor = link.partition("#")
        target = page.parent / (name or page.name)
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings], link


@every_page
def test_the_source_files_that_it_names_exist(page):
    for name in spans(page):
        if re.fullmatch(r"[\w/]+\.(py|c|h)", name) and not (ROOT / name).exists():
            assert [*ROOT.glob(f"src/**/{name}"), *ROOT.glob(f"runtime/**/{name}")], name


@every_page
def test_the_make_targets_that_it_names_exist(page):
    named = {span.split()[1] for span in spans(page) if re.match("make [a-z]", span)}
    assert named <= set(re.findall(r"(?m)^([a-z-]+):", (ROOT / "Makefile").read_text()))


def test_the_command_lines_page_has_every_option_and_no_other():
    page = (ROOT / "docs/command-line.md").read_text()
    assert options_in(page) == options_of(typer.main.get_command(app)) | {"--help"}


def test_the_architecture_has_every_package_and_every_pass():
    named = set(spans(ROOT / "docs/architecture.md"))
    packages = {
        str(file.parent.relative_to(ROOT))
        for pattern in ("*", "compiler/*")
        for file in ROOT.glob(f"src/rushlight/{pattern}/__init__.py")
    }
    assert {name for name in named if name.startswith("src/")} == packages
    assert {each.name for each in passes()} <= named
