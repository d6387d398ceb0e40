"""Reads `dynamic_shapes`, which is `torch.export`'s spelling of `shapes` and `where`."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from rushlight.compiler.frontends.torch import internals
from rushlight.compiler.signature import pytree
from rushlight.compiler.signature.declaration import Declaration
from rushlight.compiler.signature.interface import Interface, suggestion
from rushlight.compiler.signature.pytree import TreeSpec
from rushlight.compiler.signature.shape_syntax import read_size
from rushlight.compiler.site import Site
from rushlight.compiler.symbolic import Expr, Size, expr
from rushlight.errors import InputError

DYNAMIC_SHAPES = Site("the `dynamic_shapes` argument")


def read_dynamic_shapes(declaration: Declaration, function: Callable[..., Any], spec: Any) -> None:
    interface = declaration.interface
    if hasattr(spec, "dynamic_shapes"):  # a ShapesCollection or AdditionalInputs
        args, kwargs = interface.arguments(leaf.value for leaf in interface.leaves)
        spec = spec.dynamic_shapes(function, tuple(args), kwargs)
    by_name = _by_parameter(interface, function, spec)
    entries = [
        entry
        for parameter in interface.parameters
        for entry in _leaf_entries(parameter.tree, by_name.get(parameter.name), parameter.name)
    ]
    numbers = []
    for at, (leaf, entry) in enumerate(zip(interface.leaves, entries, strict=True)):
        if entry is None:
            continue
        if isinstance(leaf.value, torch.Tensor):
            shape = declaration.shapes[at] = list(leaf.value.shape)
            for axis, dim in _axes(leaf.name, entry, len(shape)).items():
                shape[axis] = _size(declaration, at, axis, dim, shape[axis])
        elif type(leaf.value) is int:
            numbers.append((at, entry))
        else:
            raise InputError(
                f"dynamic_shapes has {entry!r} for {leaf.name}, which is {leaf.value!r} in the "
                "example. Only tensors and integers can be dynamic."
            )
    for at, dim in numbers:
        if isinstance(dim, torch.export.Dim) and dim.__name__.isidentifier():
            _bound(declaration, declaration.name_number(at, dim.__name__, DYNAMIC_SHAPES), dim)
        elif isinstance(symbol := _size(declaration, at, None, dim, 0), Expr):
            declaration.numbers[at] = symbol


def _by_parameter(interface: Interface, function: Callable[..., Any], spec: Any) -> dict[str, Any]:
    names = [parameter.name for parameter in interface.parameters]
    # PyTorch takes all that `*args` or `**kwargs` collects as one argument.
    groups = {}
    declared = inspect.signature(function).parameters
    for name, entry in declared.items():
        by_keyword = entry.kind is entry.VAR_KEYWORD
        if by_keyword or entry.kind is entry.VAR_POSITIONAL:
            extra = (p for p in interface.parameters if p.name not in declared)
            groups[name] = [p.name for p in extra if p.by_keyword == by_keyword]
    if isinstance(spec, list | tuple):
        order = [name for name in declared if name in names or groups.get(name)]
        order = order if len(order) == len(spec) else names
        if len(order) != len(spec):
            raise InputError(
                f"dynamic_shapes has {len(spec)} entries, but the example has {len(order)} "
                f"inputs: {', '.join(order)}."
            )
        spec = dict(zip(order, spec, strict=True))
    if not isinstance(spec, Mapping):
        raise InputError(f"dynamic_shapes is a {type(spec).__name__}, but must be a dict or tuple.")
    result: dict[str, Any] = {}
    for name, entry in spec.items():
        if name in groups and name not in names:
            result |= (
                entry
                if isinstance(entry, Mapping)
                else zip(groups[name], entry or (), strict=False)
            )
        else:
            result[name] = entry
    for name in result.keys() - names:
        raise InputError(
            f"dynamic_shapes names {name!r}, which is not among the inputs of the example: "
            f"{', '.join(names)}.{suggestion(str(name), names)}"
        )
    return result


def _leaf_entries(tree: TreeSpec, spec: Any, name: str) -> Iterator[Any]:
    if tree.kind == "leaf":
        yield spec
        return
    if spec is None:
        spec = {}
    elif isinstance(spec, list | tuple) and len(spec) == len(tree.keys):
        spec = dict(zip(tree.keys, spec, strict=True))
    elif tree.kind in ("tuple", "list") or not isinstance(spec, Mapping) or spec.keys() - tree.keys:
        raise InputError(
            f"dynamic_shapes has {spec!r} for {name}, but must be nested as {name} is, with an "
            f"entry for each of {list(tree.keys)}."
        )
    for key, child in zip(tree.keys, tree.children, strict=True):
        yield from _leaf_entries(child, spec.get(key), pytree.leaf_name(name, (key,)))


def _axes(name: str, entry: Any, rank: int) -> dict[int, Any]:
    if isinstance(entry, list | tuple) and len(entry) == rank:
        return dict(enumerate(entry))
    if isinstance(entry, Mapping) and all(axis in range(-rank, rank) for axis in entry):
        return dict(sorted((axis % rank, dim) for axis, dim in entry.items()))
    raise InputError(f"dynamic_shapes has {entry!r} for {name}, which has {rank} dimensions.")


def _size(declaration: Declaration, leaf: int, axis: int | None, dim: Any, given: Size) -> Size:
    if dim is None or isinstance(dim, int):
        return given if dim is None else dim
    if isinstance(dim, torch.export.Dim):
        size = read_size(declaration, dim.__name__, "dynamic_shapes")
        root = getattr(dim, "root", dim)
        _bound(declaration, read_size(declaration, root.__name__, "dynamic_shapes"), root)
        return size
    hint = internals.dim_hint(dim)
    if hint is None:
        name = declaration.interface.leaves[leaf].name
        raise InputError(
            f"dynamic_shapes has {dim!r} for {name}, but a dimension must be a torch.export.Dim, "
            "an integer or None. Names as strings belong in `shapes`."
        )
    if hint == "STATIC":
        return given
    symbol = declaration.invent(leaf, axis)
    if hint == "AUTO":
        declaration.optional.add(symbol)
    _bound(declaration, symbol, dim)
    return symbol


def _bound(declaration: Declaration, size: Size, dim: Any) -> None:
    low, high = map(internals.finite, (dim.min, dim.max))
    if low is not None:
        declaration.require(expr.at_most(low, size), DYNAMIC_SHAPES)
    if high is not None:
        declaration.require(expr.at_most(size, high), DYNAMIC_SHAPES)
