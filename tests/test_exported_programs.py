"""Compiling what `torch.export` made, in memory and from a `.pt2` file."""

import collections
import json
import re

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim, export

import rushlight
from tests.compiling import Function, assert_matches, compiled, described, rand, shapes_of


@pytest.fixture(params=["in memory", "from a file"])
def stored(request, tmp_path):
    def store(program, name="model"):
        if request.param == "in memory":
            return program
        torch.export.save(program, tmp_path / f"{name}.pt2")
        return tmp_path / f"{name}.pt2"

    return store


def test_sizes_that_pytorch_accepts_are_accepted(stored):
    net = nn.Linear(3, 2)
    program = export(net, (rand(4, 3),), dynamic_shapes=({0: Dim.AUTO},))
    model = compiled(stored(program))
    for size in (0, 1, 9):
        assert_matches(model, program.module(), rand(size, 3))


@pytest.mark.parametrize("strict", [False, True])
def test_guards_are_enforced_under_readable_names(stored, strict):
    class Net(nn.Module):
        def forward(self, batch, *, scale):
            x = batch["x"]
            return x * 2 if x.shape[0] % 2 == 0 and scale.shape[0] < x.shape[0] else x * scale.sum()

    dims = {"batch": {"x": {0: Dim.AUTO}}, "scale": {0: Dim.AUTO}}
    program = export(
        Net(), ({"x": rand(4)},), {"scale": rand(2)}, dynamic_shapes=dims, strict=strict
    )
    model = compiled(stored(program))
    assert_matches(model, Net(), {"x": rand(6)}, scale=rand(5))
    texts = [json.dumps(model.describe()["methods"])]
    for size, scales in ((5, 2), (4, 4)):
        with pytest.raises(rushlight.ShapeError, match=r"batch\.x\.shape\[0\]") as info:
            model({"x": rand(size)}, scale=rand(scales))
        texts.append(str(info.value))
    assert not re.search(r"\bs\d+\b", " ".join(texts))


def test_shapes_name_the_dynamic_dimensions_and_where_narrows_them(stored):
    n = Dim("n", min=3, max=20)
    net = Function(lambda x, y: x[1:] + y)
    source = stored(export(net, (rand(5), rand(4)), dynamic_shapes=({0: n + 1}, {0: n})))
    model = compiled(source, shapes={"y": "rows"}, where="rows <= 10")
    assert shapes_of(described(model)["inputs"]) == [["rows + 1"], ["rows"]]
    assert sorted(described(model)["constraints"]) == ["rows <= 10", "rows >= 3"]
    assert_matches(model, net, rand(11), rand(10))
    for x, y in ((3, 2), (12, 11), (5, 5)):
        with pytest.raises(rushlight.ShapeError):
            model(rand(x), rand(y))


def test_a_static_dimension_cannot_be_declared_dynamic(stored):
    with pytest.raises(rushlight.ShapeError, match="exported program fixes it at 4"):
        compiled(stored(export(nn.ReLU(), (rand(4),))), shapes={"input": "n"})


Pair = collections.namedtuple("Pair", ["low", "high"])


def test_results_are_nested_as_they_were():
    def net(x, k, flag):
        return {"pair": Pair(x.min(), x.max()), "rest": [x[k:], None, x.shape[0]]}

    dims = ({0: Dim("n")}, Dim.DYNAMIC, None)
    model = compiled(export(Function(net), (rand(4), 2, True), dynamic_shapes=dims))
    result = model(np.array([3, 1, 2], np.float32), 1)
    assert (result["pair"].low, result["pair"].high) == (1, 3)
    assert [result["rest"][0].tolist(), *result["rest"][1:]] == [[1, 2], None, 3]


def test_a_program_without_an_example_compiles(stored):
    net = nn.Embedding(5, 2)
    program = export(net, (torch.tensor([1, 2, 3]),), dynamic_shapes=({0: Dim("n")},))
    program.example_inputs = None
    assert_matches(compiled(stored(program)), net, torch.tensor([4, 0]))


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        self.total[:1] += x.sum()
        x.mul_(2)
        return self.total.clone()


@pytest.mark.parametrize("functional", [False, True])
def test_mutations_of_buffers_and_inputs_survive(stored, functional):
    program = export(Total(), (rand(3),))
    model = compiled(stored(program.run_decompositions() if functional else program))
    x = np.ones(3, np.float32)
    assert [model(x).tolist(), model(x).tolist(), x.tolist()] == [[3, 0], [9, 0], [4, 4, 4]]


def test_programs_of_one_module_share_its_state(stored):
    class Reader(nn.Module):
        def __init__(self, total):
            super().__init__()
            self.register_buffer("total", total)

        def forward(self, scale):
            return self.total * scale

    net = Total()
    programs = {"add": export(net, (rand(3),)), "read": export(Reader(net.total), (rand(2),))}
    model = compiled({name: stored(program, name) for name, program in programs.items()})
    model.methods["add"](np.ones(3, np.float32))
    assert model.methods["read"]([2, 2]).tolist() == [6, 0]


def test_a_file_of_another_kind_is_refused(tmp_path):
    (tmp_path / "model.pt2").write_bytes(b"not a program")
    with pytest.raises(rushlight.FormatError, match="is not a PyTorch exported program"):
        compiled(tmp_path / "model.pt2")
    torch.save({}, tmp_path / "model.pt2")
    with pytest.raises(rushlight.FormatError, match="is a PyTorch checkpoint, not"):
        compiled(tmp_path / "model.pt2")
    with pytest.raises(FileNotFoundError):
        compiled(tmp_path / "missing.pt2")
