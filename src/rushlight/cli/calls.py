"""Finds a program's method, and nests its flat inputs into the arguments of a call."""

import collections
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rushlight.errors import InputError
from rushlight.format.program import Executable, Method


def find_method(executable: Executable, name: str, path: Path) -> Method:
    methods = {method.name: method for method in executable.methods}
    if name not in methods:
        raise InputError(f"{path} has no method {name}. It has {', '.join(methods)}.")
    return methods[name]


def arguments_of(method: Method, inputs: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
    args, kwargs = [], {}
    for parameter in method.signature["parameters"]:
        if parameter["keyword_only"]:
            kwargs[parameter["name"]] = _nest(parameter["tree"], inputs)
        else:
            args.append(_nest(parameter["tree"], inputs))
    return args, kwargs


def _nest(tree: dict[str, Any], inputs: Sequence[Any]) -> Any:
    """The argument that a tree of the signature makes from the method's flat inputs."""
    match tree:
        case {"tensor": index}:
            return inputs[index]
        case {"number": index}:
            return inputs[index].item() if inputs[index].size == 1 else inputs[index]
        case {"tuple": items}:
            return tuple(_nest(item, inputs) for item in items)
        case {"list": items}:
            return [_nest(item, inputs) for item in items]
        case {"dict": pairs}:
            return {key: _nest(item, inputs) for key, item in pairs}
        case {"namedtuple": pairs}:
            fields = [field for field, _ in pairs]
            record = collections.namedtuple("record", fields, rename=True)  # type: ignore[misc]
            return record(*(_nest(item, inputs) for _, item in pairs))
        case _:
            return tree["constant"]
