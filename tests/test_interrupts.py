"""Ctrl-C ends a compiled call that would otherwise run for an hour, or for ever."""

import subprocess
import sys

import pytest
import torch

from tests.compiling import program, rand

SCRIPT = """
import os, signal, sys, threading, numpy as np, rushlight
signal.signal(signal.SIGINT, signal.default_int_handler)
model, x = rushlight.load(sys.argv[1]), np.ones(int(sys.argv[2]), "f4")
threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    model(x)
except KeyboardInterrupt:
    print(model(np.zeros(2, "f4")).tolist())
"""


def all_pairs(x):
    """One kernel, whose work is the square of its memory."""
    return (x[:, None] * x).tanh().sum(1)


def never_small_enough(x):
    return torch.while_loop(lambda x: x.sum() > 0, lambda x: (x.sqrt(),), (x,))[0]


@pytest.mark.parametrize(("function", "size"), [(all_pairs, 2_000_000), (never_small_enough, 3)])
def test_ctrl_c_ends_the_call_and_leaves_the_model_usable(function, size, tmp_path):
    path = tmp_path / "model.rush"
    program(function, -rand(5).abs(), shapes={"x": "n"}, check=False).save(path)
    command = [sys.executable, "-c", SCRIPT, path, str(size)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.stdout == "[0.0, 0.0]\n", result.stderr
