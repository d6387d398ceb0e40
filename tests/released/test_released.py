"""Files that earlier releases wrote open whole, and give eager PyTorch's answers."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils import _pytree as pytree

import rushlight
from rushlight import ptd
from rushlight.text import generate
from tests.compiling import as_numpy, assert_close
from tests.released.models import CASES, TENSORS, filled
from tests.released.text_models import TEXT_MODELS, classifier, greedy_text, language_model

# Root mean square, as a share of the result's. See docs/quantisation.md.
NARROWING_ERROR = {"float16": 0.002, "int8": 0.03, "int4": 0.2}
TOLERANCE = 1e-4


def released(*patterns):
    """Runs a test on each release's files of these names."""
    paths = []
    for pattern in patterns:
        found = sorted(Path(__file__).parent.glob(f"*/{pattern}"))
        assert found, f"No release has {pattern}."
        paths += found
    return pytest.mark.parametrize("path", paths, ids=lambda x: f"{x.parent.name}/{x.name}")


def programs(names):
    return released(*(f"{name}.rush" for name in names))


def eager(module, method, argument):
    """The result, and the argument as the call left it."""
    argument = pytree.tree_map(torch.clone, argument)
    with torch.compiler.set_stance("force_eager"):  # or `torch.cond` would compile its branches
        return getattr(module, method)(argument), argument


def assert_answer(case, actual, expected):
    if case.weights is None:
        return assert_close(actual, expected, TOLERANCE)
    (actual,), expected = pytree.tree_leaves(actual), expected.numpy()
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    assert error < NARROWING_ERROR[case.weights]


def assert_calls_match(path, tuning=0, **options):
    case = CASES[path.stem]
    module = filled(case.build(), tuning)
    model = rushlight.load(path, operators=case.operators, **options)
    for method, argument in case.calls:
        ours = as_numpy(argument)
        expected, theirs = eager(module, method, argument)
        assert_answer(case, model.methods[method](ours), expected)
        assert_close(ours, theirs)
    assert_close(dict(model.state), {name: module.get_buffer(name) for name in model.state})


def packed(cli, path, module):
    np.savez("tuned.npz", **module.state_dict())
    result = cli("weights", "pack", path, "tuned.npz", "-o", "tuned.ptd")
    assert result.code == 0, result.err
    return "tuned.ptd"


@released("*.rush", "*.ptd")
def test_a_file_passes_its_check_and_lists_every_entry(cli, path):
    for command in ["check"], ["weights", "list"]:
        result = cli(*command, path)
        assert result.code == 0, result.err
    with ptd.open(path) as file:
        assert len(file) > 0
        assert all(key in result.out for key in file)


@released("*.rush")
def test_a_program_can_be_inspected(cli, path):
    description = cli("inspect", path, "--json").json
    assert "aarch64" in description["targets"]
    listing = cli("inspect", path, "--bytecode").out
    assert cli("inspect", path, "--html", "report.html").code == 0
    for text in listing, Path("report.html").read_text():
        assert all(method in text for method in description["methods"])


@programs(CASES)
@pytest.mark.parametrize("options", [{}, {"verify": True}], ids=["default", "verified"])
def test_successive_calls_match_eager(path, options):
    assert_calls_match(path, **options)


@programs(name for name, case in CASES.items() if not case.operators)
def test_its_arm_code_matches_eager(emulate, path, tmp_path):
    case = CASES[path.stem]
    for target in (target for target in case.targets if target.startswith("aarch64")):
        machine = emulate(target)
        assert machine.chosen_target(path) == target
        for method, argument in case.calls:
            expected, _ = eager(filled(case.build()), method, argument)
            inputs, count = (
                pytree.tree_leaves(as_numpy(argument)),
                len(pytree.tree_leaves(expected)),
            )
            actual = machine.call(path, inputs, count, method=method, folder=tmp_path)
            assert_answer(case, actual, expected)


@programs(["encoder", "winograd", *NARROWING_ERROR])
def test_new_weights_are_packed_by_its_recipe(cli, path):
    weights = packed(cli, path, filled(CASES[path.stem].build(), tuning=2))
    assert_calls_match(path, tuning=2, weights_file=weights, verify=True)


@released("*.tuned.ptd")
def test_weights_that_the_release_packed_still_fit(path):
    program = path.with_suffix("").with_suffix(".rush")
    assert_calls_match(program, tuning=1, weights_file=path, verify=True)


@programs(["winograd", "language-model"])
def test_a_damaged_weight_is_found(path):
    with ptd.open(path) as file:
        weights = [bytes(file.raw(key)) for key in file if not key.startswith(".rushlight/")]
    weight = max(weights, key=len)
    damaged = path.read_bytes().replace(weight, bytes([weight[0] ^ 1]) + weight[1:])
    with pytest.raises(rushlight.FormatError, match="checksum"):
        rushlight.load(damaged, verify=True)


@released("tensors.ptd")
def test_plain_tensors_are_read_back(path):
    with ptd.open(path) as file:
        assert list(file) == list(TENSORS)
        assert file["note"] == TENSORS["note"]
        for key in TENSORS.keys() - {"note"}:
            np.testing.assert_array_equal(file[key], TENSORS[key], strict=True)


@programs(["language-model"])
@pytest.mark.parametrize("tuning", [0, 2])
def test_a_language_model_continues_from_its_cache(cli, path, tuning):
    module, ids = language_model(tuning)[0], torch.arange(40)[None] * 7 % 90
    weights = packed(cli, path, module) if tuning else None
    model = rushlight.load(path, weights_file=weights, verify=True)
    logits = module(ids).logits
    assert_close(model(ids[:, :39].numpy()), logits[:, :39], TOLERANCE)
    assert_close(model.methods["next_logits"](ids[:, 39:].numpy()), logits[:, -1], TOLERANCE)


@programs(["language-model"])
@pytest.mark.parametrize("chat", [False, True])
def test_a_language_model_generates_what_transformers_does(path, chat):
    prompt = "Name a planet."
    text = "".join(generate(rushlight.load(path), prompt, chat=chat, max_new_tokens=12))
    assert text == greedy_text(prompt, chat, 12) != ""


@programs(["classifier"])
def test_a_classifier_scores_text_as_transformers_does(cli, path):
    module, tokenizer = classifier()
    bad, good = module(**tokenizer("a fine film", return_tensors="pt")).logits.softmax(-1)[0]
    (result,) = cli("run", path, "--text", "a fine film", "--json").json["results"]
    scores = {each["label"]: each["score"] for each in result["labels"]}
    assert scores == pytest.approx({"bad": bad.item(), "good": good.item()}, abs=1e-5)


@programs(TEXT_MODELS)
def test_a_text_models_arm_code_matches_transformers(emulate, path, tmp_path):
    module, tokenizer = TEXT_MODELS[path.stem]()
    encoded = tokenizer("a fine film", return_tensors="pt")
    ports = rushlight.load(path).describe()["methods"]["forward"]["inputs"]
    inputs = [encoded[port["name"]].numpy() for port in ports]
    actual = emulate("aarch64").call(path, inputs, folder=tmp_path)
    assert_close(actual, module(**encoded).logits, TOLERANCE)
