"""Lowers one call of an operator, by its rule or else by a decomposition."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from rushlight.compiler.frontend.aten.promotion import dtype_of, result_type
from rushlight.compiler.frontend.aten.registry import RULES, UnsupportedError
from rushlight.compiler.graph import build
from rushlight.compiler.graph.graph import Graph, Node
from rushlight.compiler.symbolic.expr import Expr
from rushlight.compiler.symbolic.facts import UndecidedError

STORAGE_ARGUMENTS = frozenset(
    ("layout", "device", "pin_memory", "memory_format", "non_blocking", "requires_grad")
)


def lower(graph: Graph, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The value of `target(*args, **kwargs)`: a node, a number, None, or a sequence of those.

    Tensors among the arguments are nodes of `graph`, and symbolic numbers are expressions.
    """
    try:
        result = NotImplemented
        if (rule := RULES.get(target.name())) is not None:
            arguments = _bind(graph, target, args, kwargs)
            result = rule.function(*([graph] if rule.takes_graph else []), *arguments)
        if result is NotImplemented:
            raise UnsupportedError(f"{target} has no rule")
    except UndecidedError as error:
        raise UnsupportedError(f"its result depends on {error}") from error
    return result


def _bind(graph: Graph, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """The arguments as a rule takes them."""
    bound = []
    for position, parameter in enumerate(target._schema.arguments):
        given = (
            args[position]
            if position < len(args)
            else kwargs.get(parameter.name, parameter.default_value)
        )
        if isinstance(given, torch.layout) and given is not torch.strided:
            raise UnsupportedError("sparse tensors are not supported")
        if parameter.name not in STORAGE_ARGUMENTS:
            bound.append(_converted(graph, given))
    takes_tensor = bound and str(target._schema.arguments[0].type) == "Tensor"
    if (
        takes_tensor
        and not RULES[target.name()].takes_graph
        and not any(isinstance(x, Node) for x in bound)
    ):
        bound[0] = build.full(graph, (), bound[0], result_type(bound[0]))
    return bound


def _converted(graph: Graph, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_converted(graph, item) for item in value]
    if isinstance(value, complex):
        raise UnsupportedError("complex numbers are not supported")
    if isinstance(value, torch.dtype):
        return dtype_of(value)
    return graph.facts.simplify(value) if isinstance(value, Expr) else value
