"""Finds a program's method, and nests its flat inputs into the arguments of a call."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rushlight.errors import InputError
from rushlight.format.program import Executable, Method
from rushlight.runtime.trees import nested


def find_method(executable: Executable, name: str, path: Path) -> Method:
    methods = {method.name: method for method in executable.methods}
    if name not in methods:
        raise InputError(f"{path} has no method {name}. It has {', '.join(methods)}.")
    return methods[name]


def arguments_of(method: Method, inputs: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
    args, kwargs = [], {}
    for parameter in method.signature["parameters"]:
        if parameter["keyword_only"]:
            kwargs[parameter["name"]] = nested(parameter["tree"], inputs)
        else:
            args.append(nested(parameter["tree"], inputs))
    return args, kwargs
