"""A kernel as a small graph of its own, in which buffers are inputs and sizes are parameters.

Parts of a model that have the same structure give equal kernels, so each is lowered only once.
"""

from __future__ import annotations

import math
from collections.abc import Container
from dataclasses import dataclass
from typing import NamedTuple

from rushlight.compiler.graph import operators as ops
from rushlight.compiler.graph.fingerprint import digest
from rushlight.compiler.graph.graph import Graph, Node, ancestors, map_type
from rushlight.compiler.graph.operator import Operator, structure
from rushlight.compiler.graph.types import Type
from rushlight.compiler.symbolic import expr, interval
from rushlight.compiler.symbolic.expr import Expr, Kind, Scalar, Size
from rushlight.compiler.symbolic.facts import Facts
from rushlight.compiler.symbolic.interval import Interval

# A size with more terms is passed whole. One with fewer keeps its form, for addresses to cancel.
MAX_TERMS = 3


class Step(NamedTuple):
    op: Operator
    operands: tuple[int, ...]
    type: Type


@dataclass(frozen=True, eq=False)
class Kernel:
    """Its buffers are the inputs among its steps, in order, and then the last step's result."""

    steps: tuple[Step, ...]
    sizes: tuple[Expr, ...]
    digest: bytes

    @property
    def inputs(self) -> int:
        return sum(isinstance(step.op, ops.Input) for step in self.steps)

    @property
    def name(self) -> str:
        quiet = (ops.Input, ops.View, ops.Full, ops.Iota)
        words = [step.op.name for step in self.steps if not isinstance(step.op, quiet)]
        words = list(dict.fromkeys(words))
        if product := next((w for w in words if w.endswith(("contract", "attention"))), None):
            sliding = any(isinstance(step.op, ops.Windows) for step in self.steps)
            words.remove(product)
            words.insert(0, product.replace("contract", "conv" if sliding else "matmul"))
        return "_".join([*(words[:4] or ["copy"]), self.digest.hex()[:6]])

    def graph(self) -> Graph:
        graph = Graph()
        nodes: list[Node] = []
        for op, operands, type in self.steps:
            nodes.append(graph.append(op, tuple(nodes[x] for x in operands), type))
        graph.inputs = [node for node in nodes if isinstance(node.op, ops.Input)]
        graph.outputs = [nodes[-1]]
        return graph


class Launch(NamedTuple):
    """One use of a kernel."""

    kernel: Kernel
    inputs: tuple[Node, ...]
    sizes: tuple[Scalar, ...]
    nodes: tuple[Node, ...]  # all that it computes

    def overwritable(self) -> list[Node]:
        """The inputs whose elements are each read only to make the result's in the same place."""
        root, elsewhere = self.nodes[-1], set[Node]()
        for node in reversed(self.nodes):
            in_place = isinstance(node.op, ops.Elementwise | ops.Cast) and node.shape == root.shape
            if node in elsewhere or not in_place:
                elsewhere.update(node.operands)
        return [x for x in self.inputs if x.type == root.type and x not in elsewhere]


class Tiling(NamedTuple):
    """How a kernel's work is shared, in terms of its sizes. It is the same for every target."""

    tiles: Size
    grain: Size


def extract(root: Node, stored: Container[Node]) -> Launch:
    """The kernel that computes `root` from the stored values before it.

    The tensor that a scatter updates is not an input: the result's buffer starts out holding it.
    """
    parameters = _Parameters(root.graph.facts)
    operands = root.operands[1:] if isinstance(root.op, ops.Scatter) else root.operands
    numbers: dict[Node, int] = {}
    steps: list[Step] = []
    inputs: list[Node] = []
    nodes: list[Node] = []
    for node in (*ancestors(operands, stored.__contains__), root):
        type = map_type(node.types, parameters)
        if node in stored and node is not root:
            steps.append(Step(ops.Input(node.type.map_sizes(parameters), len(inputs)), (), type))
            inputs.append(node)
        else:
            read = operands if node is root else node.operands
            steps.append(Step(node.op.map_sizes(parameters), tuple(numbers[x] for x in read), type))
            nodes.append(node)
        numbers[node] = len(numbers)
    key = digest([(step.op.key, step.operands, structure(step.type)) for step in steps])
    kernel = Kernel(tuple(steps), tuple(parameters.symbols.values()), key)
    return Launch(kernel, tuple(inputs), tuple(parameters.symbols), tuple(nodes))


class _Parameters:
    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.symbols: dict[Expr, Expr] = {}
        self._known: dict[Expr, Scalar] = {}

    def __call__(self, value: Scalar) -> Scalar:
        if not isinstance(value, Expr):
            return value
        if value not in self._known:
            self._known[value] = self._in_parameters(value)
        return self._known[value]

    def _in_parameters(self, value: Expr) -> Scalar:
        if value.kind is Kind.INTEGER:
            polynomial = self.facts.normal(value)
            if len(polynomial.terms) <= MAX_TERMS and polynomial.denominator == 1:
                terms = (
                    int(c) * expr.product(map(self._symbol, m)) for m, c in polynomial.ordered()
                )
                return sum(terms, 0)
        return self._symbol(value)

    def _symbol(self, value: Expr) -> Expr:
        if value not in self.symbols:
            bounds = interval.UNBOUNDED
            if value.kind is Kind.INTEGER and self.facts.proves(expr.at_most(0, value)):
                # No upper bound, so that models which differ only in their limits share kernels.
                bounds = Interval(int(self.facts.bounds(value).low > 0), math.inf)
            self.symbols[value] = expr.symbol(f"s{len(self.symbols)}", bounds, value.kind)
        return self.symbols[value]
