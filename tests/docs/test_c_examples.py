"""The C in docs/embedding.md, built with the runtime and run on a compiled model."""

import re
import subprocess

import pytest
import torch

from tests.compiling import program, rand
from tests.docs.blocks import ROOT

pytestmark = pytest.mark.slow

CALL, OPERATOR = re.findall(r"(?s)```c\n(.*?)```", (ROOT / "docs/embedding.md").read_text())
PRINT = 'for (int i = 0; i < output.shape[0]; i++) printf("%g ", ((float *)output.data)[i]);'


def printed(definitions, call, function, folder):
    """The output of `call`, when `model.rush` computes `function`."""
    program(function, rand(4), shapes={"x": "n"}).save(folder / "model.rush")
    body = call.replace("rl_free_output", f"{PRINT}\nrl_free_output")
    includes = "#include <stdio.h>\n#include <rushlight.h>\n"
    (folder / "main.c").write_text(f"{includes}{definitions}int main(void) {{\n{body}}}\n")
    flags = ["-std=c11", "-Wall", "-Werror", "-pthread", "-I", ROOT / "runtime/include"]
    sources = ["main.c", *ROOT.glob("runtime/src/*.c")]
    subprocess.run(["cc", *flags, *sources, "-lm", "-o", "main"], cwd=folder, check=True)
    return subprocess.check_output([folder / "main"], cwd=folder, text=True).split()


def test_the_call_gives_the_models_answer(tmp_path):
    assert printed("", CALL, lambda x: x + 1, tmp_path) == ["2.5", "3", "-2"]


def test_the_custom_operator_scales(tmp_path):
    @torch.library.custom_op("mylib::scale", mutates_args=())
    def scale(x: torch.Tensor, factor: int) -> torch.Tensor:
        return x * factor

    scale.register_fake(lambda x, factor: torch.empty_like(x))
    call = CALL.replace('"model.rush", NULL', '"model.rush", &options')
    assert printed(OPERATOR, call, lambda x: scale(x, 4), tmp_path) == ["6", "8", "-12"]
