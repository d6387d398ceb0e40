"""Attention for too few queries to fill a vector, as in a step of text generation.

Lanes run along `head_dim`, and keys and values are read where they lie. One tile does several
heads that share them, so that each block comes from memory once.

    for each query:
        for each block of keys, and each head: scores = across(query * key), masked
        for each head: weights = softmax(scores)
        for each block of values, and each head: sums += value[key] * weights[key]
"""

from collections.abc import Iterator
from contextlib import contextmanager
from math import inf

from rushlight.compiler.graph import DType, Node, ops
from rushlight.compiler.kernels.attention.prefetch import fetch_row
from rushlight.compiler.kernels.attention.softmax import masked_score, weigh_row
from rushlight.compiler.kernels.elementwise.index_functions import Body
from rushlight.compiler.kernels.loop_ir import Index, Value
from rushlight.compiler.symbolic import Size, expr

MAX_HEAD_DIM = 256
MAX_HEADS_PER_TILE = 4  # more would leave threads without work
VALUE_BLOCK = 16  # keys
PREFETCH_KEYS = 16


def max_decode_queries(body: Body) -> int:
    """Up to how many queries this schedule is the better one. 0 if it does not apply."""
    assert isinstance(body.root.op, ops.Attention)
    if body.root.op.causal:  # few queries then see few keys
        return 0
    query, key, value, *_ = body.root.operands
    lanes = body.unit.lanes(body.root.dtype)
    whole = all(
        isinstance(n, int) and 0 < n <= MAX_HEAD_DIM and n % lanes == 0
        for n in (query.shape[3], value.shape[3])
    )
    # As many keys as queries are as few, and any schedule is quick.
    return max(lanes // 4, 1) if whole and key.shape[1] != query.shape[1] else 0


class DecodeAttention:
    def __init__(self, body: Body) -> None:
        assert isinstance(body.root.op, ops.Attention)
        self.body, self.op, self.dtype = body, body.root.op, body.root.dtype
        self.query, self.key, self.value, *_ = body.root.operands
        self.key_count, self.lanes = self.key.shape[1], body.unit.lanes(self.dtype)
        self.scores = body.scratch(self.dtype, MAX_HEADS_PER_TILE, self.key_count + self.lanes)
        self.partial = body.scratch(self.dtype, self.lanes, self.lanes)
        self.queries = body.scratch(self.dtype, MAX_HEADS_PER_TILE, self.query.shape[3])
        self.sums = body.scratch(DType.FLOAT64, MAX_HEADS_PER_TILE, self.value.shape[3])

    def attend(self, batch: Size, head: Size, group: Size) -> None:
        """Of the heads that share keys, the first one's tile does the work of all."""
        body, self.batch, self.head, self.group = self.body, batch, head, group
        heads, groups = self.query.shape[2], self.key.shape[2]
        sharing = 1 if heads == groups else heads // groups
        self.head_count = body.value(expr.minimum(sharing - head % sharing, MAX_HEADS_PER_TILE))
        leads = body.value(head % sharing % MAX_HEADS_PER_TILE).equals(0)
        with body.when(leads), body.loop(self.query.shape[1]) as query:
            seen = body.value(self.key_count)
            self._begin(query)
            self._score(query, seen)
            with self._heads() as (local_head, _):
                self._weigh(local_head, seen)
            self._sum_values(seen)
            with self._heads() as (local_head, head):
                for d in self._columns(self.value):
                    mean = body.get(self.sums, local_head, d).to(self.dtype)
                    body.put(body.result, (batch, query, head, d), mean)

    @contextmanager
    def _heads(self) -> Iterator[tuple[Size, Size]]:
        """Over the tile's heads: the number of each within the tile, and among all."""
        body = self.body
        with body.loop(MAX_HEADS_PER_TILE, 0, self.head_count) as local_head:
            yield local_head, body.bind(body.value(self.head + local_head), self.query.shape[2])

    def _columns(self, node: Node) -> list[Size]:
        body, head_dim = self.body, node.shape[3]
        assert isinstance(head_dim, int)
        return [
            body.bind(body.constant(d), head_dim, self.lanes)
            for d in range(0, head_dim, self.lanes)
        ]

    def _row(self, node: Node, index: Index) -> list[Value]:
        elements = (self.body.element(node, (*index, d)) for d in self._columns(node))
        return [self.body.coerce(element, self.dtype, self.lanes) for element in elements]

    def _fetch(self, node: Node, block: Value, local_head: Size, position: Size) -> None:
        """Asks for a row further on, once for all the tile's heads."""
        body = self.body
        ahead = (block + body.value(position) + PREFETCH_KEYS).at_most(
            body.value(self.key_count - 1)
        )
        with body.when(body.value(local_head).equals(0)):
            fetch_row(body, node, self.batch, ahead, self.group)

    def _begin(self, query: Size) -> None:
        body = self.body
        scale = body.value(self.op.scale).to(self.dtype)
        with self._heads() as (local_head, head):
            row = self._row(self.query, (self.batch, query, head))
            for d, part in zip(self._columns(self.query), row, strict=True):
                body.put(self.queries, (local_head, d), part * scale)

    def _score(self, query: Size, seen: Value) -> None:
        body, lanes = self.body, self.lanes
        with body.count(0, seen, lanes) as first, self._heads() as (local_head, head):
            factors = [body.get(self.queries, local_head, d) for d in self._columns(self.query)]
            with body.loop(lanes) as lane:
                self._fetch(self.key, first, local_head, lane)
                key = body.bind((first + body.value(lane)).at_most(seen - 1), self.key_count)
                total = body.constant(0, self.dtype, lanes)
                row = self._row(self.key, (self.batch, key, self.group))
                for factor, part in zip(factors, row, strict=True):
                    total = factor.multiply_add(part, total)
                body.put_run(self.partial, (lane, 0), total)
            totals = [body.get_run(self.partial, (n, 0), lanes) for n in range(lanes)]
            scores = body.sums_across(totals)
            in_use = body.scopes[-1].mask = body.first_lanes(seen - first, lanes)
            index = self.batch, head, body.bind(first, self.key_count, lanes), query
            scores = in_use.select(masked_score(body, scores, index), -inf)
            body.put_run(self.scores, (local_head, body.bind(first, self.key_count)), scores)

    def _weigh(self, local_head: Size, seen: Value) -> None:
        """Turns the scores into weights, and starts the sums."""
        body, lanes = self.body, self.lanes
        total = weigh_row(body, self.scores, (local_head,), seen)
        with body.loop(self.key_count, 0, seen, lanes) as key:
            weights = body.get_run(self.scores, (local_head, key), lanes)
            body.put_run(
                self.scores, (local_head, key), weights * total.equals(0).select(0, 1 / total)
            )
        initial = total.equals(0).select(body.value(self.op.empty).to(self.dtype), 0)
        for d in self._columns(self.value):
            body.put(self.sums, (local_head, d), initial.to(DType.FLOAT64))

    def _sum_values(self, seen: Value) -> None:
        body = self.body
        with body.count(0, seen, VALUE_BLOCK) as first, self._heads() as (local_head, _):
            sums = [body.local(0, self.dtype, self.lanes) for _ in self._columns(self.value)]
            with body.loop(VALUE_BLOCK, 0, (seen - first).at_most(VALUE_BLOCK)) as position:
                self._fetch(self.value, first, local_head, position)
                key = body.bind(first + body.value(position), self.key_count)
                weight = body.get(self.scores, local_head, key)
                row = self._row(self.value, (self.batch, key, self.group))
                for part, total in zip(row, sums, strict=True):
                    total.set(weight.multiply_add(part, total.get()))
            for d, total in zip(self._columns(self.value), sums, strict=True):
                body.put(
                    self.sums,
                    (local_head, d),
                    body.get(self.sums, local_head, d) + total.get().to(DType.FLOAT64),
                )
