"""Chooses the form in which each weight matrix and lookup table is stored.

    contract(x, pack(w))     ->  contract(x, store_as(pack(w), float16))
                             or  integer_contract(quantise_rows(x), pack(codes(w))) * scales(w)
    gather(table, ids)       ->  (gather(codes(table), ids) - zero) * gather(scales(table), ids)

A table that is also an output layer is looked up in that layer's panels, so it is stored once.
"""

import math
from collections.abc import Mapping
from functools import partial

from rushlight.compiler.graph import build
from rushlight.compiler.graph import operators as ops
from rushlight.compiler.graph.graph import Graph, Node, ancestors
from rushlight.compiler.graph.operators.quantised import GROUP, zero_code
from rushlight.compiler.graph.types import DType
from rushlight.compiler.passes.rewrite import Plan, rewrite
from rushlight.compiler.passes.simplify import simplify_node
from rushlight.compiler.weight_form import WeightForm

# Smaller weights would add error and save next to nothing.
MIN_NARROW_ELEMENTS = 1 << 10
MIN_INTEGER_DEPTH = GROUP // 2
MIN_INT4_TABLE_ELEMENTS = 1 << 20


def store_weights(
    graph: Graph, form: WeightForm | None = None, exact: frozenset[str] = frozenset()
) -> Graph:
    plan = partial(_plan, form=form, exact=exact)
    nested = any(isinstance(node.op, ops.Cond | ops.While) for node in graph.nodes)
    return rewrite(graph, simplify_node, plan=plan) if nested or plan(graph) else graph


def _plan(graph: Graph, form: WeightForm | None, exact: frozenset[str]) -> Plan:
    nodes = [node for node in graph.live_nodes() if not node.is_fixed]
    lookups = [node for node in nodes if isinstance(node.op, ops.Gather)]
    tables = {node.operands[0] for node in lookups}
    tied: dict[Node, WeightForm | None] = {}
    plan: Plan = {}
    for node in nodes:
        if not isinstance(node.op, ops.Contract) or not node.operands[1].is_fixed:
            continue
        panels = node.operands[1]
        chosen = _usable(form, panels, exact)
        if chosen and chosen.bits and not _suits_integers(node):
            chosen = WeightForm.FLOAT16
        if (table := _transposed(panels)) in tables:
            assert table is not None
            # It decides between tokens, and is where four bits cost a language model the most.
            chosen = tied[table] = WeightForm.INT8 if chosen is WeightForm.INT4 else chosen
        if chosen:
            plan[node] = partial(_product, node, chosen)
    for node in lookups:
        table = node.operands[0]
        if table in tied and (_takes_rows(node) or not tied[table]):
            plan[node] = partial(_lookup, node, tied[table], True)
        elif _takes_rows(node) and (chosen := _usable(form, table, exact)):
            plan[node] = partial(_lookup, node, _table_form(chosen, table), False)
    return plan


def _usable(form: WeightForm | None, weight: Node, exact: frozenset[str]) -> WeightForm | None:
    """What a model computes for itself, such as a table of sines, is not learnt, and stays."""
    if form is None or not weight.is_fixed or not weight.dtype.is_float:
        return None
    learnt = [
        math.prod(x.type.static_shape)
        for x in ancestors([weight])
        if isinstance(x.op, ops.Parameter) and x.op.path not in exact
    ]
    return form if sum(learnt) >= MIN_NARROW_ELEMENTS else None


def _suits_integers(product: Node) -> bool:
    left, panels = product.operands
    return (
        isinstance(panels.op, ops.Pack)
        and panels.rank == 3
        and isinstance(depth := left.shape[-1], int)
        and depth >= MIN_INTEGER_DEPTH
        and panels.operands[0].type.static_shape[1] >= ops.PANEL_WIDTH
    )


def _transposed(panels: Node) -> Node | None:
    match panels:
        case Node(op=ops.Pack(), operands=[Node(op=ops.Permute((1, 0)), operands=[table])]):
            return table
    return None


def _takes_rows(lookup: Node) -> bool:
    assert isinstance(lookup.op, ops.Gather)
    return lookup.op.axis == 0 and [x.rank for x in lookup.operands[:-1]] == [2]


