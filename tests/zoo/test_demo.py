"""`make demo` with the real model. tests/docs has it without the hub."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.zoo import pretrained

DEMO = Path(__file__).resolve().parents[2] / "examples" / "demo.py"


@pytest.mark.slow
def test_demo_ranks_by_meaning(tmp_path):
    pretrained.build("minilm")  # Skips if the model cannot be had.
    output = subprocess.check_output(
        [sys.executable, DEMO], env=os.environ | {"RUSHLIGHT_CACHE_DIR": str(tmp_path)}, text=True
    )
    assert "PyTorch imported in this process: no" in output
    ranking = [line for line in output.splitlines() if line.startswith("  ")]
    assert "bread" in ranking[0]
    assert "loaf" in ranking[1]
