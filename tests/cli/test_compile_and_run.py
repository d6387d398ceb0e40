from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from tests.cli import models
from tests.compiling import program

X = np.linspace(-2, 2, 21, dtype=np.float32).reshape(7, 3)


def expected(seed=0):
    return models.network(seed)(torch.from_numpy(X)).detach().numpy()


def run_on_x(cli, *options):
    np.save("x.npy", X)
    result = cli("run", "m.rush", "--input", "input=x.npy", "-o", "out.npz", *options)
    assert result.code == 0, result.err
    with np.load("out.npz") as archive:
        (output,) = archive.values()
    return output


@pytest.fixture
def compiled(cli):
    shapes = ("--shape", "input=batch, 3", "--where", "batch <= 8")
    files = ("-o", "m.rush", "--weights-file", "m.ptd")
    result = cli("compile", "tests.cli.models:with_example", *shapes, *files, "--json")
    assert result.code == 0, result.err
    return result


def test_a_pt2_compiles_and_runs_at_another_size(cli):
    dynamic = ({0: torch.export.Dim("batch")},)
    exported = torch.export.export(models.network(), (torch.ones(2, 3),), dynamic_shapes=dynamic)
    torch.export.save(exported, "m.pt2")
    result = cli("compile", "m.pt2", "-o", "m.rush", "--no-check")
    assert result.out.startswith("Wrote m.rush"), result.err
    np.testing.assert_allclose(run_on_x(cli, "--threads", 1), expected(), atol=1e-5)


def test_a_function_compiles_and_what_it_prints_stays_out_of_the_json(cli, compiled):
    assert list(compiled.json["files"]) == ["m.rush", "m.ptd"]
    assert compiled.json["program"]["methods"]["forward"]["inputs"][0]["shape"] == ["batch", 3]
    assert "building the model" in compiled.err
    (output,) = cli("run", "m.rush", "-i", f"input={X.tolist()}", "--json").json["outputs"]
    np.testing.assert_allclose(output["values"], expected(), atol=1e-5)


def test_a_function_may_be_named_by_the_path_of_its_file(cli):
    Path("my scripts").mkdir()
    Path("my scripts/to-rush.py").write_text("from tests.cli.models import with_example")
    assert cli("compile", "my scripts/to-rush.py:with_example", "-o", "m.rush").code == 0
    (output,) = cli("run", "m.rush", "-i", f"input={X[:2].tolist()}", "--json").json["outputs"]
    np.testing.assert_allclose(output["values"], expected()[:2], atol=1e-5)


def test_outputs_are_not_written_over_an_input(cli, compiled):
    np.savez("x.npz", input=X)
    for option in ("x.npz", "input=x.npz"):
        assert "x.npz is also an input" in cli("run", "m.rush", "-i", option, "-o", "x.npz").err


def test_a_models_own_weights_file_is_not_written_over(cli, compiled):
    np.savez("x.npz", input=X)
    safetensors.torch.save_file(models.network(1).state_dict(), "tuned.safetensors")
    for command in ("run m.rush -i x.npz", "weights pack m.rush tuned.safetensors"):
        assert "m.ptd is also an input" in cli(*command.split(), "-o", "m.ptd").err
    np.testing.assert_allclose(run_on_x(cli), expected(), atol=1e-5)


def test_a_broken_constraint_and_an_unknown_method_are_reported(cli, compiled):
    result = cli("run", "m.rush", "-i", f"input={[[0, 0, 0]] * 9}")
    assert result.code == 2 and result.err.startswith("ShapeError: batch is 9")
    assert "It has forward." in cli("run", "m.rush", "--method", "decode").err


def test_nested_arguments_and_results_go_by_their_flat_names(cli):
    assert cli("compile", "tests.cli.models:nested", "-o", "m.rush").code == 0
    inputs = cli("inspect", "m.rush", "--json").json["methods"]["forward"]["inputs"]
    values = ["[1, 2]", "[3, 4]", "[10, NaN]"]
    options = [f"--input={each['name']}={v}" for each, v in zip(inputs, values, strict=True)]
    outputs = cli("run", "m.rush", *options, "--json").json["outputs"]
    assert [output["values"] for output in outputs] == [[14, "NaN"], [3, 8]]
    assert "[3. 8.]" in cli("run", "m.rush", *options).out


def test_a_packed_fine_tune_runs_under_the_first_program(cli, compiled):
    safetensors.torch.save_file(models.network(seed=1).state_dict(), "tuned.safetensors")
    assert cli("weights", "pack", "m.rush", "tuned.safetensors", "-o", "tuned.ptd").code == 0
    output = run_on_x(cli, "--weights-file", "tuned.ptd")
    np.testing.assert_allclose(output, expected(seed=1), atol=1e-5)


def test_packing_names_a_missing_tensor_and_writes_nothing(cli, compiled):
    state = models.network().state_dict()
    del state["2.bias"]
    safetensors.torch.save_file(state, "part.safetensors")
    result = cli("weights", "pack", "m.rush", "part.safetensors", "-o", "part.ptd")
    assert result.code == 3 and "2.bias" in result.err
    assert not Path("part.ptd").exists()


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["absent.pt2"], 6, "absent.pt2: No such file"),
        (["checkpoint.pt"], 3, "is a PyTorch checkpoint, not a PyTorch exported program"),
        (["absent.module:build"], 2, "no module absent.module"),
        (["tests.cli.models:absent"], 2, "has no function absent"),
        (["tests.cli.models:broken"], 4, "raised KeyError at "),
        (["tests.cli.models:network"], 2, "returns a module with no example inputs"),
        (["export.py"], 2, "as in export.py:build"),
        (["absent/json.py:build"], 6, "absent/json.py: No such file"),
        (["m.pt2", "--shape", "batch, 3"], 2, "must be NAME=SPEC"),
        (["m.pt2", "--weights-file", "absent/w.ptd"], 6, "absent: No such folder"),
        (["m.pt2", "--weights-file", "./m.rush"], 2, "are both m.rush"),
        (["hf:./absent", "--target", "all", "--target", "arm64"], 2, "Did you mean 'aarch64'?"),
        (["m.rush"], 2, "is also an input"),
    ],
)
def test_a_wrong_source_or_option_is_explained(cli, arguments, code, message):
    torch.save(models.network().state_dict(), "checkpoint.pt")
    result = cli("compile", *arguments, "-o", "m.rush")
    assert result.code == code and message in result.err


def test_compile_prints_the_signature_and_what_it_inferred(cli, tmp_path):
    source = """
import torch
class Pairs(torch.nn.Module):
    def forward(self, x):
        return x.reshape(-1, 2).contiguous().mul_(2)
def build():
    return Pairs(), (torch.ones(6),)
"""
    (tmp_path / "pairs.py").write_text(source)
    result = cli("compile", f"{tmp_path}/pairs.py:build", "-o", "m.rush", "--shape", "x=n")
    printed = " ".join(result.out.split())
    assert "input x: float32[n]" in printed and "where n % 2 == 0" in printed
    assert "needs contiguous inputs" in printed


def test_a_seed_repeats_the_random_numbers(cli):
    program(lambda input: input + torch.randn_like(input), torch.from_numpy(X)).save("m.rush")
    first, again, other = (run_on_x(cli, "--seed", seed) for seed in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()
    assert run_on_x(cli).tolist() != run_on_x(cli).tolist()
