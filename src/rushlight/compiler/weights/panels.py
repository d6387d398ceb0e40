"""A matrix that has one row for each output, as the panels of a product and back."""

from rushlight.compiler.graph import Node, build, ops
from rushlight.compiler.symbolic import Size


def panels_of(rows: Node) -> Node:
    return rows.graph.add(ops.Pack(), build.transpose(rows))


def rows_of(panels: Node, count: Size) -> Node:
    """A view, which needs no second copy."""
    number, depth, width = panels.shape
    rows = build.reshape(build.transpose(panels), (number * width, depth))
    return build.take_range(rows, 0, 0, count)
