"""What one tile of attention asks of memory, ahead of need.

One head's rows lie far apart, so the processor's own prefetchers do not find them. A burst of
requests would stall, so they are made a row at a time among the arithmetic.
"""

from collections.abc import Callable
from typing import NamedTuple

from rushlight.compiler.graph import Node
from rushlight.compiler.kernels.elementwise.index_functions import Body
from rushlight.compiler.kernels.loop_ir import Value
from rushlight.compiler.kernels.matmul.register_tile import CACHE_LINE
from rushlight.compiler.symbolic import Size, expr

# Of the next head's keys and values, which must share the second-level cache with this one's.
MAX_HEAD_BYTES = 320 << 10


class QueryTile(NamedTuple):
    """Which queries a tile has."""

    batch: Size
    head: Size
    group: Size  # the head of the keys and values
    start: Value
    stop: Value


def fetch_row(body: Body, node: Node, batch: Size, row: Value, head: Size) -> None:
    width, line = node.shape[3], CACHE_LINE // node.dtype.itemsize
    position = body.bind(row, node.shape[1])
    if isinstance(width, int):
        for d in range(0, width, line):
            body.prefetch(node, (batch, position, head, d), 2)
    else:
        with body.loop(width, step=line) as column:
            body.prefetch(node, (batch, position, head, column), 2)


class Prefetcher:
    def __init__(self, body: Body, current: QueryTile, following: QueryTile) -> None:
        self.body, self.current, self.following = body, current, following
        self.query, self.key, self.value, *_ = body.root.operands

    def queries_and_result(self, key: Value, keys: Value) -> None:
        """The first of the `keys` each ask for a query of the next tile, and the last for a row of
        this tile's result.
        """
        body, current, following = self.body, self.current, self.following
        with body.when((query := following.start + key) < following.stop):
            fetch_row(body, self.query, following.batch, query, following.head)
        with body.when((row := current.stop - keys + key) >= current.start):
            fetch_row(body, body.root, current.batch, row, current.head)

    def keys_and_values(self, first: Value, turn: Size, turns: Size) -> Callable[[Value], None]:
        """What to call for each key from `first` on, in one of several loops over them. The loops
        take turns to ask for that key and value of the next head.
        """
        body, current, (batch, _, group, *_) = self.body, self.current, self.following
        _, count, groups, head_dim = self.key.shape
        size = count * (head_dim + self.value.shape[3]) * self.key.dtype.itemsize
        wanted = body.value(batch * groups + group).differs(
            body.value(current.batch * groups + current.group)
        ) & body.value(expr.at_most(size, MAX_HEAD_BYTES))
        due = body.local(wanted.select(body.value(turn), -1))

        def fetch(number: Value) -> None:
            with body.when(due.get().equals(number)):
                due.set(due.get() + body.value(turns))
                for node in (self.key, self.value):
                    fetch_row(body, node, batch, first + number, group)

        return fetch
