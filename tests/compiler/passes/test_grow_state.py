"""Methods whose past becomes growing state, on a module that is no language model."""

import pytest
import torch

import rushlight
from rushlight import CompileError
from rushlight.compiler.method import GrowingMethod
from tests.compiling import Function, assert_close, rand


def request(module):
    example = (rand(1, 3, 4), {"seen": rand(2, 4)})
    shapes = {"x": "1, seq, 4", "past": "past, 4"}
    limits = {"seq >= 1": "the test"}
    return GrowingMethod(module, example, shapes=shapes, limits=limits, last_position="last")


def branches_on_an_empty_past(x, past):
    rows = x[0] * 2
    seen = torch.cat([past["seen"], rows])
    y = x + seen.sum(0) if past["seen"].shape[0] == 0 else x - seen.amax(0) * past["seen"].sum(0)
    return {"y": y, "rows": {"seen": rows}}


def writes_over_the_joined_rows(x, past):
    rows = x[0] + 1
    seen = torch.cat([past["seen"], rows])
    seen[0] = 7
    return {"y": x + seen.sum(0), "rows": {"seen": rows}}


def keeps_other_rows_than_it_joins(x, past):
    return {"y": x * torch.cat([past["seen"], x[0]]).sum(0), "rows": {"seen": x[0, :1]}}


@pytest.mark.parametrize(
    "function",
    [branches_on_an_empty_past, writes_over_the_joined_rows, keeps_other_rows_than_it_joins],
)
def test_calls_follow_the_module_that_is_given_its_past(function):
    model = rushlight.compile(request(Function(function)), cache=False).load()
    seen = torch.empty(0, 4)
    for method, length in [("forward", 2), ("last", 1), ("last", 9), ("forward", 1)]:
        x = rand(1, length, 4)
        y, rows = function(x, {"seen": seen}).values()
        seen = torch.cat([seen, rows["seen"]])
        assert_close(model.methods[method](x.numpy()), y if method == "forward" else y[:, -1])
        assert_close(model.state["seen"], seen)


def test_a_state_cannot_take_the_name_of_a_weight():
    module = Function(lambda x, past: {"y": x * module.seen, "rows": {"seen": x[0]}})
    module.seen = torch.nn.Parameter(rand(4))
    with pytest.raises(CompileError, match="a tensor named seen"):
        rushlight.compile(request(module), cache=False)
