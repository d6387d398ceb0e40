"""`rushlight compile --format coreml`."""

import json
import sys

import pytest
import torch

from rushlight.cli import main
from tests.cli.models import network
from tests.coreml.evaluator import Package
from tests.coreml.exporting import assert_matches

DYNAMIC = ["--format", "coreml", "--shape", "input=2*k, 3", "--where", "k <= 8"]


@pytest.fixture
def compile_model(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def run(*options):
        with pytest.raises(SystemExit) as exit_info:
            main(["compile", "tests.cli.models:with_example", "-o", "m.mlpackage", *options])
        return exit_info.value.code, *capsys.readouterr()

    return run


def test_the_package_matches_eager_and_the_report_is_json(compile_model):
    code, out, _ = compile_model(*DYNAMIC, "--precision", "float32", "--json")
    assert code == 0
    assert json.loads(out)["report"]["ranges"] == {"2*k": {"min": 2, "max": 16, "default": 2}}
    assert_matches(Package("m.mlpackage"), network(), torch.randn(6, 3))


def test_the_summary_says_what_the_caller_must_check(compile_model):
    code, out, _ = compile_model(*DYNAMIC)
    assert code == 0 and "in float16, for iOS16" in out and "input.shape[0] == 2*k" in out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "m.mlpackage needs --format coreml"),
        (["--precision", "float32"], "--precision needs --format coreml"),
        (["--format", "coreml", "--target", "all"], "--target does not apply"),
    ],
)
def test_options_of_the_other_format_are_refused(compile_model, options, message):
    code, _, err = compile_model(*options)
    assert code != 0 and message in err
