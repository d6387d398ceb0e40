"""A graph as text, one node a line."""

from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from typing import Any

from rushlight.compiler.graph import ops
from rushlight.compiler.graph.graph import Graph, Node, subgraphs
from rushlight.compiler.graph.types import TensorType
from rushlight.compiler.symbolic import Expr
from rushlight.compiler.symbolic.printer import NamingPrinter, SizePrinter


def format_graph(
    graph: Graph,
    print_size: SizePrinter | None = None,
    sites: bool = False,
    notes: Mapping[Node, str] | None = None,
) -> str:
    """By default a long size is given a name, on a line before its first use.

    A node's note, and with `sites` its site, follow it as a comment.
    """

    def comment(node: Node) -> str:
        parts = ((notes or {}).get(node), str(node.site) if sites else None)
        return "".join(f"  # {part}" for part in parts if part)

    return "\n".join(_lines(graph, print_size or NamingPrinter(), comment, {}))


def _lines(
    graph: Graph, print_size: SizePrinter, comment: Callable[[Node], str], names: dict[Node, str]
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
        message = f" else {show(constraint.message)}" if constraint.message else ""
        yield from after_definitions(f"require {show(constraint.condition)}{message}")
    for node in graph.live_nodes():
        names[node] = f"%{len(names)}"
        inner = subgraphs(node.op)
        # What the result's type or the operator's name already says is left out.
        hidden = {"type", "types", "shape", "dtype", *inner}
        hidden |= {"function"} if isinstance(node.op, ops.Elementwise | ops.Reduce) else set()
        attributes = [f"{k}={show(v)}" for k, v in node.op.attributes.items() if k not in hidden]
        arguments = ", ".join([*(names[operand] for operand in node.operands), *attributes])
        yield from after_definitions(
            f"{names[node]}: {show(node.types)} = {node.op.name}({arguments}){comment(node)}"
        )
        for name, body in inner.items():
            yield f"  {name}:"
            yield from (f"    {line}" for line in _lines(body, print_size, comment, names))
    for target, value in graph.updates.items():
        yield f"update {names[target]} = {names[value]}"
    yield f"return {', '.join(names[node] for node in graph.outputs)}"
