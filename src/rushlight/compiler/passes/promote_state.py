"""Makes state of each tensor that any method writes to. A frontend reads all as parameters.

    parameter("total") <- parameter("total") + x      ->      state("total") <- state("total") + x

A branch or a loop has its own copy of a parameter, but takes a state as one more input.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from rushlight.compiler.graph import Graph, Module, Node, ops, subgraphs, written_paths
from rushlight.compiler.graph.rewrite import Plan, rewrite


def promote_state(module: Module) -> Module:
    paths = {path for graph in module.graphs for path in written_paths(graph)}
    return module.with_graphs(lambda graph: _promoted(graph, paths)[0]) if paths else module


def _promoted(
    graph: Graph, paths: set[str], is_body: bool = False
) -> tuple[Graph, list[ops.Parameter]]:
    """The new graph and, for a body, the tensor behind each input that it has gained."""
    gained: dict[str, tuple[ops.Parameter, Node]] = {}

    def read(op: ops.Parameter, into: Graph, copies: Mapping[Node, Node]) -> Node:
        if not is_body:
            return into.add(ops.State(op.type, op.path))
        if op.path not in gained:
            gained[op.path] = op, into.add(ops.Input(op.type, len(graph.inputs) + len(gained)))
        return gained[op.path][1]

    def enter(node: Node, into: Graph, copies: Mapping[Node, Node]) -> Node:
        """The last operands of a branch or a loop are the inputs of each of its bodies in turn."""
        given, bodies = [copies[x] for x in node.operands], subgraphs(node.op)
        start = len(given) - sum(len(body.inputs) for body in bodies.values())
        operands = given[:start]
        for name, body in bodies.items():
            bodies[name], wanted = _promoted(body, paths, is_body=True)
            operands += given[start : start + len(body.inputs)]
            operands += (read(op, into, copies) for op in wanted)
            start += len(body.inputs)
        return into.append(replace(node.op, **bodies), tuple(operands), node.types)

    plan: Plan = {node: partial(enter, node) for node in graph.nodes if subgraphs(node.op)}
    for node in graph.nodes:
        if isinstance(node.op, ops.Parameter) and node.op.path in paths:
            plan[node] = partial(read, node.op)
    new = rewrite(graph, plan=lambda _: plan)
    new.inputs += (node for _, node in gained.values())
    return new, [op for op, _ in gained.values()]
