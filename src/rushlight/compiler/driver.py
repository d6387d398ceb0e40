"""`compile`: takes a model through every stage."""

import gc
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rushlight import hub
from rushlight.compiler import pipeline, recipe
from rushlight.compiler.check import compare
from rushlight.compiler.codegen.machine import host_features
from rushlight.compiler.codegen.targets import choose_targets
from rushlight.compiler.frontend.tracing import trace_request
from rushlight.compiler.method import Method
from rushlight.compiler.program import Program
from rushlight.compiler.progress import Progress, Watcher
from rushlight.format.weight_form import parse_form

OBJECTS_PER_COLLECTION = 1_000_000


def compile(
    source: Any,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    shapes: Mapping[str, Any] | None = None,
    where: Sequence[str] | str = (),
    dynamic_shapes: Any = None,
    targets: Sequence[str] | str | None = None,
    weights: str | None = None,
    check: bool = True,
    cache: bool | str | os.PathLike[str] = True,
) -> Program:
    """Compile a PyTorch model.

    Args:
        source: An `nn.Module`, an `ExportedProgram`, the path of a `.pt2` file, a model of Hugging
            Face as "hf:ORG/NAME" or "hf:FOLDER", or a dict from the name of each method to a
            `Method` or an `ExportedProgram`.
        args: Example inputs, by position. An exported program or an "hf:" model needs none.
        kwargs: Example inputs, by name.
        shapes: The shape of each input that is dynamic, as in `{"ids": "batch, seq"}`. A dimension
            is a name, an integer, an expression such as `4*k`, `_` (as in the example) or `...`
            (the rest, as in the example).
        where: Further constraints, as in `["1 <= seq <= 512"]`.
        dynamic_shapes: `torch.export`'s own spelling, in place of `shapes`.
        targets: The CPUs to make code for, or "all". The default suits this machine.
        weights: How weights are stored: "float32", "float16", "int8" or "int4". By default, as the
            model has them.
        check: Whether to compare the result with PyTorch's, at the example and at other sizes.
        cache: True for the user's cache folder, False for none, or a folder.

    Raises:
        CompileError: The model cannot be traced or lowered, or its result differs from PyTorch's.
        ShapeError: The shapes contradict each other, the example or the model.
        InputError: An argument is wrong.
    """
    request = Method(
        source, args, kwargs, shapes=shapes, where=where, dynamic_shapes=dynamic_shapes
    )
    return compile_request(request, targets=targets, weights=weights, check=check, cache=cache)


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Most of a compile's objects live to its end, and one full collection of a process that has
    imported PyTorch takes longer than a pass.
    """
    usual = gc.get_threshold()
    if not 0 < usual[0] < OBJECTS_PER_COLLECTION:
        yield
        return
    gc.set_threshold(OBJECTS_PER_COLLECTION, *usual[1:])
    try:
        yield
    finally:
        if gc.get_threshold()[0] == OBJECTS_PER_COLLECTION:  # or another thread has set its own
            gc.set_threshold(*usual)


@_rare_collections()
def compile_request(
    request: Method,
    *,
    targets: Sequence[str] | str | None,
    weights: str | None,
    check: bool,
    cache: bool | str | os.PathLike[str],
    watcher: Watcher | None = None,
    dump_folder: Path | None = None,
) -> Program:
    """As `compile`, for the command line, which shows the progress and may dump the stages."""
    form = parse_form(weights)
    choose_targets(targets, host_features())  # A wrong name should not cost a whole trace.
    report: dict[str, Any] = {}
    progress = Progress(report, watcher)
    pretrained = None
    if hub.is_source(request.module):
        with progress.stage("load"):
            pretrained = hub.load(request)
    with progress.stage("trace"):
        module, oracles = pretrained.trace() if pretrained else trace_request(request)
    executable, debug = pipeline.build(
        module,
        targets=targets,
        cache=cache,
        report=report,
        form=form,
        watcher=watcher,
        dump_folder=dump_folder,
    )
    with progress.stage("weights"):
        values = recipe.evaluate(executable.recipe, module.tensors)
        attachments = pretrained.attachments() if pretrained else {}
        program = Program(executable, debug, values, report, attachments)
    report["check"] = {}
    if check:
        with progress.stage("check"):
            report["check"] = compare(
                program, module.functions, oracles, executable.host_operators, form
            )
    return program
