"""`make demo` works with the hub and without it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.zoo import pretrained

pytestmark = pytest.mark.slow

DEMO = Path(__file__).resolve().parents[2] / "examples" / "demo.py"


def run_demo(**environment):
    """What the demo prints, and the sentences in the order in which it ranks them."""
    output = subprocess.check_output(
        [sys.executable, DEMO], env=os.environ | environment, text=True
    )
    assert "PyTorch imported in this process: no" in output
    return output, [line for line in output.splitlines() if line.startswith("  ")]


def test_demo_ranks_by_meaning(tmp_path):
    pretrained.build("minilm")  # Skips if the model cannot be had.
    _, ranking = run_demo(RUSHLIGHT_CACHE_DIR=str(tmp_path))
    assert "bread" in ranking[0]
    assert "loaf" in ranking[1]


def test_demo_falls_back_to_a_built_in_model(tmp_path):
    output, ranking = run_demo(
        HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path), RUSHLIGHT_CACHE_DIR=str(tmp_path)
    )
    assert "out of reach" in output
    assert "bread" in ranking[0]
