import re

import pytest
import torch
from torch import nn
from torch.export import Dim

import rushlight

EXAMPLE = (torch.randn(3, 4, 64, generator=torch.Generator().manual_seed(0)),)


class Scorer(nn.Module):
    def __init__(self, seed=0, rows_scored=1000):
        super().__init__()
        torch.manual_seed(seed)
        self.score, self.rows_scored = nn.Linear(64, 64), rows_scored

    def forward(self, x):
        return self.score(x) * (torch.arange(x.shape[1]) < self.rows_scored)[:, None]


class Half(Scorer):
    def forward(self, x):
        return super().forward(x).half()


def compile_to(path, module, **options):
    shapes, where = {"x": "batch, seq, 64"}, ["seq <= 100", "seq % 2 == 0", "batch >= 2"]
    rushlight.compile(module, EXAMPLE, shapes=shapes, where=where, check=False, **options).save(
        path
    )


def export_to(path, module, dynamic=True):
    shapes = {"x": {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}} if dynamic else None
    torch.export.save(torch.export.export(module, EXAMPLE, dynamic_shapes=shapes), path)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("against")
    compile_to(folder / "m.rush", Scorer())
    export_to(folder / "m.pt2", Scorer())
    return folder / "m.rush", folder / "m.pt2"


def test_a_file_agrees_with_its_source_at_sizes_that_meet_its_constraints(cli, files):
    result = cli("check", files[0], "--against", files[1], "--dims", "batch=7,seq=22", "--json")
    assert result.code == 0 and result.json["agrees"]
    assert {trial["outcome"] for trial in result.json["trials"]} == {"same"}
    sizes = {(trial["sizes"]["batch"], trial["sizes"]["seq"]) for trial in result.json["trials"]}
    assert sizes >= {(3, 4), (2, 2), (6, 8), (3, 100), (7, 22)}


def test_a_difference_that_shows_only_at_a_large_size_is_found(cli, files):
    export_to("other.pt2", Scorer(rows_scored=64))
    code, out, err = cli("check", files[0], "--against", "other.pt2")
    lines = [line for line in out.splitlines() if "differs by" in line]
    assert (code, err) == (1, "") and any("seq = 100" in line for line in lines)
    assert all(int(re.search(r"seq = (\d+)", line)[1]) > 64 for line in lines)
    assert "forward differs from other.pt2" in out


def test_other_weights_differ_from_a_static_program(cli, files):
    export_to("other.pt2", Scorer(seed=1), dynamic=False)
    result = cli("check", files[0], "--against", "other.pt2", "--json")
    assert result.code == 1
    assert [trial["outcome"] for trial in result.json["trials"]] == ["differs"]


@pytest.mark.parametrize(("seed", "code"), [(0, 0), (1, 1)])
def test_narrowed_weights_are_measured_and_fail_only_when_gross(cli, files, seed, code):
    compile_to("small.rush", Scorer(seed), weights="int8")
    result = cli("check", "small.rush", "--against", files[1], "--json")
    assert result.code == code
    narrowing = result.json["narrowing"]
    assert "differs" in narrowing["reason"] if code else 1e-4 < narrowing["relative_error"] < 0.02


def test_another_model_or_kind_of_file_is_named(cli, files):
    torch.export.save(torch.export.export(nn.ReLU(), (torch.ones(2),)), "relu.pt2")
    result = cli("check", files[0], "--against", "relu.pt2")
    assert (
        result.code == 2 and "relu.pt2 is another model: it takes (input: float32[2])" in result.err
    )
    result = cli("check", files[0], "--against", files[0])
    assert result.code == 3 and "is a Rushlight program, not a PyTorch exported" in result.err


@pytest.mark.parametrize(
    ("other", "difference"),
    [(nn.Linear(64, 32), "should be float32[3, 4, 32]"), (Half(), "should be float16[3, 4, 64]")],
)
def test_narrowed_weights_explain_no_other_shape_or_type(cli, other, difference):
    rushlight.compile(Scorer(), EXAMPLE, weights="int8", check=False).save("small.rush")
    export_to("other.pt2", other, dynamic=False)
    code, out, _ = cli("check", "small.rush", "--against", "other.pt2")
    assert code == 1 and difference in out
