"""Each extra alone in a new environment, at the lowest and the newest versions that it allows."""

import shutil
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from tests.hub import folders
from tests.install.environments import CHECKOUT, new_environment, run

pytestmark = [pytest.mark.slow, pytest.mark.install]

PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
SCRIPT = Path(__file__).with_name("use_extra.py")
EXTRAS = PROJECT["optional-dependencies"]


def floors(extra):
    """Those of the extra itself. It may need more of a shared package than the others do."""
    own = [x for x in EXTRAS[extra] if "[" not in x] if extra else PROJECT["dependencies"]
    assert all(">=" in requirement for requirement in own)
    return [requirement.replace(">=", "==") for requirement in own]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Two tiny repositories, their compiled models, and what those give here."""
    folder, command = tmp_path_factory.mktemp("data"), Path(sys.executable).with_name("rushlight")
    bert = folders.save_bert(folder / "bert", transformers.BertForSequenceClassification)
    np.save(folder / "logits.npy", bert(torch.tensor([[2, 5, 3]])).logits)
    llama = transformers.LlamaForCausalLM
    folders.save(folder / "llama", llama, folders.chat_tokenizer(), **folders.SIZES)
    for name in ("bert", "llama"):
        run(command, "compile", f"hf:{name}", "-o", f"{name}.rush", cwd=folder)
    run(sys.executable, SCRIPT, "record", folder, cwd=folder)
    return folder


@pytest.mark.parametrize("versions", ["lowest", "newest"])
@pytest.mark.parametrize("extra", ["", *EXTRAS])
def test_an_extra_works_alone(dist, data, tmp_path, extra, versions):
    name = f"rushlight[{extra}]" if extra else "rushlight"
    pins = floors(extra) if versions == "lowest" else []
    programs = new_environment(tmp_path / "venv", f"{name} @ {dist['wheel'].as_uri()}", *pins)
    try:
        run(programs / "python", SCRIPT, extra, data, cwd=tmp_path)
        print(run(programs / "pip", "freeze").replace("\n", " "))
    finally:
        shutil.rmtree(tmp_path / "venv")
