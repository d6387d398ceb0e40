"""What hits and what misses, and that either way the answer is PyTorch's."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import rushlight
from rushlight.compiler import pipeline
from rushlight.compiler.cache import keys
from rushlight.compiler.codegen import machine
from rushlight.compiler.version import source_digest
from rushlight.format.rush import bundle

X = torch.linspace(-2, 2, 12).reshape(3, 4)


class Small(nn.Module):
    def __init__(self, seed=0, function=torch.relu, axis=0, constant=0.0, name="scale", saved=True):
        super().__init__()
        self.function, self.axis, self.constant, self.name = function, axis, constant, name
        values = torch.rand(4, generator=torch.Generator().manual_seed(seed))
        self.register_buffer(name, values, persistent=saved)

    def forward(self, x):
        y = self.function(x * getattr(self, self.name)).flip(self.axis)
        return y, torch.copysign(y, torch.full_like(y, self.constant))


def checked(cache, model=None, x=X, **options):
    """The program, once it has given PyTorch's answer."""
    model = model or Small()
    options = {"shapes": {"x": "n, 4"}, "where": ["2 <= n <= 8"]} | options
    program = rushlight.compile(model, (x,), check=False, cache=cache, **options)
    for ours, theirs in zip(program.load()(x.numpy()), model(x), strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), atol=1e-6, strict=True)
    return program


def contents(program, folder):
    program.save(folder / "m.rush")
    return (folder / "m.rush").read_bytes()


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    report = checked(folder).report
    assert not report["program_cached"] and report["kernels_built"] > report["kernels_reused"] == 0
    return folder


@pytest.fixture
def cache(filled, tmp_path):
    return Path(shutil.copytree(filled, tmp_path / "cache"))


def test_cold_warm_and_uncached_compiles_give_the_same_bytes(cache, tmp_path):
    warm = checked(cache)
    assert warm.report["program_cached"] and warm.report["kernels_built"] == 0
    assert not {"passes", "fusion", "kernels", "bytecode"} & set(warm.report["seconds"])
    shutil.rmtree(cache / "programs")
    half = checked(cache)
    assert not half.report["program_cached"] and half.report["kernels_built"] == 0
    assert half.report["kernels_reused"] == warm.report["kernels_reused"] > 0
    programs = (warm, half, checked(False), checked(tmp_path / "empty"))
    assert len({contents(program, tmp_path) for program in programs}) == 1


def test_other_weights_and_another_example_are_hits(cache):
    assert checked(cache, Small(seed=1)).report["program_cached"]
    assert checked(cache, x=torch.ones(5, 4)).report["program_cached"]


CHANGES = {
    "operator": lambda: {"model": Small(function=torch.abs)},
    "attribute": lambda: {"model": Small(axis=1)},
    "constant": lambda: {"model": Small(constant=-0.0)},
    "weight's name": lambda: {"model": Small(name="gain")},
    "whether a weight is saved": lambda: {"model": Small(saved=False)},
    "dtype": lambda: {"model": Small().double(), "x": X.double()},
    "constraint": lambda: {"where": ["2 <= n <= 9"]},
    "dimension's name": lambda: {"shapes": {"x": "m, 4"}, "where": ["2 <= m <= 8"]},
    "target": lambda: {"targets": "all"},
}


@pytest.mark.parametrize("change", CHANGES)
def test_each_ingredient_of_the_model_alone_makes_a_miss(cache, change):
    assert not checked(cache, **CHANGES[change]()).report["program_cached"]


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [(machine, "LLVM_VERSION", (1, 2, 3)), (keys, "SOURCE_DIGEST", bytes(16))],
)
def test_another_compiler_reuses_nothing(cache, monkeypatch, owner, name, value):
    monkeypatch.setattr(owner, name, value)
    report = checked(cache).report
    assert not report["program_cached"] and report["kernels_reused"] == 0


def test_the_source_digest_follows_the_content_and_not_the_folder(tmp_path):
    package = Path(pipeline.__file__).parents[1]
    first, second = (Path(shutil.copytree(package, tmp_path / name)) for name in "ab")
    assert source_digest(first) == source_digest(second)
    with open(second / "compiler" / "kernels" / "fusion.py", "a") as file:
        file.write("\n")
    assert source_digest(first) != source_digest(second)


