"""The scripts in examples/. tests/zoo/test_demo.py runs them with the model from the hub."""

import runpy
import shutil

import pytest

from tests.docs.blocks import ROOT


def test_without_the_hub_the_demo_searches_with_a_built_in_model(tmp_path, monkeypatch, capfd):
    def refuse(*arguments):
        raise OSError

    monkeypatch.setattr("transformers.AutoModel.from_pretrained", refuse)
    examples = shutil.copytree(ROOT / "examples", tmp_path / "examples")
    assert {script.name for script in examples.glob("*.py")} == {"demo.py", "search.py"}
    with pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_path(str(examples / "demo.py"), run_name="__main__")
    output = capfd.readouterr().out
    assert "out of reach" in output and "PyTorch imported in this process: no" in output
    assert "bread" in next(line for line in output.splitlines() if line.startswith("  "))
