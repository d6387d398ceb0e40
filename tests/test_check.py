"""`check=True` catches a compiled model that differs from PyTorch, and nothing else."""

import math

import numpy as np
import pytest
import torch
from torch import nn

import rushlight
from rushlight.compiler.check.comparison import Trial
from rushlight.compiler.lowering.registry import RULES, RuleError
from tests.compiling import program, rand


def sizes(report, kind="compared"):
    return [tuple(entry["sizes"].values()) for entry in report["check"][kind]]


def test_the_example_the_smallest_sizes_and_odd_and_large_ones_are_compared():
    where = ["height % 4 == 0", "height >= 8", "batch >= 1"]
    net = nn.Conv1d(2, 2, 3)
    report = program(net, rand(2, 2, 16), shapes={"input": "batch, 2, height"}, where=where).report
    example, smallest, (batch, height), *large = sizes(report)
    assert large == [(67, 8), (1, 68)]
    assert (example, smallest) == ((2, 16), (1, 8))
    assert batch % 2 == 1 and height % 4 == 0 and height != 16


def test_a_difference_at_one_size_fails_with_the_shape_and_the_amount():
    def two_faced(x):
        return x + (0.25 if not torch.compiler.is_exporting() and len(x) == 1 else 0)

    with pytest.raises(rushlight.CompileError, match=r"x of shape \[1, 3\].*by up to 0\.25"):
        program(two_faced, rand(4, 3), shapes={"x": "n, 3"})
    assert program(two_faced, rand(4, 3), shapes={"x": "n, 3"}, check=False).report["check"] == {}


def test_a_small_difference_is_not_taken_for_rounding():
    with pytest.raises(rushlight.CompileError, match="differs"):
        program(lambda x: x.tanh() * (1 if torch.compiler.is_exporting() else 1.002), rand(9))


def test_state_outside_buffers_is_caught():
    class Counting(nn.Module):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return x * self.calls

    net = Counting()
    with pytest.raises(rushlight.CompileError, match="register_buffer"):
        program(net, rand(3))
    assert net.calls == 0


def test_a_result_that_changes_by_itself_is_not_taken_for_rounding():
    with pytest.raises(rushlight.CompileError, match="a trace freezes"):
        program(lambda x: x * (1 + np.random.rand()) + np.random.rand(), rand(3))


def test_sizes_for_which_no_valid_input_is_made_are_skipped():
    report = program(lambda x, i: x[i], rand(5), torch.tensor([4, 3]), shapes={"x": "n"}).report
    assert (5,) in sizes(report) and (1,) in sizes(report, "skipped")
    assert "out of bounds" in report["check"]["skipped"][0]["reason"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x - x.mean(1, keepdim=True)).sum(1),
        lambda x: (x * 1e4 + 1e7).softmax(1).cumsum(1)[:, -1] - 1,
        lambda x: (x.softmax(1).sum(1) >= 1).long(),
        lambda x: x.relu().topk(200, largest=False).indices,
        lambda x: (x.half() @ x.half().T).tanh(),
    ],
    ids=["cancellation", "scaled", "threshold", "ties", "half"],
)
def test_rounding_and_ties_are_no_failure(function):
    assert len(sizes(program(function, rand(8, 301), shapes={"x": "n, _"}).report)) >= 3


def test_successive_calls_have_other_values(monkeypatch):
    seen = []
    monkeypatch.setattr(
        Trial, "_call", lambda t, turn, call=Trial._call: seen.append(call(t, turn)) or seen[-1]
    )
    program(lambda x: x * 2, rand(5))
    assert len({outcome.inputs[0].tobytes() for outcome in seen}) == 3


def test_inputs_stay_small_with_many_dynamic_dimensions():
    shapes = {"x": "a b c d e f g h i j"}
    report = program(lambda x: x * 2, rand(*[2] * 10), shapes=shapes).report
    assert 2**10 < max(map(math.prod, sizes(report))) <= 2**16


def test_a_program_that_does_not_load_fails(monkeypatch):
    def damaged(*_, **__):
        raise rushlight.FormatError("Its bytecode is damaged.")

    monkeypatch.setattr(rushlight.Program, "load", damaged)
    with pytest.raises(rushlight.CompileError, match=r"does not load.*bytecode is damaged"):
        program(lambda x: x * 2, rand(5))


def test_a_fault_in_a_rule_is_reported_as_ours(monkeypatch):
    monkeypatch.setitem(RULES, "aten::exp", RULES["aten::exp"]._replace(function=lambda x: 1 / 0))
    for function in (lambda x: x.exp(), lambda x: torch.nn.functional.poisson_nll_loss(x, x)):
        with pytest.raises(RuleError, match=r"fault in Rushlight.*aten::exp.*ZeroDivisionError"):
            program(function, rand(5))
