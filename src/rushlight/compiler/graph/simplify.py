"""Folds literals, merges views and drops steps that change nothing. Equal nodes merge and dead
ones go, as in every pass. No rule changes a value, NaN and the sign of zero included.

    %1 = permute(%0, order=(1, 0))
    %2 = permute(%1, order=(1, 0))      ->      %1 = exp(%0)
    %3 = exp(multiply(%2, full(1.0)))
"""

import math

from rushlight.compiler.graph import build, ops
from rushlight.compiler.graph.fingerprint import fingerprint
from rushlight.compiler.graph.graph import Graph, Node, divides_integers
from rushlight.compiler.graph.operator import evaluate_operator
from rushlight.compiler.graph.rewrite import rewrite
from rushlight.compiler.graph.types import DType, TensorType
from rushlight.compiler.symbolic import Expr, Interval, expr, interval, is_fresh
from rushlight.errors import RunError


def simplify(graph: Graph) -> Graph:
    return rewrite(graph, simplify_node)


def simplify_node(node: Node) -> Node | None:
    if not isinstance(node.types, TensorType) or node.op.has_effect:
        return None
    if isinstance(node.op, ops.Append):
        return None
    if isinstance(node.op, ops.Iota) and node.shape == (1,):
        return build.full(node.graph, node.shape, 0, node.dtype)
    if not node.operands or isinstance(node.op, ops.Result):
        return None
    if 0 in node.shape:
        return build.full(node.graph, node.shape, 0, node.dtype)
    if isinstance(node.op, ops.View):
        return _view(node, *node.operands)
    if isinstance(node.op, ops.Elementwise | ops.Cast):
        return _folded(node) or _without_broadcast(node) or _identity(node) or _by_range(node)
    return _trivial(node, node.operands[0])


def constant_of(node: Node) -> bool | int | float | None:
    if isinstance(node.op, ops.Full) and not isinstance(node.op.value, Expr):
        return node.op.value
    return None


def _view(node: Node, x: Node) -> Node | None:
    match node.op, x.op:
        case _, ops.Full(value=value):
            return build.full(node.graph, node.shape, value, node.dtype)
        case ops.Reshape(), ops.Reshape():
            return build.reshape(x.operands[0], node.shape)
        case ops.Reshape() | ops.Expand(), _ if node.shape == x.shape:
            return x
        case ops.Expand(), ops.Expand():
            return build.expand(x.operands[0], node.shape)
        case ops.Permute(outer), ops.Permute(inner):
            return build.permute(x.operands[0], (inner[axis] for axis in outer))
        case ops.Permute(order), ops.Expand():
            return build.expand(build.permute(x.operands[0], order), node.shape)
        case ops.Permute(order), _:
            moved = [axis for axis in order if x.shape[axis] != 1]
            return build.reshape(x, node.shape) if moved == sorted(moved) else None
        case ops.Slice(axis, start, size, step), _ if (start, size) == (0, x.shape[axis]):
            return x if step == 1 or size == 1 else None
    return None


def _folded(node: Node) -> Node | None:
    constants = [constant_of(x) for x in node.operands]
    if None in constants:
        return None
    scalars = [evaluate_operator(x.op, x.type.with_shape(), ()) for x in node.operands]
    try:
        value = evaluate_operator(node.op, node.type.with_shape(), scalars)
    except RunError:
        return None
    return build.full(node.graph, node.shape, value.item(), node.dtype)


def _without_broadcast(node: Node) -> Node | None:
    """Computes on the operands as they were before they were repeated."""

    def smallest(x: Node) -> Node:
        if isinstance(x.op, ops.Full):
            return build.full(x.graph, (), x.op.value, x.dtype)
        return x.operands[0] if isinstance(x.op, ops.Expand) else x

    operands = tuple(map(smallest, node.operands))
    if operands == node.operands:
        return None
    # With no elements there is no division by zero, so one that may fail keeps its shape.
    may_fail = divides_integers(node) and not constant_of(operands[-1])
    if may_fail and not node.graph.facts.proves(expr.at_most(1, node.type.elements)):
        return None
    return build.expand(node.graph.add(node.op, *operands), node.shape)


