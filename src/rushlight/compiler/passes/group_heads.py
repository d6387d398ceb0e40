"""Lets attention share keys and values among its heads, where the model repeats them for each.

    attention(q, repeat(k, 3), repeat(v, 3))      ->      attention(q, k, v)

So a key-value cache is read where it lies.
"""

from rushlight.compiler.graph import Graph, Node, build, ops
from rushlight.compiler.graph.ops.views import reshape_groups
from rushlight.compiler.graph.rewrite import rewrite
from rushlight.compiler.graph.simplify import simplify_node

_HEADS_AXIS = 2


def group_heads(graph: Graph) -> Graph:
    attentions = (node for node in graph.nodes if isinstance(node.op, ops.Attention))
    repeated = any(_repeats(node.operands[1], _HEADS_AXIS) > 1 for node in attentions)
    return rewrite(graph, simplify_node, _group) if repeated else graph


def _group(node: Node) -> Node | None:
    if not isinstance(node.op, ops.Attention):
        return None
    query, key, value, *masks = node.operands
    if not 1 < _repeats(key, _HEADS_AXIS) == _repeats(value, _HEADS_AXIS):
        return None
    return node.graph.add(node.op, query, *(_once(x, _HEADS_AXIS) for x in (key, value)), *masks)


def _inner_axis(node: Node, axis: int) -> int | None:
    """The operand's axis that runs fastest along this one, if the node is a permute or reshape."""
    match node.op:
        case ops.Permute(order):
            return order[axis]
        case ops.Reshape():
            groups = reshape_groups(node.graph.facts, node.operands[0].shape, node.shape)
            return next((old[-1] for old, new in groups if old and new == [axis]), None)
    return None


def _repeats(node: Node, axis: int) -> int:
    """How many neighbours along `axis` are copies of one element."""
    if (inner := _inner_axis(node, axis)) is not None:
        return _repeats(node.operands[0], inner)
    size = node.shape[axis]
    is_expanded = isinstance(node.op, ops.Expand) and node.operands[0].shape[axis] == 1
    return size if is_expanded and isinstance(size, int) else 1


def _once(node: Node, axis: int) -> Node:
    """The node without its repeats."""
    (x,) = node.operands
    shape = node.type.with_size(axis, node.shape[axis] // _repeats(node, axis)).shape
    if (inner := _inner_axis(node, axis)) is None:
        return build.expand(x, shape)
    if isinstance(node.op, ops.Permute):
        return build.permute(_once(x, inner), node.op.order)
    return build.reshape(_once(x, inner), shape)
