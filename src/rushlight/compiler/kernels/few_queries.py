"""Attention for too few queries to fill a vector, as in a step of text generation.

Lanes run along a head's depth, and keys and values are read once, where they lie.

    for each query:
        for each vector of keys: scores = across(query * key), masked
        weights = exp(scores - top)
        result = sum(value[key] * weights[key]) / sum(weights)
"""

from math import inf

from rushlight.compiler.graph import operators as ops
from rushlight.compiler.graph.graph import Node
from rushlight.compiler.kernels.index_functions import Body
from rushlight.compiler.kernels.ir import Value
from rushlight.compiler.kernels.nest import Index
from rushlight.compiler.kernels.register_tile import CACHE_LINE
from rushlight.compiler.kernels.softmax import masked_score, softmax_weight
from rushlight.compiler.symbolic import expr
from rushlight.compiler.symbolic.expr import Size

MAX_DEPTH = 256
PREFETCH_KEYS = 16


def most_queries(body: Body) -> int:
    """Up to how many queries this schedule is the better one. 0 if it does not apply."""
    query, key, value, *_ = body.root.operands
    lanes = body.unit.lanes(body.root.dtype)
    whole = all(
        isinstance(n, int) and 0 < n <= MAX_DEPTH and n % lanes == 0
        for n in (query.shape[3], value.shape[3])
    )
    # As many keys as queries are as few, and any schedule is quick.
    return max(lanes // 4, 1) if whole and key.shape[1] != query.shape[1] else 0


class FewQueries:
    def __init__(self, body: Body) -> None:
        assert isinstance(body.root.op, ops.Attention)
        self.body, self.op, self.dtype = body, body.root.op, body.root.dtype
        self.query, self.key, self.value, *self.masks = body.root.operands
        self.key_count, self.lanes = self.key.shape[1], body.unit.lanes(self.dtype)
        self.scores = body.scratch(self.dtype, self.key_count + self.lanes)

    def attend(self, batch: Size, head: Size, group: Size) -> None:
        body, self.batch, self.head, self.group = self.body, batch, head, group
        with body.loop(self.query.shape[1]) as query:
            seen = body.value(self.key_count)
            if self.op.causal:
                seen = seen.at_most(body.value(query) + 1)
            total = self._weigh(seen, self._score(query, seen))
            self._store(query, seen, total)

    def _columns(self, node: Node) -> list[Size]:
        body, depth = self.body, node.shape[3]
        assert isinstance(depth, int)
        return [body.bind(body.constant(d), depth, self.lanes) for d in range(0, depth, self.lanes)]

    def _row(self, node: Node, index: Index) -> list[Value]:
        elements = (self.body.element(node, (*index, d)) for d in self._columns(node))
        return [self.body.coerce(element, self.dtype, self.lanes) for element in elements]

    def _fetch(self, node: Node, key: Size) -> None:
        depth, key = node.shape[3], expr.minimum(key, self.key_count - 1)
        assert isinstance(depth, int)
        for d in range(0, depth, CACHE_LINE // node.dtype.itemsize):
            self.body.prefetch(node, (self.batch, key, self.group, d), 2)

    def _score(self, query: Size, seen: Value) -> Value:
        """Gives the highest."""
        body, lanes = self.body, self.lanes
        scale = body.value(self.op.scale).to(self.dtype)
        factors = [x * scale for x in self._row(self.query, (self.batch, query, self.head))]
        top = body.local(-inf, self.dtype, lanes)
        partial = body.scratch(self.dtype, lanes, lanes)
        with body.count(0, seen, lanes) as first:
            with body.loop(lanes) as lane:
                key = body.bind((first + body.value(lane)).at_most(seen - 1), self.key_count)
                self._fetch(self.key, key + PREFETCH_KEYS)
                self._fetch(self.value, key)
                total = body.constant(0, self.dtype, lanes)
                row = self._row(self.key, (self.batch, key, self.group))
                for factor, part in zip(factors, row, strict=True):
                    total = factor.multiply_add(part, total)
                body.put_run(partial, (lane, 0), total)
            scores = _sums_across([body.get_run(partial, (n, 0), lanes) for n in range(lanes)])
            in_use = body.scopes[-1].mask = body.first_lanes(seen - first, lanes)
            index = self.batch, self.head, body.bind(first, self.key_count, lanes), query
            scores = in_use.select(masked_score(body, scores, index), -inf)
            body.put_run(self.scores, (body.bind(first, self.key_count),), scores)
            top.set(top.get().at_least(scores))
        return body.across(Value.at_least, top.get())

    def _weigh(self, seen: Value, top: Value) -> Value:
        """Turns the scores into weights, and gives their sum."""
        body, shift = self.body, top.equals(-inf).select(0, top)
        total = body.local(0, self.dtype, self.lanes)
        with body.loop(self.key_count, 0, seen, self.lanes) as key:
            weights = softmax_weight(body.get_run(self.scores, (key,), self.lanes) - shift)
            body.put_run(self.scores, (key,), weights)
            total.set(total.get() + weights)
        return body.across(Value.__add__, total.get())

    def _store(self, query: Size, seen: Value, total: Value) -> None:
        body, columns = self.body, self._columns(self.value)
        sums = [body.local(0, self.dtype, self.lanes) for _ in columns]
        with body.loop(self.key_count, 0, seen) as key:
            weight = body.get(self.scores, key)
            row = self._row(self.value, (self.batch, key, self.group))
            for part, partial in zip(row, sums, strict=True):
                partial.set(weight.multiply_add(part, partial.get()))
        empty = body.value(self.op.empty).to(self.dtype)
        for d, partial in zip(columns, sums, strict=True):
            mean = total.equals(0).select(empty, partial.get() * (1 / total))
            body.put(body.result, (self.batch, query, self.head, d), mean)


def _sums_across(vectors: list[Value]) -> Value:
    """One vector of the sums of as many vectors as it has lanes."""
    shuffle, lanes = vectors[0].builder.shuffle, len(vectors)
    while len(vectors) > 1:
        vectors = [
            shuffle(a, b, range(0, 2 * lanes, 2)) + shuffle(a, b, range(1, 2 * lanes, 2))
            for a, b in zip(vectors[::2], vectors[1::2], strict=True)
        ]
    return vectors[0]
