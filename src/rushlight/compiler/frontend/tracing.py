"""Traces every method of a model into one `Module`."""

from collections.abc import Mapping
from typing import Any

from rushlight.compiler.frontend.cases import MethodTracer
from rushlight.compiler.frontend.methods import sources_of
from rushlight.compiler.frontend.source import Source
from rushlight.compiler.frontend.weights import Weights, to_numpy
from rushlight.compiler.graph.module import Module
from rushlight.compiler.method import Method


def trace(
    source: Any,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    shapes: Mapping[str, Any] | None = None,
    where: Any = (),
    dynamic_shapes: Any = None,
) -> Module:
    """The graphs and tensors of a model. The arguments are those of `rushlight.compile`."""
    request = Method(
        source, args, kwargs, shapes=shapes, where=where, dynamic_shapes=dynamic_shapes
    )
    return trace_sources(sources_of(request), Weights())


def trace_sources(sources: Mapping[str, Source], weights: Weights) -> Module:
    tracers = [MethodTracer(name, source, weights) for name, source in sources.items()]
    # A tensor is known to be state only once a write to it is met, after it has been read as a
    # parameter. The graphs are then built again, from the same exports.
    while True:
        state = set(weights.state)
        functions = tuple(tracer.function() for tracer in tracers)
        if state == weights.state:
            break
    used = {path for tracer in tracers for path in tracer.paths}
    weights.check_state(used)
    tensors = {path: to_numpy(tensor) for path, tensor in weights.tensors.items() if path in used}
    return Module(functions, tensors, frozenset(weights.unsaved & used))
