"""Turns matrix products, convolutions and poolings into what the kernels compute.

A product reads packed panels. A convolution is a product over the windows of a channels-last
image, which are a view, so there is no im2col buffer.

    conv(x, w)      ->      permute(contract(windows(pad(permute(x))), pack(w')))
"""

from functools import partial

import numpy as np

from rushlight.compiler.graph import DType, Graph, Node, Shape, TensorType, build, ops
from rushlight.compiler.graph.ops import winograd
from rushlight.compiler.graph.ops.products import Sliding
from rushlight.compiler.graph.ops.reductions import identity
from rushlight.compiler.graph.rewrite import rewrite
from rushlight.compiler.graph.simplify import simplify_node
from rushlight.compiler.passes.sink_permutes import sink_permute
from rushlight.compiler.symbolic import expr
from rushlight.format.executable.weight_form import WeightForm

MIN_WINOGRAD_SIZE = 11
MIN_WINOGRAD_CHANNELS = 32
MAX_WINOGRAD_FILTERS = 384 * 384


def lower_products(graph: Graph, form: WeightForm | None = None) -> Graph:
    """Winograd's filters are four times as large and need all their bits: they are never narrow."""
    lower = partial(_lower, wide=form in (None, WeightForm.FLOAT32))
    return rewrite(graph, simplify_node, lower, sink_permute)


def contract(a: Node, b: Node, depth_rank: int = 1) -> Node:
    return a.graph.add(ops.Contract(depth_rank, b.shape[-1]), a, a.graph.add(ops.Pack(), b))


def _lower(node: Node, wide: bool) -> Node | None:
    match node.op:
        case ops.Matmul():
            result = _matmul(node.shape[:-2], *node.operands)
        case ops.Conv():
            result = build.move_axis(_conv(wide, node.op, *node.operands), -1, 1)
        case ops.Pool():
            result = _pool(node.op, *node.operands)
        case _:
            return None
    return build.cast(result, node.dtype)


def _chosen_panels(b: Node) -> Node | None:
    """Of a matrix that a call picks from a stack of weights. The stack is packed beforehand."""
    views = []
    while isinstance(b.op, ops.Reshape | ops.Permute) and not b.is_fixed:
        views.append(b)
        b = b.operands[0]
    if b.is_fixed or not isinstance(b.op, ops.Slice) or b.op.size != 1:
        return None
    if not b.operands[0].is_fixed or b.op.axis != 0:
        return None
    stack = build.unsqueeze(b.operands[0], 1)
    for view in reversed(views):
        if isinstance(view.op, ops.Permute):
            stack = build.permute(stack, (0, *(axis + 1 for axis in view.op.order)))
        else:
            stack = build.reshape(stack, (stack.shape[0], *view.shape))
    if not stack.is_fixed:
        return None
    panels = b.graph.add(ops.Pack(), build.reshape(stack, (stack.shape[0], *stack.shape[-2:])))
    return build.squeeze(b.graph.add(b.op, panels), [0])


def _matmul(batch: Shape, a: Node, b: Node) -> Node:
    if all(size == 1 for size in b.shape[:-2]):
        if (chosen := _chosen_panels(b)) is not None:
            return a.graph.add(ops.Contract(1, b.shape[-1]), a, chosen)
        return contract(a, build.reshape(b, b.shape[-2:]))
    panels = a.graph.add(ops.Pack(), b)
    a, panels = (
        build.expand(a, (*batch, *a.shape[-2:])),
        build.expand(panels, (*batch, *panels.shape[-3:])),
    )
    return a.graph.add(ops.Contract(1, b.shape[-1]), a, panels)


def _windows(op: Sliding, x: Node, window: Shape, fill: float) -> Node:
    """`[batch, *positions, *window, channels]`."""
    padded = build.pad(build.move_axis(x, 1, -1), [(0, 0), *op.padding, (0, 0)], fill)
    return x.graph.add(ops.Windows(1, window, op.stride, op.dilation), padded)


