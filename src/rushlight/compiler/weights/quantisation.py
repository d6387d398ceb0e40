"""Products and lookups in terms of integer weights. Each public function builds one node of a
rewrite's plan.
"""

import math
from collections.abc import Mapping

from rushlight.compiler.graph import DType, Graph, Node, build, ops
from rushlight.compiler.graph.ops.quantised import GROUP, zero_code
from rushlight.compiler.weights.panels import panels_of, rows_of


def product(node: Node, bits: int, graph: Graph, copies: Mapping[Node, Node]) -> Node:
    assert isinstance(node.op, ops.Contract)
    left, panels = (copies[x] for x in node.operands)
    columns = build.transpose(panels.operands[0])
    columns = build.reshape(columns, (columns.shape[0], *left.shape[-node.op.depth_rank :]))
    columns, factors = _levelled(columns) if bits == 4 else (columns, None)
    return build.cast(_multiply(_records(left, factors), columns, bits), node.dtype)


def lookup(node: Node, bits: int, graph: Graph, copies: Mapping[Node, Node]) -> Node:
    table, ids = (copies[x] for x in node.operands)
    values = _restored(*(graph.add(node.op, x, ids) for x in _quantised(table, bits)))
    return build.cast(build.take_range(values, -1, 0, table.shape[1]), node.dtype)


def output_layer(node: Node, table: Node, graph: Graph, copies: Mapping[Node, Node]) -> Node:
    """The product with a table that `tied_lookup` reads too."""
    left = build.cast(copies[node.operands[0]], DType.FLOAT32)
    rest, factors, mean = _centred(copies[table])
    common = build.reduce("add", left * mean, [-1])
    return build.cast(_multiply(_records(left, factors), rest, 8) + common, node.dtype)


def tied_lookup(node: Node, graph: Graph, copies: Mapping[Node, Node]) -> Node:
    table, ids = (copies[x] for x in node.operands)
    (count, width), (rest, factors, mean) = table.shape, _centred(table)
    words, scales = _quantised(rest, 8)
    rows = (graph.add(node.op, x, ids) for x in (rows_of(panels_of(words), count), scales))
    return build.cast(build.take_range(_restored(*rows), -1, 0, width) * factors + mean, node.dtype)


def _levelled(columns: Node) -> tuple[Node, Node]:
    """Trained weights differ in size from one input to the next, but share their scales. This
    gives weights of one size, and the factors that the rows take on instead.
    """
    factors = columns.graph.add(ops.DepthScales(), columns)
    return build.cast(columns, DType.FLOAT32) / factors, factors


def _centred(table: Node) -> tuple[Node, Node, Node]:
    """The table as `rest * factors + mean`.

    A language model's last states have a few huge elements, which meet nearly the same weight in
    every token's row. With the mean apart, they no longer drown the others.
    """
    table = build.cast(table, DType.FLOAT32)
    mean = build.mean(table, [0], keep=False)
    return *_levelled(table - mean), mean


def _in_whole_groups(x: Node) -> Node:
    return build.pad(x, [*[(0, 0)] * (x.rank - 1), (0, -x.shape[-1] % GROUP)])


def _quantised(columns: Node, bits: int) -> tuple[Node, Node]:
    """The words and the scales of `[columns, ..., depth]`."""
    padded = _in_whole_groups(columns)
    matrix = build.reshape(padded, (padded.shape[0], math.prod(padded.type.static_shape[1:])))
    scales = matrix.graph.add(ops.WeightScales(bits), matrix)
    return matrix.graph.add(ops.WeightCodes(bits), matrix, scales), scales


def _records(rows: Node, factors: Node | None) -> Node:
    """An image is quantised once for each pixel, rather than for each window that holds it."""
    if isinstance(op := rows.op, ops.Windows) and op.axis + 2 * len(op.window) < rows.rank:
        return rows.graph.add(op, _records(rows.operands[0], factors))
    rows = build.cast(rows, DType.FLOAT32)
    return rows.graph.add(ops.QuantiseRows(), _in_whole_groups(rows * factors if factors else rows))


def _multiply(records: Node, columns: Node, bits: int) -> Node:
    (words, scales), count = _quantised(columns, bits), columns.type.static_shape[0]
    op = ops.IntegerContract(bits, columns.rank - 2, count)
    if bits == 4:
        return records.graph.add(op, records, panels_of(words), panels_of(scales))
    return records.graph.add(op, records, panels_of(words)) * build.reshape(scales, (count,))


def _restored(words: Node, scales: Node) -> Node:
    """The float32 values of rows of words."""
    *outer, count = words.shape
    bits, groups = 8 if scales.dtype is DType.FLOAT32 else 4, scales.shape[-1]
    halves, bytes_ = (build.iota(words.graph, n, axis, 3) for n, axis in ((8 // bits, 0), (4, 2)))
    shifts = build.cast(halves * 4 + bytes_ * 8, DType.INT32)
    spread = build.reshape(words, (*outer, groups, 1, count // groups, 1))
    codes = build.apply("shift_right", spread, shifts) & (1 << bits) - 1
    scales = build.reshape(build.cast(scales, DType.FLOAT32), (*outer, groups, 1, 1, 1))
    values = build.cast(codes - zero_code(bits), DType.FLOAT32) * scales
    return build.reshape(values, (*outer, count * 32 // bits))
