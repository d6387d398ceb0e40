"""Writes the files that `make fuzz` starts from into the folder that is its argument."""

import sys
from pathlib import Path

from rushlight.compiler.graph import build
from tests.compiler.sketch import sketch
from tests.runtime import samples


def many_inputs(graph, rows):
    """A prologue as the compiler writes it, and a variadic operator."""
    parts = [graph.input(rows, 3), graph.input(rows, 2) * graph.weight(2)]
    return build.concat(parts * 5, 1)


def write(folder):
    samples.everything().save(folder / "everything.rush")
    samples.lookup().save(folder / "apart.rush", folder / "apart.ptd")
    sketch(many_inputs, "rows").compile().save(folder / "compiled.rush")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
