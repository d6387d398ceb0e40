"""Turns the trace of a `GrowingMethod`, whose past is an argument, into one that keeps it as state.

y = f(x, concat(past, rows)); return y, rows      ->      y = f(x, append(state, rows)); return y
"""

from dataclasses import replace
from functools import partial

import numpy as np

from rushlight.compiler.graph import Function, Graph, Module, ops
from rushlight.compiler.method import POSITION_AXIS, GrowingMethod
from rushlight.compiler.passes.keep_state import keep_state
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
    before, after = dict(zip(names, graph.inputs[-len(names) :], strict=True)), {}
    with graph.facts.trusting():
        for name, rows in zip(names, graph.outputs[1:], strict=True):
            with graph.at(rows.site):
                after[name] = graph.add(ops.Concat(0), before[name], rows)
    return keep_state(graph, len(graph.inputs) - len(names), 1, before, after, {})


def _at_last_position(function: Function, name: str) -> Function:
    (output,) = function.signature.outputs
    shape = tuple(size for axis, size in enumerate(output.shape) if axis != POSITION_AXIS)
    signature = replace(function.signature, outputs=(replace(output, shape=shape),))
    function = function.with_graphs(partial(last_position, axis=POSITION_AXIS))
    return replace(function, name=name, signature=signature)
