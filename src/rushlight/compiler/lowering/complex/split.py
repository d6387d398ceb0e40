"""Replaces each complex tensor of a graph by real ones, so that nothing after the frontend has any.

    %2: complex64[n] = multiply(%0, %1)     ->      %4: float32[n] = subtract(%ac, %bd)
                                                    %5: float32[n] = add(%ad, %bc)

Arithmetic is on separate real and imaginary parts, which vectorise as any tensor does. Inputs,
weights, results and what enters or leaves a branch or a loop are *pairs*: one tensor with a last
axis of 2, as in PyTorch's memory. Views of pairs and writes to them stay pairs, so that a write is
still done in place.
"""

import dataclasses
from collections.abc import Iterable
from typing import Any

from rushlight.compiler.graph import (
    DType,
    Graph,
    Node,
    TensorType,
    build,
    nested_graphs,
    ops,
    subgraphs,
)
from rushlight.compiler.graph.ops import complex_parts
from rushlight.compiler.lowering.complex import functions
from rushlight.compiler.lowering.complex.functions import Pair
from rushlight.errors import CompileError

_EDGES = (ops.Input, ops.Parameter, ops.State, ops.Result, ops.Append)
_SAME_ON_PAIRS = (ops.Slice, ops.Gather, ops.Scatter, ops.Concat)
_SAME_ON_PARTS = (ops.View, ops.Gather, ops.Scatter, ops.Concat, ops.Reduce, ops.Scan)


def split_complex(graph: Graph) -> Graph:
    nodes = (node for each in nested_graphs(graph) for node in each.nodes)
    return _Splitter(graph).run() if any(map(_is_complex, nodes)) else graph


def _is_complex(node: Node) -> bool:
    return isinstance(node.types, TensorType) and node.dtype.is_complex


def _paired(value: Any) -> Any:
    """A type or an operator's attribute, as it is for pairs."""
    if type(value) is tuple:
        return tuple(map(_paired, value))
    if isinstance(value, Graph):
        return split_complex(value)
    return value.paired if isinstance(value, TensorType) else value


def _number_parts(value: Any) -> tuple[Any, Any]:
    return (value.real, value.imag) if isinstance(value, complex) else (value, 0.0)


