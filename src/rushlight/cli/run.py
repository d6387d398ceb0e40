"""`rushlight run`."""

import collections
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from rushlight.cli.options import AsJson, ProgramPath, WeightsFile, check_output
from rushlight.cli.terminal import format_type, print_heading, print_json, print_table, print_text
from rushlight.errors import InputError


def command(
    model: ProgramPath,
    inputs: Annotated[
        list[str] | None,
        typer.Option(
            "-i",
            "--input",
            metavar="[NAME=]FILE",
            help="A .npy, .npz, .safetensors, .ptd or JSON file, or NAME=JSON. Repeatable.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o",
            "--output",
            metavar="FILE",
            help="A .npz, .npy, .safetensors or .ptd file for the outputs, instead of printing.",
        ),
    ] = None,
    method_name: Annotated[
        str, typer.Option("--method", metavar="NAME", help="The method to call.")
    ] = "forward",
    threads: Annotated[
        int | None, typer.Option("--threads", metavar="N", min=1, help="The most threads to use.")
    ] = None,
    weights_file: WeightsFile = None,
    as_json: AsJson = False,
) -> None:
    """Call a model once, on inputs from files.

    A .rush file holds machine code: run only those that you trust.

    \b
    Example:
      rushlight run model.rush --input ids=ids.npy --input mask=mask.npy -o out.npz
    """
    import numpy as np

    import rushlight
    from rushlight.cli import tensor_files
    from rushlight.cli.run_inputs import gather_inputs
    from rushlight.format import bundle

    methods = {method.name: method for method in bundle.read(model).executable.methods}
    if method_name not in methods:
        raise InputError(f"{model} has no method {method_name}. It has {', '.join(methods)}.")
    method = methods[method_name]
    if output is not None:
        check_output(output, [model] if weights_file is None else [model, weights_file])
        tensor_files.check_destination(output, len(method.outputs))

    values = gather_inputs(method.inputs, inputs or [])
    args, kwargs = [], {}
    for parameter in method.signature["parameters"]:
        if parameter["keyword_only"]:
            kwargs[parameter["name"]] = _nest(parameter["tree"], values)
        else:
            args.append(_nest(parameter["tree"], values))
    with rushlight.load(model, weights_file=weights_file, threads=threads) as loaded:
        result = loaded.methods[method_name](*args, **kwargs)
    outputs = {
        method.outputs[index].name: np.asarray(value)
        for index, value in _flatten(method.signature["result"], result)
    }

    summaries = [
        {"name": name, "dtype": array.dtype.name, "shape": list(array.shape)}
        for name, array in outputs.items()
    ]
    if output is not None:
        tensor_files.write(output, {k: tensor_files.from_array(v) for k, v in outputs.items()})
    if as_json and output is not None:
        print_json({"file": str(output), "outputs": summaries})
    elif as_json:
        for summary, array in zip(summaries, outputs.values(), strict=True):
            summary["values"] = array.tolist()
        print_json({"outputs": summaries})
    elif output is not None:
        print_text(f"Wrote {output}:")
        print_table([(each["name"], format_type(each)) for each in summaries], indent="  ")
    else:
        for summary, array in zip(summaries, outputs.values(), strict=True):
            print_heading(f"{summary['name']}: {format_type(summary)}")
            print(array)


def _nest(tree: dict[str, Any], inputs: Sequence[Any]) -> Any:
    """The argument that a tree of the signature makes from the method's flat inputs."""
    match tree:
        case {"tensor": index}:
            return inputs[index]
        case {"number": index}:
            return inputs[index].item() if inputs[index].size == 1 else inputs[index]
        case {"tuple": items}:
            return tuple(_nest(item, inputs) for item in items)
        case {"list": items}:
            return [_nest(item, inputs) for item in items]
        case {"dict": pairs}:
            return {key: _nest(item, inputs) for key, item in pairs}
        case {"namedtuple": pairs}:
            fields = [field for field, _ in pairs]
            record = collections.namedtuple("record", fields, rename=True)  # type: ignore[misc]
            return record(*(_nest(item, inputs) for _, item in pairs))
        case _:
            return tree["constant"]


def _flatten(tree: dict[str, Any], result: Any) -> Iterator[tuple[int, Any]]:
    """Each of the method's outputs in a nested result, with its index."""
    match tree:
        case {"tensor": index} | {"number": index}:
            yield index, result
        case {"tuple": items} | {"list": items}:
            for item, part in zip(items, result, strict=True):
                yield from _flatten(item, part)
        case {"dict": pairs} | {"namedtuple": pairs}:
            parts = result.values() if isinstance(result, dict) else result
            for (_, item), part in zip(pairs, parts, strict=True):
                yield from _flatten(item, part)
