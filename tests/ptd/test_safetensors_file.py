import os
import threading

import pytest
import safetensors.torch
import torch

from rushlight import FormatError
from rushlight.ptd import tensor_files

TENSORS = {
    "z": torch.arange(6.0).reshape(2, 3),
    "empty": torch.zeros(0, 4),
    "half": torch.arange(5.0).bfloat16(),
    "flags": torch.tensor([True, False, True]),
    "one": torch.tensor(7),
}
DATA = safetensors.torch.save(TENSORS, {"format": "pt"})


def assert_read(path):
    found = {key: (x.layout.sizes, bytes(x.data)) for key, x in tensor_files.read(path).items()}
    assert found == {
        key: (tuple(x.shape), x.reshape(-1).view(torch.uint8).numpy().tobytes())
        for key, x in TENSORS.items()
    }


def test_each_tensor_has_its_own_bytes(tmp_path):
    (tmp_path / "w").write_bytes(DATA)
    assert_read(tmp_path / "w")


def test_so_it_does_from_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "w")
    threading.Thread(target=(tmp_path / "w").write_bytes, args=[DATA], daemon=True).start()
    assert_read(tmp_path / "w")


@pytest.mark.parametrize("data", [DATA[:-1], DATA[:40], DATA.replace(b"[2,3]", b"[2,4]")])
def test_a_damaged_file_is_named(tmp_path, data):
    (tmp_path / "w").write_bytes(data)
    with pytest.raises(FormatError, match="w is truncated or damaged"):
        tensor_files.read(tmp_path / "w")


def test_empty_tensors_have_one_order(tmp_path):
    safetensors.torch.save_file({key: torch.zeros(0) for key in "dbeacf"}, tmp_path / "w")
    assert list(tensor_files.read(tmp_path / "w")) == list("abcdef")
