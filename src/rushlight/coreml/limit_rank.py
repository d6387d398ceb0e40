"""Merges dimensions until no step has more than Core ML's five.

    permute(x[a, b, c, d, e, f], order=(0, 1, 3, 2, 4, 5))
->  reshape(permute(reshape(x)[a*b, c, d, e*f], order=(0, 2, 1, 3)))

The reshapes between two such steps cancel.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from rushlight.compiler.graph import Graph, Node, TensorType, build, ops
from rushlight.compiler.graph.rewrite import rewrite
from rushlight.compiler.symbolic.expr import product
from rushlight.coreml import operators as extra
from rushlight.coreml.program import MAX_RANK

_ON_ONE_AXIS = (ops.Slice, ops.Concat, ops.Scan, ops.Softmax, extra.GatherAlong)
_ON_AXES = (ops.Reduce, ops.Normalize, extra.Mean, extra.RmsNormalize)


def limit_rank(graph: Graph) -> Graph:
    return rewrite(graph, _limited)


def _limited(node: Node) -> Node | None:
    tensors = (node, *node.operands)
    if node.is_fixed or not all(isinstance(x.types, TensorType) for x in tensors):
        return None
    if isinstance(node.op, ops.Reshape):
        (x,) = node.operands
        if isinstance(x.op, ops.Full):
            return build.full(node.graph, node.shape, x.op.value, node.dtype)
        return build.reshape(x.operands[0], node.shape) if isinstance(x.op, ops.Reshape) else None
    if max(x.rank for x in tensors) <= MAX_RANK:
        return None
    result = _in_fewer_dimensions(node)
    return None if result is None else build.reshape(result, node.shape)


def _runs(keys: Sequence[Hashable]) -> list[list[int]]:
    """The neighbouring axes that have the same key."""
    return [list(run) for _, run in groupby(range(len(keys)), keys.__getitem__)]


def _merged(x: Node, runs: Sequence[Sequence[int]]) -> Node:
    return build.reshape(x, [product(x.shape[axis] for axis in run) for run in runs])


def _around(x: Node, start: int, end: int) -> Node:
    """Of rank 3, with the axes from `start` to `end` in the middle."""
    return _merged(x, [range(start), range(start, end), range(end, x.rank)])


def _in_fewer_dimensions(node: Node) -> Node | None:
    op: Any = node.op
    add, operands = node.graph.add, node.operands
    if isinstance(op, _ON_ONE_AXIS):
        return add(replace(op, axis=1), *(_around(x, op.axis, op.axis + 1) for x in operands))
    if isinstance(op, _ON_AXES):
        return _on_axes(node, op, *operands)
    match op:
        case ops.Elementwise() | ops.Cast() | extra.Saturate():
            return _elementwise(node)
        case ops.Permute(order):
            return _permute(order, *operands)
        case ops.Expand() | ops.Pad():
            return _axis_by_axis(node, *operands)
        case ops.Gather(axis):
            x, index = operands
            flat = build.reshape(index, [index.type.elements])
            return add(replace(op, axis=1), _around(x, axis, axis + 1), flat)
        case ops.Scatter(axis):
            x, values = (_around(y, axis, axis + 1) for y in operands[:2])
            return add(replace(op, axis=1), x, values, operands[2])
        case extra.UnstableSort():
            return add(op, _merged(operands[0], [range(node.rank - 1), [-1]]))
        case ops.Matmul() | extra.WithBias(ops.Matmul()):
            batched = (x if x.rank <= 2 else _one_batch(x, node) for x in operands)
            return add(op, *batched)
    return None


def _one_batch(x: Node, result: Node) -> Node:
    full = build.expand(x, (*result.shape[:-2], *x.shape[-2:]))
    return _merged(full, [range(x.rank - 2), [-2], [-1]])


def _elementwise(node: Node) -> Node:
    tensors = [x for x in node.operands if x.rank]
    axes = [axis for axis, size in enumerate(node.shape) if size != 1]
    patterns = [tuple(x.shape[axis] == 1 for x in tensors) for axis in axes]
    runs = [[axes[n] for n in run] for run in _runs(patterns)]
    operands = list(node.operands)
    if len(runs) > MAX_RANK:
        runs, operands = [axes], [build.expand(x, node.shape) if x.rank else x for x in operands]
    return node.graph.add(node.op, *(_merged(x, runs) if x.rank else x for x in operands))


def _permute(order: Sequence[int], x: Node) -> Node:
    kept = sorted(axis for axis in order if x.shape[axis] != 1)
    order = [axis for axis in order if axis in kept]
    shifts = [kept.index(axis) - n for n, axis in enumerate(order)]
    runs = [[order[n] for n in run] for run in _runs(shifts)]
    now = sorted(runs)
    if len(runs) <= MAX_RANK:
        return build.permute(_merged(x, now), map(now.index, runs))
    # Moving the second run to just after the first joins the two, so what is left is shorter.
    wanted = [run for run in now if run != runs[1]]
    wanted.insert(wanted.index(runs[0]) + 1, runs[1])
    step = [axis for run in wanted for axis in run]
    moved = build.reshape(_permute(step, x), [x.shape[axis] for axis in step])
    return _permute([step.index(axis) for axis in order], moved)


def _axis_by_axis(node: Node, x: Node) -> Node:
    for axis, size in enumerate(node.shape):
        before, old, after = (y := _around(x, axis, axis + 1)).shape
        if isinstance(node.op, ops.Pad):
            y = build.pad(y, [(0, 0), node.op.widths[axis], (0, 0)], node.op.value)
        elif old == 1:
            y = build.expand(y, (before, size, after))
        x = build.reshape(y, x.type.with_size(axis, size).shape)
    return x


def _on_axes(node: Node, op: Any, x: Node) -> Node:
    runs = _runs([axis in op.axes for axis in range(x.rank)])
    if len(runs) <= MAX_RANK:
        axes = tuple(n for n, run in enumerate(runs) if run[0] in op.axes)
        return node.graph.add(replace(op, axes=axes), _merged(x, runs))
    order = [*(axis for axis in range(x.rank) if axis not in op.axes), *op.axes]
    last = tuple(range(x.rank - len(op.axes), x.rank))
    result = node.graph.add(replace(op, axes=last), build.permute(x, order))
    return build.permute(result, map(order.index, range(x.rank)))
