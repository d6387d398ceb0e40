"""The page, as an HTML parser reads it."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import pytest

from rushlight.format.rush import bundle
from tests.format.sample_program import EXECUTABLE, weights
from tests.report.models import HOSTILE, POSITIONS_LINE


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.pieces = [], [], []
        self.feed(Path(path).read_text())
        self.text = " ".join(" ".join(self.pieces).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.pieces.append(data)

    def assert_inert(self):
        assert self.tags.count("script") == 1 and "img" not in self.tags
        assert not {name for name, _ in self.attributes} & {"src", "onerror"}
        assert all(value.startswith("#") for name, value in self.attributes if name == "href")
        assert not re.search(r"url\(|@import|https?:", self.text)


def test_it_has_the_signature_constraints_steps_weights_and_memory(cli, network):
    assert cli("inspect", network, "--html", "r.html", "--dims", "batch=3,seq=10").code == 0
    page = Page("r.html")
    assert "input x float32[batch, seq, 16]" in page.text
    assert re.search(rf"seq <= 40 \w+ in models.py:{POSITIONS_LINE}", page.text)
    flops = 2 * 30 * 16 * 64
    step = rf"up matmul\w+ linear relu float32\[batch, seq, 64\] models.py:\d+ {flops / 1e3:.1f} kF"
    assert len(re.findall(step, page.text)) == 2
    assert "layers 4 steps" in page.text
    assert page.text.index("up.weight:panels") < page.text.index("positions float32[40, 16] 2.6 kB")
    # The wide value and one narrow one are live together.
    assert f"Most in use at once {30 * (64 + 16) * 4 / 1e3} kB" in page.text
    assert page.tags.count("rect") == 3
    page.assert_inert()
    assert page.text.count(HOSTILE) >= 3 and "<i>&.rush" in page.text


def test_sizes_are_chosen_within_the_constraints_and_wrong_ones_refused(cli, network):
    cli("inspect", network, "--html", "r.html")
    assert "batch = 1, seq = 40" in Page("r.html").text
    result = cli("inspect", network, "--html", "wrong.html", "--dims", "seq=41")
    assert result.code == 2 and "seq is 41 (x.shape[1]), but must be at most 40" in result.err
    assert not Path("wrong.html").exists()
    assert "has no dimension n" in cli("inspect", network, "--html", "r.html", "--dims", "n=1").err
    assert "also an input" in cli("inspect", network, "--html", network).err


def test_every_string_of_a_file_stays_text(cli, network):
    program = bundle.read(network)
    details = re.sub(r'("(?:module|line|result)": )"[^"]*"', lambda m: m[1] + json.dumps(HOSTILE),
                     json.dumps(program.debug.details))  # fmt: skip
    debug = replace(
        program.debug, details=json.loads(details), sites=(HOSTILE,) * len(program.debug.sites)
    )
    old = program.executable
    executable = replace(
        old,
        operators=tuple(replace(x, name=HOSTILE + x.name) for x in old.operators),
        weights=tuple(replace(x, key=f"{HOSTILE}\x1b{x.key}") for x in old.weights),
    )
    bundle.write("m.rush", executable, debug, program.weights())
    assert cli("inspect", "m.rush", "--html", "r.html").code == 0
    page = Page("r.html")
    page.assert_inert()
    assert rf"{HOSTILE}\x1bpositions" in page.text
    assert ("title", f"Step 1 in {HOSTILE}") in page.attributes


def test_a_file_without_details_gets_a_page_without_the_compiler_or_its_code_being_run(tmp_path):
    from rushlight.format.executable.program import Debug

    bundle.write(tmp_path / "m.rush", EXECUTABLE, Debug(("",), (), {}), weights())
    command = [sys.executable, "-X", "importtime", "-m", "rushlight", "inspect", "m.rush"]
    result = subprocess.run([*command, "--html", "r.html"], cwd=tmp_path, capture_output=True)
    assert result.returncode == 0 and not re.search(rb"torch|rushlight\.compiler", result.stderr)
    text = Page(tmp_path / "r.html").text
    assert "batch <= 512" in text and "mylib::nms" in text and "steps int64[]" in text


def test_a_profile_adds_the_times_and_writes_a_trace(cli, network, known_limits):
    options = "--method", HOSTILE, "--dims", "batch=3,seq=10", "--seconds", 0, "--json"
    result = cli("profile", network, *options, "--html", "r.html", "--trace", "t.json").json
    page = Page("r.html")
    page.assert_inert()
    assert "Arithmetic limit 1.0 TFLOP/s" in page.text
    assert page.tags.count("circle") == len(result["operators"])

    slices = [x for x in json.loads(Path("t.json").read_text())["traceEvents"] if x["ph"] == "X"]
    steps = [x for x in slices if x["cat"] != "module"]
    assert [x["name"] for x in steps] == [x["operator"] for x in result["steps"]]

    def around(inner):
        middle = inner["ts"] + inner["dur"] / 2
        return [x["name"] for x in slices if x["ts"] < middle < x["ts"] + x["dur"]]

    assert around(steps[2]) == [HOSTILE, "layers", "1", "up", steps[2]["name"]]
    assert slices[0]["dur"] == pytest.approx(steps[-1]["ts"] + steps[-1]["dur"])


@pytest.mark.parametrize(
    "path",
    sorted(Path(__file__).parents[1].glob("released/2c3822d/*.rush")),
    ids=lambda path: path.stem,
)
def test_a_file_that_records_no_plan_has_the_rest_of_its_page(cli, path):
    assert cli("inspect", path, "--html", "r.html").code == 0
    text = Page("r.html").text
    assert "does not record its plan" in text and ("FLOP" in text or path.stem == "custom-operator")
