"""Writes a release's files with the Rushlight that is installed.

python -m tests.released.write FOLDER
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import rushlight
from rushlight import ptd
from tests.released.models import CASES, TENSORS, filled
from tests.released.text_models import TEXT_MODELS


def write_case(path, case):
    module, examples = filled(case.build()), dict(reversed(case.calls))
    methods = {
        name: rushlight.Method(getattr(module, name), (examples[name],), shapes=shapes)
        for name, shapes in case.shapes.items()
    }
    program = rushlight.compile(methods, targets=case.targets, weights=case.weights, cache=False)
    program.save(path, path.with_suffix(".ptd") if case.has_weights_file else None)


def write_fine_tune(path, case, scratch):
    np.savez(scratch / "tuned.npz", **filled(case.build(), tuning=1).state_dict())
    pack = "weights", "pack", path, scratch / "tuned.npz", "-o", path.with_suffix(".tuned.ptd")
    subprocess.run([sys.executable, "-m", "rushlight", *pack], check=True)


def write_text_model(path, build, scratch):
    for part in build():
        part.save_pretrained(scratch)
    rushlight.compile(f"hf:{scratch}", targets=["x86-64-v2", "aarch64"], cache=False).save(path)


def main(folder):
    folder.mkdir()
    ptd.save(folder / "tensors.ptd", TENSORS)
    with tempfile.TemporaryDirectory() as scratch:
        for name, case in CASES.items():
            write_case(folder / f"{name}.rush", case)
            if case.has_weights_file:
                write_fine_tune(folder / f"{name}.rush", case, Path(scratch))
        for name, build in TEXT_MODELS.items():
            write_text_model(folder / f"{name}.rush", build, Path(scratch, name))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
