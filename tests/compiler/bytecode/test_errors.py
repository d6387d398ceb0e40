"""Each mistake raises its own class with a useful message, and the next good call works."""

import numpy as np
import pytest
import torch
from torch import nn

import rushlight
from rushlight import CompileError, FormatError, InputError, RunError, ShapeError
from rushlight.compiler.graph import build
from rushlight.compiler.symbolic import expr
from tests.compiler.sketch import BEST, sketch

OPTIONS = {"targets": [BEST.name], "cache": False}
IDS, WEIGHTS = np.arange(6).reshape(2, 3), np.ones((2, 3), np.float32)


class Bag(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(30, 4)

    def forward(self, ids, weights):
        return (self.words(ids) * weights[..., None]).sum(1)


@pytest.fixture(scope="module")
def bag():
    return Bag().eval().requires_grad_(False)


@pytest.fixture(scope="module")
def saved(bag, tmp_path_factory):
    path = tmp_path_factory.mktemp("errors") / "bag.rush"
    example = torch.from_numpy(IDS), torch.from_numpy(WEIGHTS)
    shapes = {"ids": "batch, seq", "weights": "batch, seq"}
    rushlight.compile(bag, example, shapes=shapes, where=["seq <= 8"], **OPTIONS).save(path)
    return path


@pytest.mark.parametrize(
    ("ids", "weights", "error", "message"),
    [
        (IDS[0], WEIGHTS, ShapeError, r"ids.*\bbatch, seq\b"),
        (
            IDS,
            WEIGHTS[:, :2],
            ShapeError,
            r"weights.shape\[1\] is 2, but must equal seq = 3 \(set by ids.shape\[1\]\)",
        ),
        (
            IDS.repeat(3, 1),
            WEIGHTS.repeat(3, 1),
            ShapeError,
            r"seq is 9 \(ids.shape\[1\]\), but must be at most 8",
        ),
        (WEIGHTS, WEIGHTS, InputError, "ids is float32, but must be int64"),
        (IDS + 25, WEIGHTS, RunError, r"(?s)\b30\b.*\b30\b.*embedding.*test_errors.py"),
        (IDS - 1, WEIGHTS, RunError, r"-1\b.*\b30\b"),
    ],
    ids=["rank", "size", "bound", "dtype", "past the vocabulary", "negative id"],
)
def test_a_bad_call_is_explained_and_harms_nothing(bag, saved, ids, weights, error, message):
    with rushlight.load(saved) as model:
        with pytest.raises(error, match=message):
            model(ids, weights)
        expected = bag(torch.from_numpy(IDS), torch.from_numpy(WEIGHTS))
        np.testing.assert_allclose(model(IDS, WEIGHTS), expected, atol=1e-6)


def test_an_unsupported_operator_is_named_with_its_line():
    class Spectrum(nn.Module):
        def forward(self, x):
            return torch.linalg.eigvals(x)

    with pytest.raises(CompileError, match=r"(?s)eigvals.*test_errors.py:\d+"):
        rushlight.compile(Spectrum().eval(), (torch.eye(3),), **OPTIONS)


def test_a_truncated_file_and_a_foreign_one_are_told_apart(saved):
    with pytest.raises(FormatError, match=r"truncated|cut short"):
        rushlight.load(saved.read_bytes()[:-100])
    with pytest.raises(FormatError, match=r"not a"):
        rushlight.load(b"This is no model. " * 20)


@pytest.mark.parametrize(
    ("require", "size", "message"),
    [
        (lambda n: expr.at_most(2, n), 1, r"n is 1 \(x0.shape\[0\]\), but must be at least 2\."),
        (lambda n: expr.equal(n % 4, 0), 6, r"n is 6 .*, but must be a multiple of 4\."),
        (lambda n: expr.unequal(n, 5), 5, r"n is 5 .*, but n != 5 must hold\."),
    ],
)
def test_a_constraint_is_put_in_words(require, size, message):
    graph = sketch(lambda g, n: -g.input(n), "n")
    graph.facts.require(require(*graph.symbols))
    graph.check((8,))
    with pytest.raises(ShapeError, match=message):
        graph.compile().load()(np.zeros(size))


def test_a_name_is_worked_out_from_an_expression():
    graph = sketch(
        lambda g, k: build.reshape(build.pad(g.input(4 * k + 1), [(0, 3)]), [4, k + 1]), "k"
    )
    graph.check((0,), (3,))
    with pytest.raises(ShapeError, match=r"x0.shape\[0\] is 6, but must equal 4\*k \+ 1"):
        graph.compile().load()(np.zeros(6))


def test_a_size_that_overflows_is_an_error():
    graph = sketch(lambda g, n: build.expand(g.input(1, 1, 1, 1), [n] * 4) + g.input(n), "n")
    with pytest.raises(RunError):
        graph.compile().load()(np.zeros((1, 1, 1, 1)), np.zeros(2**16))
