import json

import numpy as np
import pytest
import safetensors.torch
import torch

from rushlight import ptd
from rushlight.cli.inputs import gather_inputs
from rushlight.errors import FormatError, InputError
from rushlight.format.executable.program import Input

X, IDS = Input("x", "float32", 2), Input("ids", "int64", 1)
VALUES = [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]


@pytest.fixture(autouse=True)
def empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def gather(inputs, *options):
    return [(array.dtype, array.tolist()) for array in gather_inputs(inputs, options)]


@pytest.mark.parametrize("option", ["x.npy", "x=x.npy"])
@pytest.mark.parametrize(("dtype", "order"), [("<f4", "C"), (">f4", "C"), ("<f4", "F")])
def test_npy_in_any_byte_and_element_order(option, dtype, order):
    np.save("x.npy", np.array(VALUES, dtype, order=order))
    assert gather([X], option) == [(np.float32, VALUES)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_as_windows_saves_it(tmp_path, encoding):
    text = json.dumps({"ids": [1.0, 2], "x": [[1, 2, 3], [4, 5, 6]]}, indent=1)
    (tmp_path / "lr=0.1.json").write_text(text, encoding, newline="\r\n")
    assert gather([X, IDS], "lr=0.1.json") == [(np.float32, VALUES), (np.int64, [1, 2])]


def test_files_of_named_tensors_give_all_or_one():
    tensors = {"x": torch.tensor(VALUES, dtype=torch.bfloat16), "ids": torch.tensor([1, 2])}
    safetensors.torch.save_file(tensors, "in.safetensors")
    ptd.save("in.ptd", tensors)
    np.savez("in.npz", x=np.float32(VALUES), ids=[1, 2])
    for name in ("in.safetensors", "in.ptd", "in.npz"):
        assert gather([X, IDS], name) == [(np.float32, VALUES), (np.int64, [1, 2])]
        assert gather([X, IDS], f"x={name}", "ids=[]") == [(np.float32, VALUES), (np.int64, [])]


def test_an_archive_without_names_gives_the_inputs_in_order():
    np.savez("in.npz", np.float32(VALUES), [1, 2])
    assert gather([X, IDS], "in.npz") == [(np.float32, VALUES), (np.int64, [1, 2])]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[1, 0,]", [1, 0]),
        ("[1., .5]", [1, 0.5]),
        ("-inf", -np.inf),
        (" +2e1 ", 20),
    ],
)
def test_a_value_may_be_spelled_as_in_json_or_python(text, value):
    assert gather([X], f"x={text}") == [(np.float32, value)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["x=x.npy"], "No value for ids"),
        (["x.npy"], "Write --input NAME=x.npy"),
        (["y=x.npy"], "no input 'y'.* takes x, ids"),
        (["x=x.npy", "x=1"], "given twice"),
        (["x=[[1], [2, 3]]"], "differ in length"),
        (['x=[1, "2"]'], 'holds "2"'),
        (["x=[1, null]"], "holds null"),
        (["x=1,5"], "which is no file. Write a value as a number or as nested lists"),
        (["x=[1 2]"], "which is no file"),
        (["x=[1j]"], "holds .1j"),
        (["x=1e60"], r"must be float32, but holds 1e\+60"),
        (["ids=[1, 2.5]"], "must be int64, but holds 2.5"),
        ([f"ids=[{2**63}]"], "must be int64"),
        (["twice.json"], "the key 'x' twice"),
    ],
)
def test_a_wrong_input_is_explained(tmp_path, options, message):
    np.save("x.npy", VALUES)
    (tmp_path / "twice.json").write_text('{"x": 1, "x": 2}')
    with pytest.raises(InputError, match=message):
        gather([X, IDS], *options)


def test_a_file_of_another_kind_is_named(tmp_path):
    torch.save(torch.ones(1), "x.pt")
    (tmp_path / "x.csv").write_text("1,2\n")
    np.save("pickled.npy", {"x": VALUES})
    with pytest.raises(FormatError, match="Python objects, which are never unpickled"):
        gather([X], "pickled.npy")
    with pytest.raises(FormatError, match=r"is a PyTorch checkpoint.*save_file"):
        gather([X], "x=x.pt")
    with pytest.raises(FormatError, match=r"nor valid JSON .*line 1"):
        gather([X], "x=x.csv")


def test_a_lone_tensor_with_another_inputs_name_is_not_taken():
    np.savez("in.npz", ids=np.float32(VALUES))
    with pytest.raises(InputError, match=r"has no 'x'\. It has ids"):
        gather([X, IDS], "x=in.npz", "ids=[1]")
    assert gather([X], "x=in.npz") == [(np.float32, VALUES)]


def test_entries_that_are_not_asked_for_are_not_read():
    np.savez("in.npz", x=np.float32(VALUES), note="text", things=np.array([{}]))
    assert gather([X], "x=in.npz") == [(np.float32, VALUES)]


def test_no_digit_of_a_number_is_lost():
    assert gather([IDS], "ids=[9007199254740993, 2]") == [(np.int64, [9007199254740993, 2])]
    for inputs, option in (
        ([IDS], "ids=[9007199254740993, 2.0]"),
        ([IDS], "ids=[9007199254740993.0]"),
        ([IDS], "ids=[true, 2]"),
        ([X], "x=[[20240101, 0.5]]"),
    ):
        with pytest.raises(InputError, match=r"must be \w+, but holds"):
            gather(inputs, option)
