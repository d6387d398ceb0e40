"""`rushlight weights pack`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from rushlight.cli.options import AsJson, ProgramPath, check_output
from rushlight.cli.terminal import format_count, format_size, print_json, print_text, progress_bar
from rushlight.errors import InputError


def command(
    model: ProgramPath,
    checkpoints: Annotated[
        list[Path],
        typer.Argument(
            metavar="CHECKPOINT...", help="A .safetensors, .npz or .ptd file, or all its shards."
        ),
    ],
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="W.ptd", help="The file to write.")
    ],
    as_json: AsJson = False,
) -> None:
    """Pack a fine-tune's weights for a compiled model.

    The model's recipe runs on the checkpoint. Nothing is traced or compiled.

    \b
    Example:
      rushlight weights pack model.rush fine-tune.safetensors -o fine-tune.ptd
    """
    from rushlight.cli import tensor_files
    from rushlight.format import bundle

    check_output(output, [model, *checkpoints])
    executable = bundle.read(model).executable
    tensors = {}
    for checkpoint in checkpoints:
        for key, tensor in tensor_files.read(checkpoint).items():
            if key in tensors:
                raise InputError(f"{key!r} is in {checkpoint} and in an earlier checkpoint too.")
            tensors[key] = tensor.array(f"{key!r} in {checkpoint}")

    from rushlight.compiler.recipe import evaluate

    count = len(executable.weights)
    with progress_bar("Packing", sum(array.nbytes for array in tensors.values())) as progress:

        def weights() -> Iterator[Any]:
            for done, array in enumerate(evaluate(executable.recipe, tensors), 1):
                yield array
                progress(done, count)

        bundle.write_weights(output, executable, weights())

    size = output.stat().st_size
    if as_json:
        print_json({"file": str(output), "count": count, "bytes": size})
    else:
        print_text(f"Wrote {output} ({format_size(size)}): {format_count(count, 'weight')}.")
