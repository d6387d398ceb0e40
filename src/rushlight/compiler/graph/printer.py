"""A graph as text, one node a line."""

from collections.abc import Iterator
from enum import Enum
from typing import Any

from rushlight.compiler.graph import operators as ops
from rushlight.compiler.graph.graph import Graph, Node, subgraphs
from rushlight.compiler.graph.types import TensorType
from rushlight.compiler.symbolic.expr import Expr
from rushlight.compiler.symbolic.printer import NamingPrinter, SizePrinter


def format_graph(graph: Graph, print_size: SizePrinter | None = None, sites: bool = False) -> str:
    """By default a long size is given a name, on a line before its first use."""
    return "\n".join(_lines(graph, print_size or NamingPrinter(), sites, {}))


def _lines(
    graph: Graph, print_size: SizePrinter, sites: bool, names: dict[Node, str]
) -> Iterator[str]:
    def show(value: Any) -> str:
        if isinstance(value, TensorType):
            return f"{value.dtype.value}[{', '.join(map(print_size, value.shape))}]"
        if isinstance(value, tuple):
            return f"({', '.join(map(show, value))})"
        if isinstance(value, Enum):
            return str(value.value)
        return print_size(value) if isinstance(value, Expr) else repr(value)

    def after_definitions(line: str) -> Iterator[str]:
        if isinstance(print_size, NamingPrinter):
            yield from print_size.definitions
            print_size.definitions.clear()
        yield line

    for constraint in graph.facts.constraints:
        yield from after_definitions(f"require {show(constraint.condition)}")
    for node in graph.live_nodes():
        names[node] = f"%{len(names)}"
        inner = subgraphs(node.op)
        # What the result's type or the operator's name already says is left out.
        hidden = {"type", "types", "shape", "dtype", *inner}
        hidden |= {"function"} if isinstance(node.op, ops.Elementwise | ops.Reduce) else set()
        attributes = [f"{k}={show(v)}" for k, v in node.op.attributes.items() if k not in hidden]
        arguments = ", ".join([*(names[operand] for operand in node.operands), *attributes])
        comment = f"  # {node.site}" if sites else ""
        yield from after_definitions(
            f"{names[node]}: {show(node.types)} = {node.op.name}({arguments}){comment}"
        )
        for name, body in inner.items():
            yield f"  {name}:"
            yield from (f"    {line}" for line in _lines(body, print_size, sites, names))
    for target, value in graph.updates.items():
        yield f"update {names[target]} = {names[value]}"
    yield f"return {', '.join(names[node] for node in graph.outputs)}"