def _table_form(form: WeightForm, table: Node) -> WeightForm:
    if not form.bits:
        return form
    rows, width = table.type.static_shape
    if width < MIN_INTEGER_DEPTH:
        return WeightForm.FLOAT16
    return form if rows * width >= MIN_INT4_TABLE_ELEMENTS else WeightForm.INT8


def _as_float(weight: Node, form: WeightForm | None) -> Node:
    dtype = DType(form.value) if form else weight.dtype
    return weight if dtype is weight.dtype else weight.graph.add(ops.StoreAs(dtype), weight)


def _in_whole_groups(x: Node) -> Node:
    return build.pad(x, [*[(0, 0)] * (x.rank - 1), (0, -x.shape[-1] % GROUP)])


def _quantised(columns: Node, bits: int) -> tuple[Node, Node]:
    """The words and the scales of `[columns, ..., depth]`."""
    padded = _in_whole_groups(columns)
    matrix = build.reshape(padded, (padded.shape[0], math.prod(padded.type.static_shape[1:])))
    scales = matrix.graph.add(ops.WeightScales(bits), matrix)
    return matrix.graph.add(ops.WeightCodes(bits), matrix, scales), scales


def _panels(columns: Node) -> Node:
    return columns.graph.add(ops.Pack(), build.transpose(columns))


def _product(node: Node, form: WeightForm, graph: Graph, copies: Mapping[Node, Node]) -> Node:
    assert isinstance(node.op, ops.Contract)
    left, panels = (copies[x] for x in node.operands)
    if not form.bits:
        if isinstance(panels.op, ops.Expand):
            stored = build.expand(_as_float(panels.operands[0], form), panels.shape)
        else:
            stored = _as_float(panels, form)
        return graph.add(node.op, left, stored)
    columns, depth_rank = build.transpose(panels.operands[0]), node.op.depth_rank
    count = columns.type.static_shape[0]
    columns = build.reshape(columns, (count, *left.shape[-depth_rank:]))
    op = ops.IntegerContract(form.bits, depth_rank - 1, count)
    if form.bits == 4:
        # Trained weights differ in size from one input to the next, and a group has one scale for
        # 32 inputs. Moving those differences over to the rows leaves less error in both.
        factors = graph.add(ops.DepthScales(), columns)
        words, scales = _quantised(build.cast(columns, DType.FLOAT32) / factors, form.bits)
        result = graph.add(op, _records(left, factors), _panels(words), _panels(scales))
    else:
        words, scales = _quantised(columns, form.bits)
        result = graph.add(op, _records(left), _panels(words)) * build.reshape(scales, (count,))
    return build.cast(result, node.dtype)


def _records(rows: Node, factors: Node | None = None) -> Node:
    """An image is quantised once for each pixel, rather than for each window that holds it."""
    if isinstance(op := rows.op, ops.Windows) and op.axis + 2 * len(op.window) < rows.rank:
        return rows.graph.add(op, _records(rows.operands[0], factors))
    rows = build.cast(rows, DType.FLOAT32)
    return rows.graph.add(ops.QuantiseRows(), _in_whole_groups(rows * factors if factors else rows))


def _lookup(
    node: Node, form: WeightForm | None, tied: bool, graph: Graph, copies: Mapping[Node, Node]
) -> Node:
    table, *indices = (copies[x] for x in node.operands)

    def gather(rows: Node) -> Node:
        return graph.add(node.op, rows, *indices)

    if not form or not form.bits:
        stored = _as_float(_panels(table) if tied else table, form)
        return build.cast(gather(_rows_of(stored, table) if tied else stored), node.dtype)
    words, scales = _quantised(table, form.bits)
    values = _restored(gather(_rows_of(_panels(words), table) if tied else words), gather(scales))
    return build.cast(build.take_range(values, -1, 0, table.shape[1]), node.dtype)


def _rows_of(panels: Node, table: Node) -> Node:
    count, depth, width = panels.shape
    rows = build.reshape(build.transpose(panels), (count * width, depth))
    return build.take_range(rows, 0, 0, table.shape[0])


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
