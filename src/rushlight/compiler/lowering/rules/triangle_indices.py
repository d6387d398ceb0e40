"""The coordinates of the elements in a triangle of a matrix."""

from functools import partial

from rushlight.compiler.graph import DType, Graph, Node, build
from rushlight.compiler.graph.build import apply
from rushlight.compiler.lowering.registry import rule
from rushlight.compiler.lowering.rules.data_dependent import run_numbers
from rushlight.compiler.lowering.rules.reductions import scan
from rushlight.compiler.symbolic import Size, expr


def _lower_count(rows: Size, columns: Size, offset: Size) -> Size:
    def ramp(last: Size) -> Size:
        """1 + 2 + ... + last."""
        count: Size = expr.maximum(last, 0)
        return count * (count + 1) // 2

    whole_rows = ramp(rows + offset) - ramp(offset)
    return whole_rows - ramp(rows + offset - columns) + ramp(offset - columns)


def _coordinates(
    lower: bool, graph: Graph, rows: Size, columns: Size, offset: Size, dtype: DType | int
) -> Node:
    offset = expr.minimum(expr.maximum(offset if lower else offset - 1, -rows), columns)
    left = apply("minimum", apply("maximum", build.iota(graph, rows) + (offset + 1), 0), columns)
    count = _lower_count(rows, columns, offset)
    count = expr.maximum(count if lower else rows * columns - count, 0)
    ends = scan("add", left if lower else columns - left, 0)
    row = run_numbers(ends, count)
    from_end = build.iota(graph, count) - build.gather(ends, 0, row)
    column = from_end + (build.gather(left, 0, row) if lower else columns)
    both = build.concat([build.unsqueeze(x, 0) for x in (row, column)], 0)
    return build.cast(both, dtype) if isinstance(dtype, DType) else both  # the default is a code


rule("tril_indices", takes_graph=True)(partial(_coordinates, True))
rule("triu_indices", takes_graph=True)(partial(_coordinates, False))
