"""Lets kernels that differ only in where their slices start be one kernel.

A loop over `x[0]`, `x[1]`, `x[2]` and so on, unrolled by the trace, would build a kernel for each
turn. Where there are many, the starts become size arguments instead.
"""

import dataclasses
from collections import defaultdict

from rushlight.compiler.graph import Node, ops
from rushlight.compiler.graph.fingerprint import digest
from rushlight.compiler.graph.operator import structure
from rushlight.compiler.kernels.kernel import Kernel, Launch
from rushlight.compiler.symbolic import expr

# Up to this many keep their constant starts, which fold into their addresses.
MAX_VARIANTS = 8


def share_kernels(launches: dict[Node, Launch]) -> dict[Node, Launch]:
    kernels = {launch.kernel.digest: launch.kernel for launch in launches.values()}
    families: dict[object, list[Kernel]] = defaultdict(list)
    for kernel in kernels.values():
        if _starts(kernel):
            families[_family(kernel)].append(kernel)
    shared: dict[bytes, Kernel] = {}
    for family in families.values():
        if len(family) > MAX_VARIANTS:
            shared |= dict.fromkeys((kernel.digest for kernel in family), _general(family[0]))

    def use(launch: Launch) -> Launch:
        if (kernel := shared.get(launch.kernel.digest)) is None:
            return launch
        return launch._replace(
            kernel=kernel, sizes=(*launch.sizes, *_starts(launch.kernel).values())
        )

    return {node: use(launch) for node, launch in launches.items()}


def _starts(kernel: Kernel) -> dict[int, int]:
    """The constant start of each slice, by the position of its node."""
    return {
        position: node.op.start
        for position, node in enumerate(kernel.nodes)
        if isinstance(node.op, ops.Slice) and isinstance(node.op.start, int) and node.op.start >= 0
    }


def _family(kernel: Kernel) -> tuple[object, ...]:
    """All of a kernel but its starts."""
    starts = _starts(kernel)
    return tuple(
        (
            structure((op.axis, op.size, op.step))
            if n in starts and isinstance(op, ops.Slice)
            else op.key,
            operands,
            structure(type),
        )
        for n, (op, operands, type) in enumerate(kernel.nodes)
    )


def _general(kernel: Kernel) -> Kernel:
    nodes, sizes = list(kernel.nodes), list(kernel.sizes)
    for position in _starts(kernel):
        op = nodes[position].op
        assert isinstance(op, ops.Slice)
        sizes.append(expr.symbol(f"s{len(sizes)}"))
        nodes[position] = nodes[position]._replace(op=dataclasses.replace(op, start=sizes[-1]))
    key = digest("shared", _family(kernel))
    return dataclasses.replace(kernel, nodes=tuple(nodes), sizes=tuple(sizes), digest=key)
