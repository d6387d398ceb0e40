"""Each case's inputs, eager PyTorch's outputs for them, and the arithmetic that they take.

They are computed in a child process and cached, so the timing process never imports torch.
"""

import pickle
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.artefacts import ROOT, model_folder
from benchmarks.cases import CASES, Case


class Reference(NamedTuple):
    inputs: list[tuple[np.ndarray, ...]]
    outputs: list[np.ndarray]
    flops: float  # Of matmuls, attention and direct convolutions, in the mean call.


def _folder(model: str) -> Path:
    return model_folder(model) / "reference"


def reference(case: Case) -> Reference:
    path = _folder(case.model) / f"{case.name}.pickle"
    if not path.exists():
        print(f"Computing reference outputs for {case.model}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", __name__, case.model], cwd=ROOT, check=True)
    return Reference(*pickle.loads(path.read_bytes()))


def forget_references(model: str) -> None:
    shutil.rmtree(_folder(model), ignore_errors=True)


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """The largest difference, as a share of the largest expected magnitude."""
    if actual.shape != expected.shape or not np.isfinite(actual).all():
        return float("inf")
    return float(np.abs(actual - expected).max() / np.abs(expected).max())


def _compute(model: str) -> None:
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    from benchmarks import models

    subject = models.load(model)
    _folder(model).mkdir(parents=True, exist_ok=True)
    for case in CASES:
        if case.model != model:
            continue
        calls = [subject.make_inputs(**sizes) for sizes in case.calls]
        # The counter does not see inside the fused attention kernel for CPUs.
        with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as count:
            outputs = [subject.module(*call).numpy() for call in calls]
        inputs = [tuple(tensor.numpy() for tensor in call) for call in calls]
        fields = (inputs, outputs, count.get_total_flops() / len(calls))
        (_folder(model) / f"{case.name}.pickle").write_bytes(pickle.dumps(fields))


if __name__ == "__main__":
    _compute(sys.argv[1])