def test_damaged_entries_are_rebuilt(cache):
    for path in cache.glob("*/*"):
        path.write_bytes(path.read_bytes()[:-1])
    report = checked(cache).report
    assert not report["program_cached"] and report["kernels_reused"] == 0
    assert checked(cache).report["program_cached"]


def test_a_cache_that_cannot_be_written_gives_one_warning(tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(RuntimeWarning, match="cannot write to its cache") as warnings:
        checked(tmp_path / "file" / "cache")
    assert sum("Rushlight" in str(each.message) for each in warnings) == 1


class First(nn.Module):
    def forward(self, x, index):
        return x.view(-1, 2)[index].exp()


class Second(nn.Module):
    def forward(self, x, index):
        pairs = x.view(-1, 2)
        return pairs[index].exp()


def test_a_hit_has_the_source_lines_of_the_model_at_hand(tmp_path):
    def compiled(model, cache):
        arguments = (torch.ones(6), torch.tensor([0]))
        options = {"shapes": {"x": "n"}, "where": "n >= 4", "check": False, "cache": cache}
        return rushlight.compile(model, arguments, **options)

    compiled(First(), tmp_path)
    program, start = compiled(Second(), tmp_path), Second.forward.__code__.co_firstlineno
    assert program.report["program_cached"]
    with pytest.raises(rushlight.ShapeError, match=rf"test_compiles\.py:{start + 1}\b"):
        program.load()(np.ones(7, np.float32), [0])
    with pytest.raises(rushlight.RunError, match=rf"test_compiles\.py:{start + 2}\b"):
        program.load()(np.ones(6, np.float32), [9])
    data = contents(program, tmp_path)
    assert bundle.read(data).debug.details["steps"][0][-1]["line"].endswith(f":{start + 2}")
    assert data == contents(compiled(Second(), False), tmp_path)


@pytest.mark.slow
def test_a_deep_bert_needs_only_the_kernels_of_a_shallow_one(tmp_path):
    import transformers

    ids = torch.randint(0, 50, (2, 7))

    def report(layers, seed):
        torch.manual_seed(seed)
        config = transformers.BertConfig(
            vocab_size=50,
            hidden_size=32,
            num_hidden_layers=layers,
            num_attention_heads=2,
            intermediate_size=64,
        )
        model = transformers.BertModel(config, add_pooling_layer=False).eval()
        program = rushlight.compile(model, (ids,), check=False, cache=tmp_path)
        ours = program.load()(ids.numpy())["last_hidden_state"]
        np.testing.assert_allclose(ours, model(ids)[0].detach(), atol=1e-4)
        return program.report

    shallow, deep, tuned = report(2, seed=0), report(24, seed=0), report(24, seed=1)
    assert (deep["kernels_built"], deep["kernels_reused"]) == (0, shallow["kernels_built"])
    assert tuned["program_cached"] and tuned["kernels_built"] == 0


@pytest.mark.slow
def test_parallel_processes_with_other_hash_seeds_and_folders_agree(tmp_path):
    def start(seed, *options):
        (tmp_path / seed).mkdir()
        environment = os.environ | {
            "PYTHONHASHSEED": seed,
            "PYTHONPATH": str(Path(__file__).parents[3]),
            "RUSHLIGHT_CACHE_DIR": str(tmp_path / "cache"),
        }
        command = [sys.executable, "-m", "rushlight", "compile", "tests.cli.models:with_example"]
        command += ["-o", "m.rush", "--shape", "input=batch, 3", "--no-check", "--json", *options]
        return subprocess.Popen(
            command, cwd=tmp_path / seed, env=environment, stdout=subprocess.PIPE
        )

    def is_hit(process):
        return json.loads(process.communicate()[0])["report"]["program_cached"]

    for process in [start("1"), start("2")]:
        is_hit(process)
    assert is_hit(start("3")) and not is_hit(start("4", "--no-cache"))
    assert len({(tmp_path / seed / "m.rush").read_bytes() for seed in "1234"}) == 1
