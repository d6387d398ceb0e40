import pytest
import torch
from torch import nn

import rushlight
from tests.report.models import HOSTILE, Block, Network


@pytest.fixture(scope="session")
def network(tmp_path_factory):
    """A file in which every name that a model can choose is an attack on the page."""
    module = Network(nn.Sequential(Block(), Block())).eval()
    method = rushlight.Method(module, (torch.ones(2, 5, 16),), shapes={"x": "batch, seq, 16"})
    path = tmp_path_factory.mktemp("report") / "<i>&.rush"
    rushlight.compile({HOSTILE: method}, check=False, targets=["x86-64-v2", "aarch64"]).save(path)
    return path


@pytest.fixture
def known_limits(monkeypatch):
    monkeypatch.setattr("rushlight.profiling.roofline.flop_limit", lambda threads: 1e12)
    monkeypatch.setattr("rushlight.profiling.roofline.memory_limit", lambda threads: 1e11)
