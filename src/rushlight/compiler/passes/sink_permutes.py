"""Moves permutes past the operators that do not mind them, until they meet and cancel.

Every buffer is dense and row-major, so this is what keeps a network channels-last from one
convolution to the next, and what removes the transposes around attention.

    permute(relu(permute(x, (0, 3, 1, 2))), (0, 2, 3, 1))      ->      relu(x)
"""

import dataclasses
from collections.abc import Sequence

from rushlight.compiler.graph import Node, build, ops
from rushlight.compiler.graph.ops.views import reshape_groups
from rushlight.compiler.symbolic import expr, is_fresh


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def sink_permute(node: Node) -> Node | None:
    if node.is_fixed:
        return None
    candidates: Sequence[Node] = node.operands[:1]
    if isinstance(node.op, ops.Elementwise):
        candidates = [x for x in node.operands if x.shape == node.shape]
    elif isinstance(node.op, ops.Concat):
        first = node.operands[0]
        if not isinstance(first.op, ops.Permute) and any(
            map(is_fresh, expr.symbols_in(first.shape[node.op.axis]))
        ):
            return None  # it may be a tensor that a loop lengthens in place
        candidates = [x for x in node.operands if not x.is_fixed]
        orders = [x.op.order for x in candidates if isinstance(x.op, ops.Permute)]
        if len(orders) < len(candidates) and all(order[-1] == node.rank - 1 for order in orders):
            return None
    source = next((x for x in candidates if isinstance(x.op, ops.Permute) and not x.is_fixed), None)
    if source is None:
        return None
    assert isinstance(source.op, ops.Permute)
    order, op = source.op.order, node.op
    match op:
        case ops.Elementwise() | ops.Cast():
            pass
        case ops.Slice() | ops.Concat() | ops.Scan() | ops.Softmax():
            if isinstance(op, ops.Softmax) and op.axis == node.rank - 1 != order[-1]:
                return None
            op = dataclasses.replace(op, axis=order[op.axis])
        case ops.Reduce() | ops.Normalize():
            if isinstance(op, ops.Normalize) and op.axes == (node.rank - 1,) != order[-1:]:
                return None
            op = dataclasses.replace(op, axes=tuple(sorted(order[axis] for axis in op.axes)))
        case ops.Pad(widths, value):
            op = ops.Pad(tuple(widths[axis] for axis in _inverse(order)), value)
        case ops.Gather(axis) if len(node.operands) == 2 and node.operands[1].rank == 1:
            moved = dataclasses.replace(op, axis=order[axis])
            return build.permute(node.graph.add(moved, *source.operands, node.operands[1]), order)
        case ops.Reshape():
            return _past_reshape(node, source, order)
        case _:
            return None
    operands = [build.permute(x, _inverse(order)) if x.rank else x for x in node.operands]
    return build.permute(node.graph.add(op, *operands), order)


def _past_reshape(node: Node, source: Node, order: tuple[int, ...]) -> Node | None:
    """Free where the axes that the reshape joins were already neighbours.

    Elsewhere it takes a copy, which is made with the innermost axis still innermost.
    """
    (x,) = source.operands
    groups = reshape_groups(node.graph.facts, source.shape, node.shape)
    if not groups or not all(old and new for old, new in groups):
        return None
    wide = [axis for axis, size in enumerate(x.shape) if size != 1]
    placed = [([order[axis] for axis in old], new) for old, new in groups]
    if [axis for old, _ in sorted(placed) for axis in old] == wide:
        placed.sort()
    elif wide[-1] in placed[-1][0]:
        return None
    else:
        placed.sort(key=lambda group: wide[-1] in group[0])
        units = [axis for axis in range(x.rank) if axis not in wide]
        x = build.permute(x, units + [axis for old, _ in placed for axis in old])
    units = [axis for axis, size in enumerate(node.shape) if size == 1]
    axes = units + [axis for _, new in placed for axis in new]
    return build.permute(build.reshape(x, (node.shape[axis] for axis in axes)), _inverse(axes))
