"""Turns the trace of a `GrowingMethod`, whose past is an argument, into one that keeps it as state.

y = f(x, concat(past, rows)); return y, rows      ->      y = f(x, append(state, rows)); return y
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from rushlight.compiler.graph import Function, Graph, Module, Node, ops
from rushlight.compiler.graph.rewrite import Plan, rewrite
from rushlight.compiler.method import POSITION_AXIS, GrowingMethod
from rushlight.compiler.passes.last_position import last_position
from rushlight.errors import CompileError
from rushlight.format.executable.signature import Flat


def grow_state(module: Module, request: GrowingMethod) -> Module:
    """Its one function becomes two: the second gives only the last position's result."""
    names = request.state_names
    if taken := sorted(module.tensors.keys() & names):
        raise CompileError(f"The model has a tensor named {taken[0]}, which its cache is too.")
    (traced,) = module.functions
    states = traced.cases[-1].graph.inputs[-len(names) :]
    empty = {
        name: np.empty(state.type.with_size(0, 0).static_shape, state.dtype.numpy)
        for name, state in zip(names, states, strict=True)
    }
    whole = _keeping_state(traced, names)
    functions = whole, _at_last_position(whole, request.last_position)
    return Module(
        functions, {**module.tensors, **empty}, module.unsaved.union(names), module.aliases
    )


def _keeping_state(function: Function, names: tuple[str, ...]) -> Function:
    old = function.signature
    signature = replace(
        old,
        parameters=old.parameters[:-1],
        result=Flat(0),
        inputs=old.inputs[: -len(names)],
        outputs=old.outputs[:1],
    )
    function = function.with_graphs(partial(_appending, names=names))
    return replace(function, signature=signature, growing=names)


def _appending(graph: Graph, names: tuple[str, ...]) -> Graph:
    pasts = graph.inputs[-len(names) :]
    added = dict(zip(pasts, graph.outputs[1:], strict=True))

    def state(past: Node, name: str, into: Graph, copies: Mapping[Node, Node]) -> Node:
        return into.add(ops.State(past.type, name))

    def append(node: Node, into: Graph, copies: Mapping[Node, Node]) -> Node:
        return into.add(ops.Append(), *(copies[x] for x in node.operands))

    def is_append(node: Node) -> bool:
        match node.op, node.operands:
            case ops.Concat(0), (past, rows):
                return added.get(past) is rows
        return False

    plan: Plan = {past: partial(state, past, name) for past, name in zip(pasts, names, strict=True)}
    plan |= {node: partial(append, node) for node in graph.nodes if is_append(node)}
    new = rewrite(graph, plan=lambda _: plan)
    with new.facts.trusting():
        for past, rows in zip(new.inputs[-len(names) :], new.outputs[1:], strict=True):
            with new.at(rows.site):
                new.updates[past] = new.add(ops.Append(), past, rows)
    new.inputs, new.outputs = new.inputs[: -len(names)], new.outputs[:1]
    return new


def _at_last_position(function: Function, name: str) -> Function:
    (output,) = function.signature.outputs
    shape = tuple(size for axis, size in enumerate(output.shape) if axis != POSITION_AXIS)
    signature = replace(function.signature, outputs=(replace(output, shape=shape),))
    function = function.with_graphs(partial(last_position, axis=POSITION_AXIS))
    return replace(function, name=name, signature=signature)
