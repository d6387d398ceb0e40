import io
import re

import numpy as np
import onnx
import pytest
import safetensors.numpy
import torch

from rushlight import ptd
from rushlight.errors import FormatError
from rushlight.format.foreign import identify
from rushlight.format.rush import bundle
from tests.format.sample_program import DEBUG, EXECUTABLE, weights

ARRAY = np.zeros(3, np.float32)
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


def save_onnx(file):
    file.write(onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [])).SerializeToString())


def save_exported(module):
    return lambda file: torch.export.save(torch.export.export(module, (torch.ones(2),)), file)


@pytest.mark.parametrize(
    ("kind", "save"),
    [
        ("an empty file", lambda file: None),
        ("a Git LFS pointer", lambda file: file.write(LFS_POINTER)),
        ("a web page", lambda file: file.write(b"<!DOCTYPE html>\n<title>Sign in</title>")),
        ("an ONNX model", save_onnx),
        ("a PyTorch exported program", save_exported(torch.nn.Linear(2, 2))),
        ("a PyTorch exported program", save_exported(torch.nn.ReLU())),
        ("a PyTorch checkpoint", lambda file: torch.save({"w": torch.ones(2)}, file)),
        ("a safetensors file", lambda file: file.write(safetensors.numpy.save({"w": ARRAY}))),
        ("a NumPy array", lambda file: np.save(file, ARRAY)),
        ("a NumPy archive", lambda file: np.savez(file, w=ARRAY)),
    ],
)
def test_a_file_of_another_kind_is_named(kind, save):
    file = io.BytesIO()
    save(file)
    with pytest.raises(FormatError, match=f"is {re.escape(kind)}.*, not a Rushlight program"):
        bundle.read(file.getvalue())


def test_a_weight_file_is_named_and_a_program_is_not(tmp_path):
    ptd.save(tmp_path / "plain.ptd", {"w": ARRAY})
    bundle.write(tmp_path / "m.rush", EXECUTABLE, DEBUG, weights(), tmp_path / "packed.ptd")
    assert identify((tmp_path / "m.rush").read_bytes()) is None
    for name in ("plain.ptd", "packed.ptd"):
        assert identify((tmp_path / name).read_bytes()) == "a weight file (.ptd)"
        with pytest.raises(FormatError, match=f"{name} is a weight file"):
            bundle.read(tmp_path / name)


def test_unknown_bytes_are_just_not_a_program():
    with pytest.raises(FormatError, match="is not a Rushlight program"):
        bundle.read(b"hello, world" * 9)
