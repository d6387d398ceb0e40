"""Makes a graph give one position of its result, and do no work that only the others need.

    norm(x) @ head      ->      norm(x[:, -1:]) @ head

The slice moves back through the steps that treat each position alone. It stops at whatever the
graph's state needs, since that is computed at every position anyway.
"""

import dataclasses

from rushlight.compiler.graph import Graph, Node, ancestors, build, ops
from rushlight.compiler.graph.ops.views import reshape_groups
from rushlight.compiler.graph.rewrite import rewrite


def last_position(graph: Graph, axis: int) -> Graph:
    """The graph has one output, which loses `axis`. That axis must never be empty."""
    graph = rewrite(graph)
    (output,) = graph.outputs
    whole = set(ancestors(list(graph.updates.values())))
    nodes = ancestors([output], whole.__contains__)
    wanted: dict[Node, dict[int, None]] = {node: {} for node in nodes}
    wanted[output][axis] = None
    sources: dict[tuple[Node, int], list[int | None] | None] = {}
    for node in reversed(nodes):
        for along in wanted[node]:
            axes = sources[node, along] = None if node in whole else _operand_axes(node, along)
            for operand, inner in zip(node.operands, axes or (), strict=False):
                if inner is not None:
                    wanted[operand][inner] = None
    last: dict[tuple[Node, int], Node] = {}
    with graph.facts.trusting():
        for (node, along), axes in reversed(sources.items()):
            with graph.at(node.site):
                if axes is None:
                    last[node, along] = build.take_range(node, along, node.shape[along] - 1, 1)
                    continue
                pairs = zip(node.operands, axes, strict=True)
                operands = [x if inner is None else last[x, inner] for x, inner in pairs]
                op = node.op
                if isinstance(op, ops.Reshape):
                    op = dataclasses.replace(op, shape=node.type.with_size(along, 1).shape)
                last[node, along] = graph.add(op, *operands)
        graph.outputs = [build.squeeze(last[output, axis], [axis])]
    return rewrite(graph)


def _operand_axes(node: Node, axis: int) -> list[int | None] | None:
    """Where the positions along `axis` lie in each operand, with None for one that all share.

    None if a position of the node needs other positions of its operands.
    """
    match node.op:
        case ops.Elementwise() | ops.Cast():
            return [axis if x.rank and x.shape[axis] != 1 else None for x in node.operands]
        case ops.Normalize(axes=axes) | ops.Reduce(axes=axes) if axis not in axes:
            return [axis]
        case ops.Slice(axis=other) if axis != other:
            return [axis]
        case ops.Matmul() if node.operands[1].rank == 2 and axis < node.rank - 1:
            return [axis, None]
        case ops.Reshape():
            for old, new in reshape_groups(node.graph.facts, node.operands[0].shape, node.shape):
                if new == [axis] and len(old) == 1:
                    return [*old]
    return None
