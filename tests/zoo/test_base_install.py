"""Compiled models run where only the base install is: no PyTorch, no compiler, no checkout."""

import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest

from tests.zoo import pretrained

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).resolve().parents[2]

RUN_MODEL = """
import numpy, rushlight

inputs = numpy.load("inputs.npz").values()
numpy.save("output.npy", rushlight.load("model.rush")(*inputs))
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """The interpreter of a new venv, into which a wheel of the checkout has been installed."""
    folder = tmp_path_factory.mktemp("base_install")
    build = ["wheel", "--no-build-isolation", "--no-deps", "--wheel-dir", folder, CHECKOUT]
    build_folder = f"--config-settings=build-dir={folder / 'build'}"
    subprocess.run([sys.executable, "-m", "pip", *build, build_folder], check=True)
    (wheel,) = folder.glob("*.whl")
    venv.create(folder / "venv", with_pip=True)
    python = folder / "venv" / "bin" / "python"
    pins = CHECKOUT / "requirements" / "pins.txt"
    subprocess.run([python, "-I", "-m", "pip", "install", "--constraint", pins, wheel], check=True)
    return python


@pytest.mark.parametrize("package", ["torch", "llvmlite", "transformers"])
def test_base_install_brings_no_compiler_dependency(python, package):
    result = subprocess.run([python, "-Ic", f"import {package}"], capture_output=True, text=True)
    assert f"No module named '{package}'" in result.stderr


@pytest.mark.parametrize("name", ["minilm", "resnet50"])
def test_compiled_model_runs_in_the_base_install(python, name, tmp_path):
    entry = pretrained.build(name)
    entry.compile(check=False, cache=False).save(tmp_path / "model.rush")
    for sizes in entry.sizes:
        inputs = entry.make_inputs(*sizes)
        np.savez(tmp_path / "inputs.npz", *(tensor.numpy() for tensor in inputs))
        subprocess.run([python, "-Ic", RUN_MODEL], cwd=tmp_path, check=True)
        entry.assert_matches(np.load(tmp_path / "output.npy"), inputs)
