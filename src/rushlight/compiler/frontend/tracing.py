"""Traces every method of a model into one `Module`."""

from collections.abc import Mapping
from typing import Any

from rushlight.compiler.frontend import (
    fidelity,
    sparse,  # noqa: F401 (importing it registers its rule)
)
from rushlight.compiler.frontend.cases import TracedMethod
from rushlight.compiler.frontend.growth import with_growing_state
from rushlight.compiler.frontend.methods import sources_of
from rushlight.compiler.frontend.oracle import Oracle
from rushlight.compiler.frontend.weights import Weights, to_numpy
from rushlight.compiler.graph.module import Module
from rushlight.compiler.method import GrowingMethod, Method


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
    return trace_request(request)[0]


def trace_request(request: Method) -> tuple[Module, list[Oracle]]:
    """As `trace`, with an oracle for each of the module's functions."""
    weights = Weights()
    methods = [TracedMethod(name, source, weights) for name, source in sources_of(request).items()]
    # A tensor is known to be state only once a write to it is met, after it has been read as a
    # parameter. The graphs are then built again.
    while True:
        state = set(weights.state)
        functions = tuple(method.build() for method in methods)
        if state == weights.state:
            break
    used = {path for method in methods for path in method.paths}
    weights.state &= used
    weights.check_state(used)
    fidelity.verify(methods, weights)
    tensors = {path: to_numpy(tensor) for path, tensor in weights.tensors.items() if path in used}
    aliases = {path: tuple(names) for path, names in weights.aliases.items() if path in used}
    module = Module(functions, tensors, frozenset(weights.unsaved & used), aliases)
    for given in (request, request.module):
        if isinstance(given, GrowingMethod):
            return with_growing_state(given, module, methods[0], weights)
    return module, [Oracle(method, weights) for method in methods]
