"""A small compiled model under long use, and under every kind of small damage to its file."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import rushlight
from tests.compiling import assert_close, program

pytestmark = pytest.mark.slow

# The largest is shared among threads, and the others are not.
SHAPES = [(batch, seq) for batch in (0, 1, 2, 5) for seq in (1, 2, 7, 16, 33)] + [(3, 150)]


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.norm = nn.Embedding(20, 16), nn.LayerNorm(16)
        self.attention = nn.MultiheadAttention(16, 2, batch_first=True)

    def forward(self, ids):
        x = self.embedding(ids)
        return self.norm(x + self.attention(x, x, x, need_weights=False)[0])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It holds `model.rush`, and `cases.npz` with each input followed by eager's output."""
    folder = tmp_path_factory.mktemp("soak")
    torch.manual_seed(0)
    module = Encoder().eval()
    options = {"shapes": {"ids": "batch, seq"}, "check": False}
    program(module, torch.randint(20, (2, 9)), **options).save(folder / "model.rush")
    inputs = [torch.randint(20, shape) for shape in SHAPES]
    cases = (array.detach().numpy() for ids in inputs for array in (ids, module(ids)))
    np.savez(folder / "cases.npz", *cases)
    return folder


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize(("scenario", "count"), [("calls", 100_000), ("loads", 10_000)])
def test_answers_stay_right_and_nothing_piles_up(folder, scenario, count):
    command = [sys.executable, Path(__file__).with_name("server.py"), scenario, str(count)]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    stages = json.loads(result.stdout)
    growth = {name: np.diff([stage[name] for stage in stages]) for name in stages[0]}
    print(growth)
    assert not growth["descriptors"].any()
    assert not growth["threads"].any()
    # Memory steps up when more calls overlap than ever before. A leak would show in every stage,
    # and the least that malloc can lose is 32 bytes a time.
    assert np.median(growth["bytes"]) < 16 * count / len(growth["bytes"])
    assert np.median(growth["mappings"]) == 0
    assert growth["bytes"].sum() < 4 << 20


def test_every_truncation_is_a_format_error(folder):
    data = (folder / "model.rush").read_bytes()
    for length in range(len(data)):
        with pytest.raises(rushlight.FormatError):
            rushlight.load(data[:length], verify=True)


def test_a_changed_byte_anywhere_is_a_format_error_or_changes_nothing(folder):
    data = bytearray((folder / "model.rush").read_bytes())
    ids, eager = list(np.load(folder / "cases.npz").values())[-4:-2]

    def answers():
        with rushlight.load(data, verify=True) as model:
            return model(ids).tobytes(), model.describe()

    assert_close(rushlight.load(data)(ids), eager)
    intact, refused = answers(), 0
    flips = np.random.default_rng(0).integers(1, 256, max(len(data), 10_000)).tolist()
    for change, flip in enumerate(flips):
        data[change % len(data)] ^= flip
        try:
            assert answers() == intact, f"byte {change % len(data)}"
        except rushlight.FormatError:
            refused += 1
        data[change % len(data)] ^= flip
    print(f"{len(data)} bytes: {refused} of {len(flips)} changes refused")
