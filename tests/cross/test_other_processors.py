"""Code for processors that this one is not, run by the stand-alone runner under qemu-user."""

import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from rushlight.compiler.codegen.targets import TARGETS
from tests.compiler.kernels.schedule_cases import CASES
from tests.compiler.sketch import assert_close

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
# The architecture of each target, and an emulated processor that has nothing beyond it.
EMULATED = {"aarch64": ("aarch64", "cortex-a53"), "x86-64-v2": ("x86_64", "Nehalem")}


@pytest.fixture(scope="module", params=EMULATED)
def emulated(request, tmp_path_factory):
    """A target, and the command that runs a file on it."""
    architecture, cpu = EMULATED[request.param]
    compiler = "gcc" if architecture == platform.machine() else f"{architecture}-linux-gnu-gcc"
    for tool in (compiler, f"qemu-{architecture}"):
        if not shutil.which(tool):
            pytest.skip(f"{tool} is not installed")
    build = tmp_path_factory.mktemp("runner")
    options = [f"-DCMAKE_C_COMPILER={compiler}", "-DCMAKE_EXE_LINKER_FLAGS=-static"]
    subprocess.run(
        ["cmake", "-S", ROOT, "-B", build, "-DRUSHLIGHT_WERROR=ON", *options], check=True
    )
    subprocess.run(["cmake", "--build", build], check=True)
    runner = next(path for path in build.rglob("rushlight-run") if path.is_file())
    return TARGETS[request.param], [f"qemu-{architecture}", "-cpu", cpu, runner]


@pytest.mark.parametrize("name", CASES)
def test_every_schedule_is_right(name, emulated, tmp_path):
    (target, command), graph = emulated, CASES[name].dynamic()
    graph.compile(target).save(tmp_path / "model.rush")
    for sizes in CASES[name].sizes[:3]:
        arguments = graph.arguments(sizes)
        inputs = [tmp_path / f"x{position}.npy" for position in range(len(arguments))]
        outputs = [tmp_path / f"y{position}.npy" for position in range(len(graph.outputs))]
        for path, array in zip(inputs, arguments, strict=True):
            np.save(path, array)
        options = [word for path in outputs for word in ("-o", path)]
        subprocess.run([*command, tmp_path / "model.rush", *inputs, *options], check=True)
        for path, expected in zip(outputs, graph.expected(arguments, sizes), strict=True):
            assert_close(np.load(path), expected, f"{path.stem} at sizes {sizes}")
