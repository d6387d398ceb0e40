"""A method's signature: matches the arguments of a call to its flat inputs, and prints itself."""

import dataclasses
import functools
import json
from collections import namedtuple
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rushlight.errors import InputError

Tree: TypeAlias = dict[str, Any]  # as `rushlight.format.program.Method` describes it


class Port(NamedTuple):
    """One flat input."""

    name: str
    dtype: str
    rank: int
    mutated: bool


@functools.cache
def named_tuple_class(name: str, fields: tuple[str, ...]) -> type:
    """A stand-in for the model's own class, which cannot be imported here."""
    base = namedtuple(name if name.isidentifier() else "Result", fields, rename=True)  # type: ignore[misc]

    def reduce(self: tuple[Any, ...]) -> tuple[Any, ...]:
        return _rebuild_named_tuple, (name, fields, tuple(self))

    return type(base.__name__, (base,), {"__slots__": (), "__reduce__": reduce})


def _rebuild_named_tuple(name: str, fields: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return named_tuple_class(name, fields)(*values)


def format_shape(shape: Sequence[object]) -> str:
    return f"[{', '.join(map(str, shape))}]"


def _is_same_constant(given: object, traced: object) -> bool:
    if isinstance(given, np.generic):
        given = given.item()
    if not isinstance(given, type(traced)) or isinstance(given, bool) != isinstance(traced, bool):
        return False
    if isinstance(given, float) and isinstance(traced, float):
        return given.hex() == traced.hex()  # -0.0 is not 0.0, and NaN is NaN
    return given == traced


def _brief(value: object) -> str:
    if value is None or isinstance(value, int | float | str | np.generic):
        return repr(value)
    if isinstance(value, list | tuple):
        return f"a {type(value).__name__} of {len(value)}"
    return f"a value of type {type(value).__name__}"


def _zeros_like(value: Any) -> Any:
    try:
        return np.zeros(np.shape(value), np.int64)
    except (TypeError, ValueError):
        return value  # It is refused under its own name, which comes first.


def _either(tree: Tree, *kinds: str) -> Any:
    return next(tree[kind] for kind in kinds if kind in tree)


def _flatten(tree: Tree, value: Any, path: str, flat: list[Any]) -> None:
    if "tensor" in tree or "number" in tree:
        flat[_either(tree, "tensor", "number")] = value
    elif "constant" in tree:
        if not _is_same_constant(value, tree["constant"]):
            raise InputError(
                f"{path} is {_brief(value)}, but must be {tree['constant']!r}, "
                "since that value was fixed when the model was compiled."
            )
    elif "dict" in tree or ("namedtuple" in tree and isinstance(value, Mapping)):
        by_key = dict(_either(tree, "dict", "namedtuple"))
        _flatten_mapping(by_key, value, path, flat)
        if tree.get("ordered") and isinstance(value, Mapping) and list(value) != list(by_key):
            raise InputError(
                f"{path} has the keys {list(value)}, but must have them in the order "
                f"{list(by_key)}, as it did when the model was compiled, since the model's result "
                "depends on their order."
            )
    else:
        pairs = tree.get("namedtuple")
        children = _either(tree, "tuple", "list") if pairs is None else [t for _, t in pairs]
        if not isinstance(value, list | tuple) or len(value) != len(children):
            raise InputError(
                f"{path} is {_brief(value)}, but must be a list or tuple of {len(children)}, "
                "as it was when the model was compiled."
            )
        for position, (child, item) in enumerate(zip(children, value, strict=True)):
            _flatten(child, item, f"{path}[{position}]", flat)


def _flatten_mapping(children: dict[Any, Tree], value: Any, path: str, flat: list[Any]) -> None:
    if dataclasses.is_dataclass(value) and not isinstance(value, Mapping):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        value = {key: item for key, item in fields.items() if key in children or item is not None}
    if not isinstance(value, Mapping) or set(value) != set(children):
        given = (
            f"has the keys {list(value)}" if isinstance(value, Mapping) else f"is {_brief(value)}"
        )
        raise InputError(
            f"{path} {given}, but must be a dict with the keys {list(children)}, "
            "as it was when the model was compiled."
        )
    for key, child in children.items():
        _flatten(child, value[key], f"{path}[{key!r}]", flat)


def _format_tree(tree: Tree, ports: Sequence[dict[str, Any]]) -> str:
    if "tensor" in tree:
        port = ports[tree["tensor"]]
        return f"{port['dtype']}{format_shape(port['shape'])}"
    if "number" in tree:
        return str(ports[tree["number"]]["dtype"]).removesuffix("64")
    if "constant" in tree:
        return repr(tree["constant"])
    if "dict" in tree:
        items = (f"{key!r}: {_format_tree(child, ports)}" for key, child in tree["dict"])
        return f"{{{', '.join(items)}}}"
    if "namedtuple" in tree:
        items = (f"{key}={_format_tree(child, ports)}" for key, child in tree["namedtuple"])
        return f"{tree['name']}({', '.join(items)})"
    parts = [_format_tree(child, ports) for child in _either(tree, "tuple", "list")]
    if "list" in tree:
        return f"[{', '.join(parts)}]"
    return f"({', '.join(parts)}{',' if len(parts) == 1 else ''})"


class Signature:
    def __init__(self, name: str, text: str, inputs: Sequence[tuple[str, str, int, bool]]) -> None:
        self.name = name
        self.json: dict[str, Any] = json.loads(text)
        self.inputs = [Port(*port) for port in inputs]
        self.needs_contiguous_inputs = bool(self.json.get("contiguous"))

    def input_shape(self, index: int) -> str:
        return format_shape(self.json["description"]["inputs"][index]["shape"])

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """The value for each flat input, as the caller gave it."""
        given = self._bind(args, kwargs)
        flat: list[Any] = [None] * len(self.inputs)
        for parameter in self.json["parameters"]:
            if parameter["name"] in given:
                _flatten(parameter["tree"], given[parameter["name"]], parameter["name"], flat)
        return flat

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        parameters = self.json["parameters"]
        trees = {parameter["name"]: parameter["tree"] for parameter in parameters}
        positional = [p["name"] for p in parameters if not p["keyword_only"]]
        given = dict(zip(positional, args, strict=False))
        order = self.json.get("keyword_order")
        if len(args) > len(positional):
            problem = f"was given {len(args)} positional arguments, but takes {len(positional)}"
        elif unknown := [name for name in kwargs if name not in trees]:
            problem = f"was given {', '.join(unknown)}, which it was not compiled with"
        elif repeated := [name for name in kwargs if name in given]:
            problem = f"was given {', '.join(repeated)} both by position and by name"
        elif order and [n for n in kwargs if n in order] != [n for n in order if n in kwargs]:
            problem = f"depends on the order of its keywords, which must be {', '.join(order)}"
        else:
            given.update(kwargs)
            for parameter in parameters:
                if parameter["name"] not in given and parameter.get("zeros_like") in given:
                    given[parameter["name"]] = _zeros_like(given[parameter["zeros_like"]])
            missing = [n for n, tree in trees.items() if n not in given and "constant" not in tree]
            if not missing:
                return given
            problem = f"is missing {', '.join(missing)}"
        raise InputError(f"{self.name} {problem}.\n  Its signature is {self}.")

    def __str__(self) -> str:
        description = self.json["description"]
        parts: list[str] = []
        for parameter in self.json["parameters"]:
            if parameter["keyword_only"] and "*" not in parts:
                parts.append("*")
            separator = "=" if "constant" in parameter["tree"] else ": "
            tree = _format_tree(parameter["tree"], description["inputs"])
            parts.append(f"{parameter['name']}{separator}{tree}")
        result = _format_tree(self.json["result"], description["outputs"])
        return f"{self.name}({', '.join(parts)}) -> {result}"
