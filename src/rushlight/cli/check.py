"""`rushlight check`."""

from pathlib import Path
from typing import Annotated

import typer

from rushlight.cli.options import AsJson, WeightsFile
from rushlight.cli.terminal import format_count, print_json, print_text
from rushlight.errors import FormatError, InputError


def command(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A .rush or .ptd file.")],
    weights_file: WeightsFile = None,
    as_json: AsJson = False,
) -> None:
    """Verify every checksum of a model or a weight file.

    A model is checked with its weights, wherever they are. None of its code runs.

    \b
    Example:
      rushlight check model.rush --weights-file fine-tune.ptd
    """
    from rushlight.format import bundle, records, weight_set
    from rushlight.format.container import Container

    container = Container(file, "a Rushlight program or a weight file (.ptd)")
    has_checksums = True
    if bundle.is_program(container):
        program = bundle.read(file, weights_file)
        program.verify()
        kind, count = "program", len(program.executable.weights)
        summary = f"the program and its {format_count(count, 'weight')} match their checksums"
    elif weights_file is not None:
        raise InputError(f"--weights-file goes with a program, but {file} is a weight file.")
    elif records.MANIFEST_KEY in container.index:
        kind, count = "weights", len(weight_set.check_alone(container))
        summary = f"the checksums of {format_count(count, 'weight')} match"
    else:
        for key in container.index:
            layout = container.layout(key)
            if layout and (fault := layout.fault(container.raw(key).nbytes)):
                raise FormatError(f"{key!r} in {file} cannot be an array: {fault}.")
        kind, count, has_checksums = "weights", len(container.index), False
        summary = "it is well formed, but has no checksums to test its values against"

    if as_json:
        print_json({"file": str(file), "kind": kind, "weights": count, "checksums": has_checksums})
    else:
        print_text(f"{file}: {summary}.")
