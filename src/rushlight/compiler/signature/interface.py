"""The parameters of a method, with the example's value for each of their leaves."""

import difflib
import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from rushlight.compiler.signature import pytree
from rushlight.compiler.signature.pytree import TreeSpec
from rushlight.errors import InputError

CONSTANT_TYPES = (type(None), bool, int, float, str)


class Framework(NamedTuple):
    """How to read the example inputs of one frontend."""

    tensor_type: type
    from_numpy: Callable[[np.ndarray], Any]
    take_apart: pytree.TakeApart


@dataclass(frozen=True)
class Argument:
    name: str
    tree: TreeSpec
    by_keyword: bool  # how the example passed it
    keyword_only: bool
    is_collected: bool = False  # by the model's `**kwargs`, which keeps their order


@dataclass(frozen=True)
class Leaf:
    path: pytree.Path  # it starts with the parameter's name
    value: Any
    shape: tuple[int, ...] | None = None  # if it is a tensor

    @property
    def name(self) -> str:
        return pytree.leaf_name(self.path[0], self.path[1:])


class Interface:
    def __init__(
        self, parameters: Sequence[Argument], values: Sequence[Any], framework: Framework
    ) -> None:
        self.parameters = parameters
        paths = [path for p in parameters for path in p.tree.paths((p.name,))]
        self.leaves = [_leaf(*pair, framework) for pair in zip(paths, values, strict=True)]
        self._positions = {_words(leaf.name): at for at, leaf in enumerate(self.leaves)}

    def arguments(
        self, values: Iterable[Any], order: pytree.Order | None = None
    ) -> tuple[list[Any], dict[str, Any]]:
        """The arguments of a call like the example, with other values for its leaves."""
        leaves = iter(values)
        built = [
            (parameter, parameter.tree.rebuild(leaves, order)) for parameter in self.parameters
        ]
        args = [value for parameter, value in built if not parameter.by_keyword]
        kwargs = {parameter.name: value for parameter, value in built if parameter.by_keyword}
        for name in order(self.collected) if order else ():
            kwargs[name] = kwargs.pop(name)
        return args, kwargs

    @property
    def collected(self) -> list[str]:
        return [parameter.name for parameter in self.parameters if parameter.is_collected]

    def position(self, name: str) -> int | None:
        """Of the leaf with this name, where `a.b`, `a["b"]` and `a[b]` are all the same."""
        return self._positions.get(_words(name))

    def positions_under(self, name: str) -> list[int]:
        words = _words(name)
        return [at for key, at in self._positions.items() if key[: len(words)] == words]


def _words(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\s.\[\]'\"]+", name))


def _leaf(path: pytree.Path, value: Any, framework: Framework) -> Leaf:
    if isinstance(value, np.generic):
        value = value.item()
    elif isinstance(value, np.ndarray):
        value = framework.from_numpy(value.copy())
    if isinstance(value, framework.tensor_type):
        return Leaf(path, value, tuple(cast(Any, value).shape))
    leaf = Leaf(path, value)
    if not isinstance(value, CONSTANT_TYPES):
        raise InputError(
            f"{leaf.name} is a {type(value).__name__}, but an input must be a tensor, a number, a "
            "string, None, or a tuple, list, dict or dataclass of those. Wrap the model in a "
            "module that supplies this argument itself."
        )
    return leaf


def suggestion(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word, list(known), 1)
    return f" Did you mean {close[0]!r}?" if close else ""


def as_arguments(
    args: Any, kwargs: Any, framework: Framework
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(args, (framework.tensor_type, np.ndarray)):
        args = (args,)
    if not isinstance(args, tuple | list):
        hint = " Pass a mapping of inputs as kwargs." if isinstance(args, Mapping) else ""
        raise InputError(
            f"args is a {type(args).__name__}, but must be a tuple of example inputs.{hint}"
        )
    if not isinstance(kwargs, Mapping | None):
        raise InputError(f"kwargs is a {type(kwargs).__name__}, but must be a dict or None.")
    return tuple(args), dict(kwargs or {})


def bind(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    framework: Framework,
) -> Interface:
    """The interface of a call of `function`."""
    signature = inspect.signature(function)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        unknown = [name for name in kwargs if name not in signature.parameters]
        hint = suggestion(unknown[0], signature.parameters) if unknown else ""
        raise InputError(
            f"The example inputs do not fit the model's parameters "
            f"({', '.join(signature.parameters)}): {error}.{hint}"
        ) from None
    positional: list[str] = []
    for entry in signature.parameters.values():
        if entry.kind is entry.VAR_POSITIONAL:
            positional += [f"{entry.name}_{n}" for n in range(len(args) - len(positional))]
        elif entry.kind in (entry.POSITIONAL_ONLY, entry.POSITIONAL_OR_KEYWORD):
            positional.append(entry.name)
    given = dict(zip(positional, args, strict=False)) | dict(kwargs)
    # A parameter keeps its position as long as none before it was left out.
    leading = next((n for n, name in enumerate(positional) if name not in given), len(positional))
    values: list[Any] = []
    parameters = [
        Argument(
            name,
            pytree.flatten(given[name], values, framework.take_apart),
            name in kwargs,
            at >= leading,
            name in kwargs and name not in signature.parameters,
        )
        for at, name in enumerate(dict.fromkeys([*positional[:leading], *given]))
    ]
    return Interface(parameters, values, framework)
