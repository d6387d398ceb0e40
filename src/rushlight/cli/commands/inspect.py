"""`rushlight inspect`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rushlight.cli import options
from rushlight.cli.terminal import print_heading, print_json, print_table, print_text
from rushlight.errors import InputError, ShapeError
from rushlight.report.wording import format_names, format_size, format_type

if TYPE_CHECKING:
    from rushlight.format.rush.bundle import Bundle


def command(
    model: options.ProgramPath,
    as_json: options.AsJson = False,
    bytecode: Annotated[bool, typer.Option("--bytecode", help="List the instructions.")] = False,
    page_path: options.PagePath = None,
    dims: options.Dimensions = None,
) -> None:
    """Show a model's signatures, operators and weights.

    None of the model's code runs. --html adds each step with its source and the memory plan, at
    the sizes of --dims.

    \b
    Example:
      rushlight inspect model.rush --html report.html
    """
    from rushlight.format.executable.disassembler import disassemble
    from rushlight.format.files import write_text
    from rushlight.format.rush import bundle

    if dims and not page_path:
        raise InputError("--dims sets the sizes of the report, so it needs --html REPORT.html.")
    program = bundle.read(model)
    if page_path:
        options.check_report(page_path, ".html", [model])
        write_text(page_path, _page(model.name, program, dims or []))
    description = program.describe() | {"weights_file": program.weights_file}
    if bytecode:
        description["bytecode"] = disassemble(program.executable, program.debug).split("\n")
    if as_json:
        print_json(description)
    elif page_path and not bytecode:
        print_text(f"Wrote {page_path}.")
    else:
        _print_description(str(model), description)


def _page(name: str, program: "Bundle", dims: list[str]) -> str:
    from rushlight.profiling.synthetic_inputs import dimension_names, typical_sizes
    from rushlight.report.dry_run import dry_run, first_shapes
    from rushlight.report.page import ReportedCall, page

    known = dimension_names(*(method.signature for method in program.executable.methods))
    given, calls, refusals = options.parse_dims(dims, known, name), {}, []
    for method in program.executable.methods:
        sizes = typical_sizes(method.signature, given)
        try:
            run = dry_run(method, sizes, first_shapes(program.executable))
            calls[method.name] = ReportedCall(sizes, run)
        except ShapeError as error:
            calls[method.name] = ReportedCall(sizes, None)
            refusals.append(error)
    if given and len(refusals) == len(calls):
        raise refusals[0]
    return page(name, program, calls)


def _state_lines(states: list[dict[str, Any]]) -> Iterator[str]:
    """One for each type, since a key-value cache has two tensors a layer."""
    by_type: dict[str, list[str]] = {}
    for state in states:
        by_type.setdefault(format_type(state), []).append(state["name"])
    for type, names in by_type.items():
        yield f"{format_names(names)}: {type}"


def print_methods(description: dict[str, Any]) -> None:
    """The signature of each, and what it requires of a call."""
    for name, method in description["methods"].items():
        print()
        print_heading(name)
        rows = [
            *(("input", f"{each['name']}: {format_type(each)}") for each in method["inputs"]),
            *(("output", f"{each['name']}: {format_type(each)}") for each in method["outputs"]),
            *(("where", constraint) for constraint in method["constraints"]),
            *(("needs", demand) for demand in method.get("needs", ())),
        ]
        print_table(rows, indent="  ")


def _print_description(name: str, description: dict[str, Any]) -> None:
    weights, apart = description["weights"], description["weights_file"]
    stored = f"{weights['count']}, {format_size(weights['bytes'])}"
    stored += f", as {weights['form']}" if weights["form"] else ""
    print_heading(name)
    rows = [
        ("format", description["format"]),
        ("targets", ", ".join(description["targets"])),
        ("weights", f"{stored}, in {apart}" if apart else stored),
        *(("state", line) for line in _state_lines(description["state"])),
        *(
            ("attached", f"{each['name']}, {format_size(each['bytes'])}")
            for each in description["attachments"]
        ),
    ]
    print_table(rows, indent="  ")

    print_methods(description)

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