def _conv(wide: bool, op: ops.Conv, x: Node, weight: Node) -> Node:
    """The result is channels-last."""
    channels, group_inputs, *window = weight.shape
    rank, group_outputs = len(window), x.graph.facts.simplify(channels // op.groups)
    if wide and _suits_winograd(op, x, weight):
        return _winograd(op, x, weight)
    windows = _windows(op, x, tuple(window), 0)
    outer = windows.shape[: rank + 1]
    filters = build.permute(weight, (*range(2, rank + 2), 1, 0))
    if group_inputs == 1 and op.groups != 1 and group_outputs == 1:
        dtype = x.dtype.computed
        filters = build.cast(build.reshape(filters, (*window, channels)), dtype)
        return build.reduce(
            "add", build.cast(windows, dtype) * filters, range(rank + 1, 2 * rank + 1), keep=False
        )
    depth = expr.product(window) * group_inputs
    if op.groups == 1:
        return contract(windows, build.reshape(filters, (depth, channels)), rank + 1)
    windows = build.move_axis(
        build.reshape(windows, (*outer, *window, op.groups, group_inputs)), -2, 0
    )
    filters = build.move_axis(build.reshape(filters, (depth, op.groups, group_outputs)), 1, 0)
    return build.reshape(
        build.move_axis(contract(windows, filters, rank + 1), 0, -2), (*outer, channels)
    )


def _suits_winograd(op: ops.Conv, x: Node, weight: Node) -> bool:
    """It saves 3 in 4 multiplications, at the price of four times the weights and whole tiles."""
    plain = (op.stride, op.dilation, op.groups, weight.shape[2:]) == ((1, 1), (1, 1), 1, (3, 3))
    narrow = all(pad in (0, 1) for pads in op.padding for pad in pads)
    if not (plain and narrow and weight.is_fixed and x.dtype is DType.FLOAT32):
        return False
    outputs, inputs, _, _ = weight.type.static_shape
    sizes = op.positions(x.graph.facts, x.type, (3, 3))
    roomy = all(not isinstance(size, int) or size >= MIN_WINOGRAD_SIZE for size in sizes)
    return (
        roomy
        and min(inputs, outputs) >= MIN_WINOGRAD_CHANNELS
        and inputs * outputs <= MAX_WINOGRAD_FILTERS
    )


def _winograd(op: ops.Conv, x: Node, weight: Node) -> Node:
    outputs, inputs, _, _ = weight.shape
    transform = np.kron(winograd.FILTER, winograd.FILTER)
    literal = x.graph.add(
        ops.Literal(TensorType(x.dtype, transform.shape), tuple(transform.ravel().tolist()))
    )
    taps = build.reshape(build.permute(weight, (2, 3, 1, 0)), (9, inputs * outputs))
    filters = build.reshape(build.matmul(literal, taps), (len(transform), inputs, outputs))
    return x.graph.add(
        ops.WinogradConv(op.padding, outputs),
        build.move_axis(x, 1, -1),
        x.graph.add(ops.Pack(), filters),
        x.graph.add(ops.Pack(), build.reshape(taps, (9, inputs, outputs))),
        _is_irregular(weight),
    )


def _is_irregular(weight: Node) -> Node:
    """Whether any filter is sparse, has only short numbers, or could overflow in the transforms."""
    taps = build.reshape(weight, (weight.shape[0], expr.product(weight.shape[1:])))

    def share(flags: Node) -> Node:
        return build.mean(build.cast(flags, DType.FLOAT32), [1])

    zeros = share(build.apply("equal", taps, 0))
    short = share(
        build.apply("equal", build.cast(build.cast(taps, DType.BFLOAT16), taps.dtype), taps)
    )
    moderate = share(taps * taps < 1e24)
    irregular = (((zeros > 1 / 8) | (short >= 1)) & (zeros < 1)) | (moderate < 1)
    return build.reduce("maximum", irregular, [0, 1], keep=False)


def _pool(op: ops.Pool, x: Node) -> Node:
    rank, fill = len(op.window), identity(op.function, x.dtype)
    if isinstance(x.op, ops.Permute) and x.op.order[1] == x.rank - 1:
        windows = _windows(op, x, op.window, fill)
        pooled = build.reduce(op.function, windows, range(rank + 1, 2 * rank + 1), keep=False)
        return build.move_axis(pooled, -1, 1)
    padded = build.pad(x, [(0, 0), (0, 0), *op.padding], fill)
    windows = x.graph.add(ops.Windows(2, op.window, op.stride, op.dilation), padded)
    return build.reduce(op.function, windows, range(x.rank, windows.rank), keep=False)