def _identity(node: Node) -> Node | None:
    if isinstance(node.op, ops.Cast):
        return node.operands[0] if node.operands[0].dtype is node.dtype else None
    kept = _kept_operand(node)
    return None if kept is None else build.expand(kept, node.shape)


def _kept_operand(node: Node) -> Node | None:
    """The operand that an elementwise function gives back, because of what another one is."""
    first, last, exact = node.operands[0], node.operands[-1], not node.dtype.is_float
    match node.op.name, constant_of(first), constant_of(last):
        case "select", bool(condition), _:
            return node.operands[1] if condition else last
        case ("multiply" | "divide", _, 1) | ("and", _, True) | ("or", _, False):
            return first
        case ("multiply", 1, _) | ("and", True, _) | ("or", False, _):
            return last
        case ("and", False, _) | ("or", True, _):
            return first
        case ("and", _, False) | ("or", _, True):
            return last
        case ("floor_divide", _, 1) | ("add", _, 0) if exact:
            return first
        case "add", 0, _ if exact:
            return last
        case "subtract", _, int(zero) | float(zero) if zero == 0 and math.copysign(1, zero) > 0:
            return first
    return None


def value_range(node: Node, depth: int = 8) -> Interval:
    """Of the elements of an int64 tensor that is built from positions and sizes."""
    bounds = node.graph.facts.bounds
    if node.dtype is DType.INT64 and depth:
        match node.op:
            case ops.Iota(size):
                return Interval(0, min(bounds(size).high, 2**48) - 1)
            case ops.Full(value=value) if expr.kind_of(value) is expr.Kind.INTEGER:
                return bounds(expr.to_integer(value))
            case ops.View():
                return value_range(node.operands[0], depth - 1)
            case ops.Elementwise("add"):
                total = interval.add(*(value_range(x, depth - 1) for x in node.operands))
                if total.low > -(2**62) and total.high < 2**62:
                    return total
    return interval.UNBOUNDED


def _by_range(node: Node) -> Node | None:
    if node.op.name not in ("less", "less_equal"):
        return None
    a, b = map(value_range, node.operands)
    gap = node.op.name == "less"
    if a.high + gap <= b.low and not math.isinf(a.high):
        return build.full(node.graph, node.shape, True, DType.BOOL)
    if a.low + gap > b.high:
        return build.full(node.graph, node.shape, False, DType.BOOL)
    return None


def _trivial(node: Node, x: Node) -> Node | None:
    match node.op:
        case ops.Concat(axis):
            parts = [part for part in node.operands if part.shape[axis] != 0]
            return (
                build.concat(parts, axis)
                if len(parts) < len(node.operands) or len(parts) == 1
                else None
            )
        case ops.Pad(widths) if all(width == (0, 0) for width in widths):
            return x
        case ops.Reduce(function) if x.shape == node.shape:
            return build.full(node.graph, node.shape, 0, node.dtype) if "arg" in function else x
        case ops.Attention():
            masks = [
                mask.operands[0] if isinstance(mask.op, ops.Expand) else mask
                for mask in node.operands[3:]
                if constant_of(mask) != (mask.dtype is DType.BOOL)
            ]
            if tuple(masks) != node.operands[3:]:
                return node.graph.add(node.op, *node.operands[:3], *masks)
    return None


def canonical_form(graph: Graph) -> tuple[bytes, set[Expr]]:
    """What a graph computes, and what it requires of values that come from data."""
    conditions = (constraint.condition for constraint in graph.facts.constraints)
    on_data = {c for c in conditions if any(map(is_fresh, expr.symbols_in(c)))}
    return fingerprint(simplify(graph)), on_data
