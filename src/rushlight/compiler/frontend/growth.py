"""Turns the trace of a `GrowingMethod`, whose past is an argument, into one that keeps it as state.

y = f(x, concat(past, rows)); return y, rows      ->      y = f(x, append(state, rows)); return y
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from rushlight.compiler.frontend.cases import TracedMethod
from rushlight.compiler.frontend.declaration import Sizes
from rushlight.compiler.frontend.oracle import Oracle, Outcome
from rushlight.compiler.frontend.weights import Weights
from rushlight.compiler.graph import operators as ops
from rushlight.compiler.graph.graph import Graph, Node
from rushlight.compiler.graph.module import Function, Module
from rushlight.compiler.graph.types import Array
from rushlight.compiler.method import GrowingMethod
from rushlight.compiler.passes.last_position import last_position
from rushlight.compiler.passes.rewrite import Plan, rewrite
from rushlight.compiler.symbolic import expr
from rushlight.errors import CompileError

_POSITION_AXIS = 1


def with_growing_state(
    request: GrowingMethod, module: Module, method: TracedMethod, weights: Weights
) -> tuple[Module, list[Oracle]]:
    names = tuple(request.args[-1])
    if taken := sorted(module.tensors.keys() & names):
        raise CompileError(f"The model has a tensor named {taken[0]}, which its cache is too.")
    (traced,) = module.functions
    whole = _keeping_state(traced, names)
    states = traced.cases[-1].graph.inputs[-len(names) :]
    empty = {
        name: np.empty(state.type.with_size(0, 0).static_shape, state.dtype.numpy)
        for name, state in zip(names, states, strict=True)
    }
    functions = whole, _at_last_position(whole, request.last_position)
    oracles = [_GrowingOracle(method, weights, names, is_last) for is_last in (False, True)]
    return Module(
        functions, {**module.tensors, **empty}, module.unsaved.union(names), module.aliases
    ), [*oracles]


def _keeping_state(function: Function, names: tuple[str, ...]) -> Function:
    signature, description = function.signature, function.signature["description"]
    inputs = len(function.input_names) - len(names)
    return Function(
        function.name,
        {
            "parameters": signature["parameters"][:-1],
            "result": {"tensor": 0},
            "description": description
            | {"inputs": description["inputs"][:inputs], "outputs": description["outputs"][:1]},
        },
        function.input_names[:inputs],
        function.output_names[:1],
        tuple(replace(case, graph=_appending(case.graph, names)) for case in function.cases),
        names,
    )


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
    description = function.signature["description"]
    (output,) = description["outputs"]
    shape = [size for axis, size in enumerate(output["shape"]) if axis != _POSITION_AXIS]
    description = description | {"outputs": [output | {"shape": shape}]}
    cases = (replace(c, graph=last_position(c.graph, _POSITION_AXIS)) for c in function.cases)
    signature = function.signature | {"description": description}
    return replace(function, name=name, signature=signature, cases=tuple(cases))


class _GrowingOracle(Oracle):
    """PyTorch gets the past as an argument, and each call's rows are added to the next one's."""

    def __init__(
        self, method: TracedMethod, weights: Weights, names: tuple[str, ...], is_last: bool
    ) -> None:
        super().__init__(method, weights)
        self._names, self._is_last = names, is_last

    def inputs(self, sizes: Sizes, turn: int = 0) -> list[Any]:
        return super().inputs(sizes, turn)[: -len(self._names)]

    def first_state(self, sizes: Sizes) -> dict[str, Array]:
        return dict(zip(self._names, super().inputs(sizes)[-len(self._names) :], strict=True))

    def _arguments(self, sizes: Sizes, turn: int, before: Outcome | None) -> list[Any] | None:
        arguments = self._source.inputs(sizes, turn)
        if before is None:
            return arguments
        past = [torch.from_numpy(before.state[name]) for name in self._names]
        length = self._source.declaration.ports[-1].shape[0]
        assert isinstance(length, expr.Expr)
        if self._method.broken_by({**sizes, length: len(past[0])}):
            return None
        return [*arguments[: -len(past)], *past]

    def _outcome(self, arguments: list[Any], leaves: list[Any]) -> Outcome:
        outcome, count = super()._outcome(arguments, leaves), len(self._names)
        result, *rows = outcome.outputs
        grown = map(np.concatenate, zip(outcome.inputs[-count:], rows, strict=True))
        return Outcome(
            [result.take(-1, _POSITION_AXIS) if self._is_last else result],
            outcome.inputs[:-count],
            outcome.state | dict(zip(self._names, grown, strict=True)),
        )
