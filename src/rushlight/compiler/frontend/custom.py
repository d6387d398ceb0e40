"""Custom `torch.library` operators, as calls of what the host supplies at load."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from rushlight.compiler.frontend import internals, schemas
from rushlight.compiler.frontend.aten import UnsupportedError, dtype_of
from rushlight.compiler.frontend.sizes import Translator
from rushlight.compiler.graph import build
from rushlight.compiler.graph import operators as ops
from rushlight.compiler.graph.graph import Graph, Node
from rushlight.compiler.graph.types import DType, TensorType
from rushlight.compiler.symbolic import interval
from rushlight.compiler.symbolic.expr import Expr

_OPAQUE_KERNELS = ("CPU", "CompositeExplicitAutograd", "Meta")
_NUMBER_TYPES = {"int": DType.INT64, "float": DType.FLOAT64, "bool": DType.BOOL}


def is_custom(target: Any) -> bool:
    return internals.is_operator(target) and target.namespace not in ("aten", "prims", "rushlight")


def is_only_composite(target: Any) -> bool:
    """Whether a custom operator is defined by other operators alone, and so can be compiled."""
    return (
        is_custom(target)
        and internals.has_kernel(target, "CompositeImplicitAutograd")
        and not any(internals.has_kernel(target, key) for key in _OPAQUE_KERNELS)
    )


def call_host(
    graph: Graph, target: Any, arguments: Mapping[str, Any], fake: Any, translate: Translator
) -> tuple[Any, list[Node]]:
    """The result, nested as `fake` is, and the new value of each tensor that is written to."""
    operands: list[Node] = []

    def encode(value: Any, mutated: bool, in_list: bool = False) -> Any:
        if isinstance(value, Node):
            operands.append(value)
            return ops.HostTensor(len(operands) - 1, mutated)
        if isinstance(value, list | tuple) and not in_list:
            return tuple(encode(item, mutated, True) for item in value)
        if isinstance(value, torch.dtype | torch.device | torch.layout | torch.memory_format):
            return str(value).removeprefix("torch.")
        if value is None or isinstance(value, int | float | str | Expr):
            return value
        raise UnsupportedError(f"a {type(value).__name__} cannot be passed to a custom operator")

    written = schemas.written_arguments(target)
    encoded = tuple(encode(value, name in written) for name, value in arguments.items())
    fakes = [leaf for leaf in internals.leaves_of(fake) if leaf is not None]
    binds: list[ops.Binding] = []
    types = tuple(_type(graph, leaf, at, translate, binds) for at, leaf in enumerate(fakes))
    call = ops.HostCall(types, tuple(binds), target.name(), encoded)
    results = iter(build.results(graph.add(call, *operands)))

    def result(leaf: Any) -> Any:
        return next(results) if torch.is_tensor(leaf) else build.item(next(results))

    return _nested(fake, result), list(results)


def _type(
    graph: Graph, fake: Any, result: int, translate: Translator, binds: list[ops.Binding]
) -> TensorType:
    if not torch.is_tensor(fake):
        return TensorType(_NUMBER_TYPES[type(internals.example_of(fake)).__name__], ())
    shape = []
    for axis, theirs in enumerate(fake.shape):
        size = translate.attempt(theirs)
        if size is None:
            size = graph.facts.fresh("size", interval.NATURAL)
            binds.append(ops.Binding(size, result, axis))
            translate.learn(theirs, size)
        shape.append(size)
    return TensorType(dtype_of(fake.dtype), tuple(shape))


def _nested(fake: Any, result: Callable[[Any], Any]) -> Any:
    if isinstance(fake, list | tuple):
        return [_nested(item, result) for item in fake]
    return None if fake is None else result(fake)
