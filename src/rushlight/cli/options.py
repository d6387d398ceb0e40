"""The arguments that several commands share."""

import errno
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rushlight.errors import InputError

if TYPE_CHECKING:
    from rushlight.format.executable.program import Executable, Method

ProgramPath = Annotated[Path, typer.Argument(metavar="MODEL.rush", help="A compiled model.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
WeightsFile = Annotated[
    Path | None,
    typer.Option("--weights-file", metavar="W.ptd", help="Weights in place of the model's own."),
]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "-i",
        "--input",
        metavar="[NAME=]FILE",
        help="A .npy, .npz, .safetensors, .ptd or JSON file, or NAME=JSON. Repeatable.",
    ),
]
Dimensions = Annotated[
    list[str] | None,
    typer.Option("--dims", metavar="NAME=SIZE,...", help="The sizes of the named dimensions."),
]
MethodName = Annotated[str, typer.Option("--method", metavar="NAME", help="The method to call.")]
Threads = Annotated[
    int | None, typer.Option("--threads", metavar="N", min=1, help="The most threads to use.")
]
Seconds = Annotated[
    float, typer.Option("--seconds", metavar="S", min=0, help="How long to keep calling.")
]
PagePath = Annotated[
    Path | None, typer.Option("--html", metavar="REPORT.html", help="Write a report as one page.")
]


def find_method(executable: "Executable", name: str, path: Path) -> "Method":
    methods = {method.name: method for method in executable.methods}
    if name not in methods:
        raise InputError(f"{path} has no method {name}. It has {', '.join(methods)}.")
    return methods[name]


def parse_dims(options: Sequence[str], known: Sequence[str], owner: str) -> dict[str, int]:
    """The sizes that `--dims` gives, to some of the names that `owner` has."""
    sizes: dict[str, int] = {}
    for item in (item for option in options for item in option.split(",") if item.strip()):
        name, _, size = (part.strip() for part in item.partition("="))
        if not (name and size.isdecimal()):
            raise InputError(f"--dims has {item!r}, but needs NAME=SIZE, as in batch=1,seq=128.")
        if name not in known:
            has = f"It has {', '.join(known)}." if known else "All its sizes are fixed."
            raise InputError(f"{owner} has no dimension {name}. {has}")
        if sizes.setdefault(name, int(size)) != int(size):
            raise InputError(f"--dims gives {name} twice: {sizes[name]} and {size}.")
    return sizes


def read_text(argument: str) -> str:
    """The argument itself or, for `-`, standard input without its last line break."""
    if argument != "-":
        return argument
    try:
        text = sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"Standard input is not UTF-8, at byte {error.start}.") from None
    return text.replace("\r\n", "\n").removesuffix("\n")


def check_output(output: Path, inputs: Iterable[str | Path | None]) -> None:
    """Refuse, before any slow work, an output that cannot be written or would replace an input."""
    if output.is_dir():
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), str(output))
    if not output.parent.is_dir():
        raise OSError(errno.ENOENT, "No such folder", str(output.parent))
    if any(path and os.path.realpath(output) == os.path.realpath(path) for path in inputs):
        raise InputError(f"{output} is also an input. Write to another file.")


def check_report(output: Path, suffix: str, inputs: Iterable[str | Path | None]) -> None:
    """As `check_output`. A report replaces only a file of its own kind, never a model."""
    check_output(output, inputs)
    if output.is_file() and output.stat().st_size and output.suffix.lower() != suffix:
        raise InputError(f"{output} exists, and is not a {suffix} file. Write to another file.")
