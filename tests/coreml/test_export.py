"""The interface of `export_coreml`: names, types, files and refusals."""

import importlib.util
import subprocess
import sys

import pytest
import torch
from torch import nn

import rushlight
from tests.coreml.exporting import assert_matches, export


def test_inputs_and_outputs_keep_their_names_where_core_ml_allows(tmp_path):
    def function(ids, state, flag, unused):
        return {"ids": ids + 1, "total": state * 2, "same": state, "chosen": ~flag}

    inputs = torch.arange(3), torch.tensor(2.0), torch.tensor([True, False]), torch.ones(2)
    package, report = export(tmp_path, function, *inputs)
    assert list(package.inputs) == ["ids", "state_", "flag", "unused"]
    assert package.outputs == [entry["name"] for entry in report["outputs"]]
    assert package.outputs[1:] == ["total", "same", "chosen"]
    assert [entry["dtype"] for entry in report["inputs"]] == ["int32", "float32"] * 2
    assert (report["deployment_target"], package.spec.specificationVersion) == ("iOS16", 7)
    assert_matches(package, lambda *args: list(function(*args).values()), *inputs)


@pytest.mark.parametrize(("precision", "bytes_each"), [("float16", 2), ("float32", 4)])
def test_weights_are_stored_in_the_precision(tmp_path, precision, bytes_each):
    package, _ = export(tmp_path, nn.Linear(100, 100), torch.ones(1, 100), precision=precision)
    (weights,) = tmp_path.rglob("weight.bin")
    assert weights.stat().st_size // (100 * 100) == bytes_each
    assert package.operators["linear"] == 1 and "add" not in package.operators


def test_an_exported_program_is_a_source(tmp_path):
    module, dimension = nn.Softmax(0), torch.export.Dim("n", min=3, max=30)
    exported = torch.export.export(module, (torch.ones(4),), dynamic_shapes=[{0: dimension}])
    report = rushlight.export_coreml(exported, tmp_path / "model.mlpackage")
    assert list(report["ranges"].values()) == [{"min": 3, "max": 30, "default": 4}]


class Unsupported(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(1))

    def forward(self, x):
        self.seen.add_(1)
        bits = x.view(torch.int32)
        large = x.long() + 2**40
        return bits, large, x.nonzero() + 1


def test_all_that_is_unsupported_is_listed_at_once_with_its_line(tmp_path):
    with pytest.raises(rushlight.CompileError) as caught:
        export(tmp_path, Unsupported(), torch.ones(3))
    message, first = str(caught.value), Unsupported.forward.__code__.co_firstlineno
    for phrase in ("changes seen", "bits of one type", "1099511627776 does not fit", "from data"):
        assert phrase in message
    for line in range(first + 1, first + 5):
        assert f"test_export.py:{line}" in message
    assert not any(tmp_path.iterdir())


def test_a_package_is_replaced_but_nothing_else_is(tmp_path):
    export(tmp_path, lambda x: x + 1, torch.ones(2))
    package, _ = export(tmp_path, lambda x: x + 2, torch.ones(2))
    assert package(torch.ones(2))[0].tolist() == [3, 3]
    assert [path.name for path in tmp_path.iterdir()] == ["model.mlpackage"]
    (tmp_path / "model.mlpackage" / "Manifest.json").unlink()
    with pytest.raises(rushlight.InputError, match="is not a Core ML package"):
        export(tmp_path, lambda x: x + 1, torch.ones(2))


def test_wrong_arguments_are_refused(tmp_path):
    module, args, path = nn.ReLU(), (torch.ones(2),), tmp_path / "model.mlpackage"
    with pytest.raises(rushlight.InputError, match="precision is 'int8'"):
        rushlight.export_coreml(module, path, args, precision="int8")
    with pytest.raises(rushlight.InputError, match=r"must end in \.mlpackage"):
        rushlight.export_coreml(module, tmp_path / "model.mlmodel", args)
    with pytest.raises(rushlight.InputError, match="path is a tuple"):
        rushlight.export_coreml(module, args)
    with pytest.raises(rushlight.InputError, match="takes one method"):
        rushlight.export_coreml(dict.fromkeys("ab", rushlight.Method(module, args)), path)


def test_a_missing_package_names_the_extra(monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda n: None if n == "coremltools" else find(n)
    )
    with pytest.raises(ModuleNotFoundError, match=r"coremltools.*`coreml` extra"):
        _ = rushlight.export_coreml


@pytest.mark.slow
def test_export_is_quiet_and_needs_neither_the_c_runtime_nor_llvm(tmp_path):
    script = """
import sys
for name in ("rushlight.runtime._native", "llvmlite", "elftools", "platformdirs"):
    sys.modules[name] = None
import rushlight, torch
rushlight.export_coreml(torch.nn.Linear(2, 2), "model.mlpackage", (torch.ones(1, 2),))
"""
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert (run.returncode, run.stdout, run.stderr) == (0, b"", b"")
    assert (tmp_path / "model.mlpackage" / "Manifest.json").exists()


def test_random_numbers_are_refused_unless_nothing_reads_them(tmp_path):
    with pytest.raises(rushlight.CompileError, match="random numbers are not exported"):
        export(tmp_path, lambda x: x + torch.rand(3), torch.ones(3))
    export(tmp_path, lambda x: (torch.rand(()), x + 1)[1], torch.ones(3))
