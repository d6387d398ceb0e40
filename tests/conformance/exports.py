"""Exports an entry's samples, as one program where possible, since tracing dominates the run."""

import contextlib
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import Dim, ExportedProgram

from tests.conformance.samples import Sample, copied


class Together(torch.nn.Module):
    def __init__(self, samples: Sequence[Sample]) -> None:
        super().__init__()
        self.samples = samples

    def forward(self, groups: list[list[torch.Tensor]]) -> list[list[Any]]:
        return [sample(tensors) for sample, tensors in zip(self.samples, groups, strict=True)]


@dataclass(frozen=True)
class Export:
    """One program for some samples, or why there is none."""

    samples: Sequence[Sample]
    program: ExportedProgram | None
    failure: str = ""


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0] if lines else ''}"[:200]


def export(samples: Sequence[Sample], dynamic: bool) -> Export:
    groups = [copied(sample.tensors) for sample in samples]
    # Export would freeze a dimension of size 0 or 1 anyway.
    shapes = [
        [[Dim.AUTO if size > 1 else Dim.STATIC for size in x.shape] for x in tensors]
        for tensors in groups
    ]
    declared = (shapes,) if dynamic and any(groups) else None
    try:
        with contextlib.redirect_stderr(io.StringIO()):  # It prints the graph when it fails.
            module = Together(samples).eval()
            program = torch.export.export(module, (groups,), dynamic_shapes=declared)
    except Exception as error:
        return Export(samples, None, first_line(error))
    return Export(samples, program)


def export_apart(samples: Sequence[Sample]) -> list[Export]:
    """Each sample with dynamic dimensions, or else without."""
    attempts = (export([sample], dynamic=True) for sample in samples)
    return [x if x.program is not None else export(x.samples, dynamic=False) for x in attempts]


def export_together(samples: Sequence[Sample]) -> list[Export]:
    if len(samples) > 1 and (whole := export(samples, dynamic=True)).program is not None:
        return [whole]
    return export_apart(samples)
