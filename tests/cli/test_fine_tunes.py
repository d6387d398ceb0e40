"""One compiled program with other weights, from a checkpoint to the answers."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import rushlight
from rushlight.compiler.weights.checkpoint_names import match_names

IDS = torch.tensor([[3, 1, 4, 1, 5]])


class Tied(nn.Module):
    def __init__(self, seed, hidden=16):
        super().__init__()
        torch.manual_seed(seed)
        self.embed = nn.Embedding(20, 8)
        self.mix = nn.Sequential(nn.Linear(8, hidden), nn.Linear(hidden, 8))
        self.head = nn.Linear(8, 20, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("scale", torch.linspace(1, 2, 8), persistent=False)
        self.offset = torch.linspace(-1, 1, 8)

    def forward(self, ids):
        return self.head(self.mix(self.embed(ids) * self.scale.exp() + self.offset))


class Wrapper(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids):
        return self.model(ids)


def compiled(model):
    return rushlight.compile(model.eval(), (IDS,), check=False)


def assert_runs_as(model, weights_file):
    with rushlight.load("m.rush", weights_file=weights_file) as loaded:
        np.testing.assert_allclose(loaded(IDS.numpy()), model(IDS).detach(), atol=1e-4)


def pack(cli, state):
    safetensors.torch.save_file({k: v.clone() for k, v in state.items()}, "tuned.safetensors")
    return cli("weights", "pack", "m.rush", "tuned.safetensors", "-o", "tuned.ptd", "--json")


@pytest.fixture(scope="module")
def program():
    return compiled(Wrapper(Tied(seed=0)))


@pytest.mark.parametrize("prefix", ["model.", "", "module.", "_orig_mod.model."])
@pytest.mark.parametrize("dropped", ["head.weight", "embed.weight"])
def test_a_checkpoint_packs_under_any_prefix_and_either_tied_name(cli, program, prefix, dropped):
    program.save("m.rush")
    tuned = Tied(seed=1)
    state = {prefix + k: v for k, v in tuned.state_dict().items() if k != dropped}
    result = pack(cli, state | {"optimizer.step": torch.zeros(1)})
    assert result.json["unused"] == ["optimizer.step"]
    assert_runs_as(tuned, "tuned.ptd")


@pytest.mark.parametrize("exported", [False, True])
def test_a_tied_tensor_is_found_under_a_name_that_no_module_reads(cli, exported):
    def with_spare(seed):
        model = Tied(seed).eval()
        model.shared = nn.Embedding(20, 8)
        model.shared.weight = model.embed.weight
        return model

    if exported:
        torch.export.save(torch.export.export(with_spare(0), (IDS,)), "m.pt2")
    (rushlight.compile("m.pt2", check=False) if exported else compiled(with_spare(0))).save(
        "m.rush"
    )
    tuned = with_spare(1)
    state = {
        k: v for k, v in tuned.state_dict().items() if k not in ("embed.weight", "head.weight")
    }
    assert pack(cli, state).json["tied"] == {"embed.weight": "shared.weight"}
    assert_runs_as(tuned, "tuned.ptd")


def test_packed_weights_are_the_bytes_that_a_compile_writes(cli, program):
    program.save("m.rush", weights_file="m.ptd")
    tuned = Wrapper(Tied(seed=1))
    assert pack(cli, tuned.state_dict()).code == 0
    compiled(tuned).save("other.rush", weights_file="other.ptd")
    assert Path("tuned.ptd").read_bytes() == Path("other.ptd").read_bytes()
    assert_runs_as(tuned, "other.ptd")


def test_a_checkpoint_that_holds_the_model_twice_is_refused(cli, program):
    program.save("m.rush")
    state = Tied(seed=1).state_dict()
    result = pack(cli, {p + k: v for p in ("student.", "teacher.") for k, v in state.items()})
    assert result.code == 2 and "student.*" in result.err and "teacher.*" in result.err


def test_a_checkpoint_of_another_width_is_refused_with_both_shapes(cli, program):
    program.save("m.rush")
    result = pack(cli, Tied(seed=1, hidden=24).state_dict())
    assert result.code == 3
    assert "model.mix.0.weight is float32[24, 8], but must be float32[16, 8]" in result.err


def test_a_missing_layer_is_not_filled_from_another_of_its_shape():
    needed = {f"{n}.{leaf}": (4,) for n in range(3) for leaf in ("weight", "bias")}
    for stranger in ({}, {"pooler.weight": (4,), "pooler.bias": (4,)}):
        saved = {key: (4,) for key in needed if not key.startswith("2.")} | stranger
        assert match_names(needed, saved, {}).keys == {k: k for k in needed if k in saved}


def test_the_weights_of_another_recipe_are_refused_by_name(cli, program):
    program.save("m.rush")
    compiled(Wrapper(Tied(seed=0, hidden=48))).save("wide.rush", weights_file="wide.ptd")
    with pytest.raises(rushlight.FormatError, match=r"wide\.ptd.*model\.mix\.\d\.\w+.* is float32"):
        rushlight.load("m.rush", weights_file="wide.ptd")


def test_weights_that_differ_only_in_how_they_were_folded_are_refused(cli):
    class Scaled(nn.Module):
        def __init__(self, factor):
            super().__init__()
            self.table, self.factor = nn.Parameter(torch.ones(5)), factor

        def forward(self, ids):
            return ids + self.table * self.factor

    compiled(Scaled(2.0)).save("m.rush")
    compiled(Scaled(3.0)).save("other.rush", weights_file="other.ptd")
    with pytest.raises(rushlight.FormatError, match="recipe"):
        rushlight.load("m.rush", weights_file="other.ptd")


def test_a_default_weights_file_must_be_the_one_that_was_saved(cli, program):
    program.save("m.rush", weights_file="m.ptd")
    tuned = Wrapper(Tied(seed=1))
    compiled(tuned).save("other.rush", weights_file="m.ptd")
    with pytest.raises(rushlight.FormatError, match=r"m\.ptd.*saved with"):
        rushlight.load("m.rush")
    assert_runs_as(tuned, "m.ptd")


RUN_AND_WAIT = """
import sys, numpy, rushlight
model = rushlight.load(sys.argv[1], threads=1)
print(model(numpy.ones((1, 2048), "float32"))[0, 0], flush=True)
sys.stdin.read()
"""


def memory_of(process):
    """Its proportional set size in mappings of files named *.rush, and its anonymous memory."""
    shared, anonymous, in_model = 0, 0, False
    for fields in map(str.split, Path(f"/proc/{process.pid}/smaps").read_text().splitlines()):
        if not fields[0].endswith(":"):
            in_model = fields[-1].endswith(".rush")
        shared += int(fields[1]) << 10 if in_model and fields[0] == "Pss:" else 0
        anonymous += int(fields[1]) << 10 if fields[0] == "Anonymous:" else 0
    return shared, anonymous


@pytest.mark.skipif(not Path("/proc/self/smaps").exists(), reason="needs Linux's smaps")
def test_four_processes_share_one_copy_of_the_weights(tmp_path):
    layer, x = nn.Linear(2048, 8192, bias=False), torch.ones(1, 2048)
    rushlight.compile(layer.eval(), (x,), check=False).save(tmp_path / "m.rush")
    command = [sys.executable, "-c", RUN_AND_WAIT, tmp_path / "m.rush"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen(command, **pipes) for _ in range(4)]
    try:
        for process in processes:
            assert float(process.stdout.readline()) == pytest.approx(
                layer(x)[0, 0].item(), abs=1e-3
            )
        shared, anonymous = zip(*map(memory_of, processes), strict=True)
    finally:
        for process in processes:
            process.communicate()
    assert sum(shared) == pytest.approx(layer.weight.nbytes, rel=0.05)
    assert max(anonymous) < layer.weight.nbytes
