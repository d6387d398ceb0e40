"""Custom `torch.library` operators, as calls of what the host supplies at load."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from rushlight.compiler.frontends.torch import internals, schemas
from rushlight.compiler.frontends.torch.sympy_translation import Translator
from rushlight.compiler.frontends.torch.tensors import dtype_of, visible
from rushlight.compiler.graph import Array, DType, Graph, Node, TensorType, build, ops
from rushlight.compiler.lowering.registry import UnsupportedError
from rushlight.compiler.symbolic import Expr, interval

_NUMBER_TYPES = {"int": DType.INT64, "float": DType.FLOAT64, "bool": DType.BOOL}


def call_host(
    graph: Graph, target: Any, arguments: Mapping[str, Any], fake: Any, translate: Translator
) -> tuple[Any, list[Node]]:
    """The result, nested as `fake` is, and the new value of each tensor that is written to."""
    operands: list[Node] = []

    def encode(value: Any, mutated: bool, in_list: bool = False) -> Any:
        if isinstance(value, Node):
            _require_real(value.dtype)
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
    _require_real(dtype_of(fake.dtype))
    return TensorType(dtype_of(fake.dtype), tuple(shape))


def _require_real(dtype: DType) -> None:
    if dtype.is_complex:
        raise UnsupportedError(
            "a custom operator cannot take or give complex tensors; pass torch.view_as_real(x)"
        )


def _nested(fake: Any, result: Callable[[Any], Any]) -> Any:
    if isinstance(fake, list | tuple):
        return [_nested(item, result) for item in fake]
    return None if fake is None else result(fake)


def implementation(name: str) -> Callable[..., Any]:
    """PyTorch's implementation of a custom operator, as a host supplies one."""
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    target = getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")
    entries = internals.schema(target).arguments

    def theirs(value: Any, kind: str) -> Any:
        if isinstance(value, list):
            return [theirs(item, kind) for item in value]
        if isinstance(value, np.ndarray):
            return torch.from_numpy(value if value.flags.writeable else value.copy())
        if isinstance(value, str) and "str" not in kind:
            return torch.device(value) if "Device" in kind else getattr(torch, value)
        return value

    def call(*arguments: Any) -> list[Array]:
        values = [(e, theirs(x, str(e.type))) for e, x in zip(entries, arguments, strict=True)]
        result = target(
            *(value for entry, value in values if not entry.kwarg_only),
            **{entry.name: value for entry, value in values if entry.kwarg_only},
        )
        return [visible(leaf) for leaf in internals.leaves_of(result) if leaf is not None]

    return call