class _Splitter:
    def __init__(self, source: Graph) -> None:
        self._source, self._graph = source, Graph(source.facts)
        # What each node of the source became. A single node for a complex one holds pairs.
        self._values: dict[Node, Node | Pair] = {}
        self._stacked: dict[Node, Pair] = {}  # the parts that `_whole` made pairs of

    def run(self) -> Graph:
        source, graph = self._source, self._graph
        with graph.facts.trusting():
            for node in source.live_nodes():
                with graph.at(node.site):
                    value = self._split(node)
                    if isinstance(value, Pair):
                        value = Pair(*(build.expand(part, node.shape) for part in value))
                    self._values[node] = value
            graph.inputs = self._wholes(source.inputs)
            graph.outputs = self._wholes(source.outputs)
            graph.updates = {self._whole(a): self._whole(b) for a, b in source.updates.items()}
        return graph

    def _whole(self, node: Node) -> Node:
        value = self._values[node]
        if isinstance(value, Node):
            return value
        with self._graph.at(node.site):
            pairs = build.concat([build.unsqueeze(part, -1) for part in value], -1)
        self._stacked[pairs] = value
        return pairs

    def _wholes(self, nodes: Iterable[Node]) -> list[Node]:
        return [*map(self._whole, nodes)]

    def _parts(self, node: Node) -> Pair:
        value = self._values[node]
        if isinstance(value, Pair):
            return value
        if value in self._stacked:
            return self._stacked[value]
        return Pair(*(build.squeeze(build.take_range(value, -1, at, 1), [-1]) for at in (0, 1)))

    def _operands(self, node: Node) -> list[Any]:
        return [self._parts(x) if _is_complex(x) else self._values[x] for x in node.operands]

    def _split(self, node: Node) -> Node | Pair:
        op, graph = node.op, self._graph
        if isinstance(op, _EDGES) or subgraphs(op):
            op = dataclasses.replace(op, **{k: _paired(v) for k, v in op.attributes.items()})
            return graph.append(op, tuple(self._wholes(node.operands)), _paired(node.types))
        if not any(map(_is_complex, (node, *node.operands))):
            copy = graph.append(op, tuple(self._wholes(node.operands)), node.types)
            return self._on_stacked(copy) or copy
        return self._on_pairs(node) or self._on_parts(node)

    def _on_stacked(self, node: Node) -> Node | None:
        """Keeps the parts apart in code such as `view_as_real(z).pow(2).sum(-1)` and `[..., 0]`."""
        stacked = [x for x in node.operands if x in self._stacked]
        if not stacked:
            return None
        last, parts = stacked[0].rank - 1, self._stacked[stacked[0]]
        match node.op:
            case ops.Slice(axis, int(start), 1) if axis == last:
                return build.unsqueeze(parts[start], -1)
            case ops.Reduce("add", axes) if axes == (last,):
                return build.unsqueeze(parts.real + parts.imaginary, -1)
            case ops.Elementwise() if all(x in stacked or not x.rank for x in node.operands):
                given = [self._stacked.get(x) or (x, x) for x in node.operands]
                sides = zip(*given, strict=True)
                self._stacked[node] = Pair(*(self._graph.add(node.op, *side) for side in sides))
        return None

    def _on_pairs(self, node: Node) -> Node | None:
        """Weights are left to `_on_parts`, so that the file holds each part in one piece."""
        if node.is_fixed or not node.operands or not _is_complex(node.operands[0]):
            return None
        first = self._values[node.operands[0]]
        match node.op:
            case _ if isinstance(first, Pair):
                return None
            case ops.Reshape(shape):
                return build.reshape(first, (*shape, 2))
            case ops.Permute(order):
                return build.permute(first, (*order, -1))
            case ops.Scatter(combine="multiply"):
                return None
            case op if isinstance(op, _SAME_ON_PAIRS):
                return self._graph.add(op, *self._wholes(node.operands))
        return None

    def _on_parts(self, node: Node) -> Node | Pair:
        graph, op = self._graph, node.op
        if isinstance(op, complex_parts.AsPairs):
            return self._whole(node.operands[0])
        if isinstance(op, complex_parts.FromPairs):
            pairs = self._whole(node.operands[0])
            return self._stacked.get(pairs, pairs)
        operands = self._operands(node)
        match op:
            case complex_parts.Compose():
                return Pair(*operands)
            case complex_parts.Part(imaginary):
                return self._parts(node.operands[0])[imaginary]
            case complex_parts.Conjugate():
                return functions.conjugate(*operands)
            case ops.Full(value=value):
                parts = _number_parts(value)
                return Pair(*(build.full(graph, node.shape, x, node.dtype.real) for x in parts))
            case ops.Literal(values=values):
                kind = TensorType(node.dtype.real, node.shape)
                tables = zip(*map(_number_parts, values), strict=True) if values else ((), ())
                return Pair(*(graph.add(ops.Literal(kind, table)) for table in tables))
            case ops.Pad(widths, value):
                sides = zip(operands[0], _number_parts(value), strict=True)
                return Pair(*(build.pad(part, widths, fill) for part, fill in sides))
            case ops.Cast(dtype):
                return _cast(operands[0], dtype)
            case ops.Elementwise(function) if function in functions.FUNCTIONS:
                return functions.FUNCTIONS[function](*operands)
            case ops.Matmul():
                return functions.matmul(*operands)
            case ops.Reduce("multiply") | ops.Scan("multiply"):
                return functions.product(
                    lambda function, x: graph.add(dataclasses.replace(op, function=function), x),
                    *operands,
                )
        combines = op.attributes.get("function") or op.attributes.get("combine")
        if not isinstance(op, _SAME_ON_PARTS) or combines not in (None, "add"):
            raise CompileError(
                f"{node.site} cannot be compiled for complex numbers. Write it with the real and "
                "imaginary parts, from x.real and x.imag."
            )
        both = [x if isinstance(x, Pair) else (x, x) for x in operands]
        return Pair(*(graph.add(op, *side) for side in zip(*both, strict=True)))


def _cast(value: Node | Pair, dtype: DType) -> Node | Pair:
    if isinstance(value, Node):
        real = build.cast(value, dtype.real)
        return Pair(real, functions.filled(real, 0))
    if dtype is DType.BOOL:
        return build.cast(value.real, dtype) | build.cast(value.imaginary, dtype)
    parts = value.map(lambda part: build.cast(part, dtype.real))
    return parts if dtype.is_complex else parts.real
