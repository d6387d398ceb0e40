"""`rushlight weights pack`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from rushlight.cli.options import AsJson, ProgramPath, check_output
from rushlight.cli.terminal import print_json, print_text, progress_bar
from rushlight.errors import InputError
from rushlight.report.wording import format_count, format_names, format_size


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
    from rushlight.cli.checkpoint_names import match_names, rearranged
    from rushlight.format import bundle, usage

    program, saved = bundle.read(model), {}
    check_output(output, [model, program.weights_path, *checkpoints])
    executable = program.executable
    for checkpoint in checkpoints:
        if checkpoint.is_dir():
            raise InputError(
                f"{checkpoint} is a folder. Name its files: {checkpoint}/*.safetensors"
            )
        for key, tensor in tensor_files.read(checkpoint).items():
            if key in saved:
                raise InputError(f"{key!r} is in {checkpoint} and in an earlier checkpoint too.")
            saved[key] = tensor.array(f"{key!r} in {checkpoint}")

    if layout := program.attachments.get(usage.CHECKPOINT_LAYOUT):
        saved = rearranged(saved, json.loads(bytes(layout)))

    from rushlight.compiler.recipe import evaluate, tensor_shapes, unsaved_keys

    shapes, unsaved = tensor_shapes(executable.recipe), set(unsaved_keys(executable.recipe))
    match = match_names(
        {path: shape for path, shape in shapes.items() if path not in unsaved},
        {key: array.shape for key, array in saved.items()},
        program.debug.details.get("aliases", {}),
    )
    tensors = {path: saved[key] for path, key in match.keys.items()}
    if unsaved:
        own = zip(executable.weights, program.weights(), strict=True)
        tensors |= {weight.key: array for weight, array in own if weight.key in unsaved}
    unused = sorted(saved.keys() - match.keys.values())

    count = len(executable.weights)
    with progress_bar("Packing", sum(array.nbytes for array in tensors.values())) as progress:

        def weights() -> Iterator[Any]:
            for done, array in enumerate(evaluate(executable.recipe, tensors), 1):
                yield array
                progress(done, count)

        bundle.write_weights(output, executable, weights())

    size = output.stat().st_size
    if as_json:
        names = {"prefixes": match.prefixes._asdict(), "tied": match.tied, "unused": unused}
        print_json({"file": str(output), "count": count, "bytes": size, **names})
        return
    print_text(f"Wrote {output} ({format_size(size)}): {format_count(count, 'weight')}.")
    if any(match.prefixes):
        print_text("The model's {}* is the checkpoint's {}*.".format(*match.prefixes))
    for path, key in match.tied.items():
        print_text(f"{path} is tied, and was read from {key}.")
    if unused:
        print_text(f"Not used: {format_names(unused)}.")
