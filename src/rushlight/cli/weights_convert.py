"""`rushlight weights convert`."""

from pathlib import Path
from typing import Annotated

import typer

from rushlight.cli.options import AsJson
from rushlight.cli.terminal import print_json, print_text, progress_bar
from rushlight.errors import InputError
from rushlight.report.wording import format_count, format_size


def command(
    source: Annotated[
        Path, typer.Argument(metavar="SOURCE", help="A .ptd, .rush, .safetensors or .npz file.")
    ],
    destination: Annotated[
        Path | None,
        typer.Argument(metavar="DESTINATION", help="A .ptd, .safetensors or .npz file to write."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="FILE", help="Another way to give DESTINATION."),
    ] = None,
    alignment: Annotated[
        int, typer.Option("--alignment", metavar="BYTES", min=1, help="Of a .ptd's entries.")
    ] = 128,
    as_json: AsJson = False,
) -> None:
    """Copy every entry to a file of another format.

    Values and types never change. Outside a .ptd, a plain blob becomes a vector of uint8.

    \b
    Example:
      rushlight weights convert model.safetensors model.ptd
    """
    from rushlight.cli import tensor_files

    path = destination or output
    if path is None or (destination and output):
        raise InputError("Give one destination, after the source or with -o.")
    tensors = tensor_files.read(source)
    with progress_bar("Converting", sum(t.data.nbytes for t in tensors.values())) as progress:
        tensor_files.write(path, tensors, alignment, progress)

    size = path.stat().st_size
    if as_json:
        print_json({"file": str(path), "count": len(tensors), "bytes": size})
    else:
        count = format_count(len(tensors), "entry", "entries")
        print_text(f"Wrote {path} ({format_size(size)}): {count}.")
