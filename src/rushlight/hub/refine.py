"""Lays the user's example inputs, `shapes` and `where` over the defaults for a model."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor

from rushlight.compiler.frontends.torch.capture.source import resized
from rushlight.compiler.frontends.torch.tensors import PYTORCH
from rushlight.compiler.method import LimitedMethod, Method
from rushlight.compiler.signature import shape_syntax
from rushlight.compiler.signature.declaration import Declaration
from rushlight.compiler.signature.interface import as_arguments, bind, suggestion
from rushlight.compiler.symbolic import Expr, Size, expr, walk
from rushlight.compiler.symbolic.binding import linear_in
from rushlight.errors import InputError
from rushlight.sizes.solver import nearest_valid


def refine(default: LimitedMethod, request: Method) -> Method:
    """`default` takes only tensors, by name. `request` holds the arguments of `compile`."""
    if request.dynamic_shapes is not None:
        raise InputError(f"{request.module} takes `shapes` and `where`, not dynamic_shapes.")
    inputs = dict(default.kwargs or {})
    given = _given_inputs(list(inputs), request)
    shapes = _shapes(default, list(inputs), request.shapes)
    where = _constraints(request.where)
    if given:
        inputs = {name: given.get(name, tensor) for name, tensor in inputs.items()}
        like = next(iter(given.values())).shape
        inputs |= {name: resized(inputs[name], list(like)) for name in inputs.keys() - given.keys()}
    elif request.shapes or request.where:
        inputs = _fitted(inputs, shapes, [*default.limits, *where])
    return replace(default, kwargs=inputs, shapes=shapes, where=where)


def _given_inputs(names: list[str], request: Method) -> dict[str, Tensor]:
    def take(*args: Any, **kwargs: Any) -> None: ...

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter(name, kind, default=None) for name in names]
    take.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    interface = bind(take, *as_arguments(request.args, request.kwargs, PYTORCH), PYTORCH)
    given = {leaf.name: leaf.value for leaf in interface.leaves}
    for name, value in given.items():
        if name not in names or not isinstance(value, Tensor):
            raise InputError(f"The example for {name} must be a tensor or a NumPy array.")
    return given


def _constraints(where: Any) -> list[Any]:
    """What is not a string is left for the frontend to refuse."""
    return list(where) if isinstance(where, list | tuple) else [] if where is None else [where]


def _shapes(default: Method, names: list[str], given: Any) -> dict[str, Any]:
    """A model's inputs all have one shape, so those that are not named follow the first that is."""
    if not given:
        return dict(default.shapes or {})
    if not isinstance(given, Mapping):
        raise InputError(
            f"shapes is a {type(given).__name__}, but must map the names of inputs to their shapes."
        )
    if unknown := [name for name in given if name not in names]:
        raise InputError(
            f"shapes names {unknown[0]!r}, which is not among the model's inputs: "
            f"{', '.join(names)}.{suggestion(str(unknown[0]), names)}"
        )
    return dict.fromkeys(names, next(iter(given.values()))) | dict(given)


def _fitted(
    inputs: dict[str, Tensor], shapes: dict[str, Any], where: list[str]
) -> dict[str, Tensor]:
    """The examples at sizes near their own that the shapes and constraints allow.

    Where there are none, the frontend says which constraint the nearest ones break.
    """
    declaration = _declare(inputs)
    shape_syntax.read_shapes(declaration, shapes)
    usual = [list(tensor.shape) for tensor in inputs.values()]
    declared = [declaration.shapes.get(at, shape) for at, shape in enumerate(usual)]
    sizes: dict[Expr, int] = {}
    for shape, wanted in zip(declared, usual, strict=True):
        for size, near in zip(shape, wanted, strict=True):
            sizes = _near(size, near) | sizes

    def examples(sizes: Mapping[Expr, int]) -> dict[str, Tensor]:
        value = expr.Substitution(sizes)
        return {
            name: resized(tensor, [max(value(size), 0) for size in shape])
            for (name, tensor), shape in zip(inputs.items(), declared, strict=True)
        }

    declaration = _declare(examples(sizes))
    shape_syntax.read_shapes(declaration, shapes)
    declaration.finish()
    shape_syntax.read_where(declaration, where)
    return examples(_allowed(declaration))


def _declare(inputs: dict[str, Tensor]) -> Declaration:
    return Declaration(bind(lambda **inputs: None, (), inputs, PYTORCH))


def _near(size: Size, wanted: int) -> dict[Expr, int]:
    """Values for the symbols of a size that bring it near `wanted`."""
    match symbols := expr.symbols_in(size):
        case [symbol] if (form := linear_in(size, symbol)) and isinstance(form.rest, int):
            return {symbol: max((wanted - form.rest) // form.slope, 2)}
    return dict.fromkeys(symbols, 2)


def _allowed(declaration: Declaration) -> dict[Expr, int]:
    conditions = [constraint.condition for constraint in declaration.constraints]

    def count_broken(sizes: dict[Expr, int]) -> int:
        return sum(value is not True for value in map(expr.Substitution(sizes), conditions))

    stated = [abs(n) for c in conditions for part in walk(c) for n in part.args if type(n) is int]
    examples = declaration.examples
    # From the last, so that a length gives way before the batch does.
    return nearest_valid(examples, reversed(examples), count_broken, stated)
