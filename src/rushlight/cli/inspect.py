"""`rushlight inspect`."""

from typing import Annotated, Any

import typer

from rushlight.cli.options import AsJson, ProgramPath
from rushlight.cli.terminal import (
    format_size,
    format_type,
    print_heading,
    print_json,
    print_table,
    print_text,
)


def command(
    model: ProgramPath,
    as_json: AsJson = False,
    bytecode: Annotated[bool, typer.Option("--bytecode", help="List the instructions.")] = False,
) -> None:
    """Show a model's signatures, operators and weights.

    None of the model's code runs.

    \b
    Example:
      rushlight inspect model.rush --bytecode
    """
    from rushlight.format import bundle
    from rushlight.format.disassembler import disassemble

    program = bundle.read(model)
    description = program.describe() | {"weights_file": program.weights_file}
    if bytecode:
        description["bytecode"] = disassemble(program.executable, program.debug).split("\n")
    if as_json:
        print_json(description)
    else:
        _print_description(str(model), description)


def _print_description(name: str, description: dict[str, Any]) -> None:
    weights, apart = description["weights"], description["weights_file"]
    stored = f"{weights['count']}, {format_size(weights['bytes'])}"
    print_heading(name)
    rows = [
        ("format", description["format"]),
        ("targets", ", ".join(description["targets"])),
        ("weights", f"{stored}, in {apart}" if apart else stored),
        *(("state", f"{state['name']}: {format_type(state)}") for state in description["state"]),
    ]
    print_table(rows, indent="  ")

    for method_name, method in description["methods"].items():
        print()
        print_heading(method_name)
        rows = [
            *(("input", f"{each['name']}: {format_type(each)}") for each in method["inputs"]),
            *(("output", f"{each['name']}: {format_type(each)}") for each in method["outputs"]),
            *(("where", constraint) for constraint in method["constraints"]),
        ]
        print_table(rows, indent="  ")

    if operators := description["operators"]:
        print()
        print_table(
            [
                (each["name"], "any" if each["inputs"] is None else each["inputs"], each["calls"])
                for each in operators
            ],
            heading=("operator", "inputs", "calls"),
        )
    if "bytecode" in description:
        print_text("\n".join(["", *description["bytecode"]]))
