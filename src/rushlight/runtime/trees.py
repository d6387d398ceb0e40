"""Goes between a method's flat tensors and the nested values that its callers see."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rushlight.format.executable.signature import Constant, Flat, Nested, Signature, Tree
from rushlight.runtime.arguments import named_tuple_class
from rushlight.runtime.pairs import as_pairs, from_pairs


def arguments_of(signature: Signature, inputs: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
    """The arguments of the call that has these flat inputs."""
    values = [(p, nested(p.tree, inputs)) for p in signature.parameters]
    args = [value for p, value in values if not p.keyword_only]
    return args, {p.name: value for p, value in values if p.keyword_only}


def nested(tree: Tree, inputs: Sequence[Any]) -> Any:
    """The value that these flat tensors stand for."""
    if isinstance(tree, Constant):
        return tree.value
    if isinstance(tree, Flat):
        value = inputs[tree.index]
        if tree.is_complex:
            return from_pairs(np.asarray(value))
        return np.asarray(value).item() if tree.is_number and np.size(value) == 1 else value
    items = [nested(child, inputs) for child in tree.children]
    if tree.kind == "dict":
        return dict(zip(tree.keys, items, strict=True))
    if tree.kind == "namedtuple":
        return named_tuple_class(tree.name, tree.keys)(*items)
    return items if tree.kind == "list" else tuple(items)


def outputs_in(tree: Tree, result: Any) -> Iterator[tuple[int, Any]]:
    """Each of the method's outputs in a nested result, with its index."""
    if isinstance(tree, Flat):
        yield tree.index, as_pairs(result) if tree.is_complex else result
    elif isinstance(tree, Nested):
        parts = result.values() if isinstance(result, dict) else result
        for child, part in zip(tree.children, parts, strict=True):
            yield from outputs_in(child, part)
