"""Takes nested arguments and results apart into leaves, and says how they were nested."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rushlight.errors import CompileError
from rushlight.format.executable import signature

# Well within Python's recursion limit, for every reader of a signature.
MAX_NESTING = 100

Path = tuple[Any, ...]  # the keys and positions that lead to a leaf
Order = Callable[[list[Any]], list[Any]]  # rearranges keys
# For a frontend's own containers: the children of one and how to join them, or else None.
TakeApart = Callable[[Any], tuple[list[Any], Callable[[list[Any]], Any]] | None]


@dataclass(frozen=True)
class TreeSpec:
    kind: str  # "leaf", "tuple", "list", "dict" or "namedtuple"
    keys: tuple[Any, ...] = ()
    children: tuple[TreeSpec, ...] = ()
    name: str = ""  # of a named tuple's class
    make: Callable[[list[Any]], Any] = field(default=tuple, compare=False)
    is_mapping: bool = field(default=False, compare=False)  # a dataclass is of kind "dict" too

    def paths(self, prefix: Path = ()) -> Iterator[Path]:
        if self.kind == "leaf":
            yield prefix
        for key, child in zip(self.keys, self.children, strict=True):
            yield from child.paths((*prefix, key))

    def most_keys(self) -> int:
        """Of any mapping in the tree."""
        own = len(self.keys) if self.is_mapping else 0
        return max([own, *(child.most_keys() for child in self.children)])

    def rebuild(self, leaves: Iterator[Any], order: Order | None = None) -> Any:
        if self.kind == "leaf":
            return next(leaves)
        value = self.make([child.rebuild(leaves, order) for child in self.children])
        # The fields of a `ModelOutput` are in the order of its class.
        if order and self.is_mapping and not dataclasses.is_dataclass(value):
            for key in order(list(self.keys)):
                value[key] = value.pop(key)
        return value

    def to_tree(self, leaves: Iterator[signature.Tree], ordered: bool = False) -> signature.Tree:
        """As a method's signature holds it."""
        if self.kind == "leaf":
            return next(leaves)
        children = tuple(child.to_tree(leaves, ordered) for child in self.children)
        keys = () if self.kind in ("tuple", "list") else self.keys
        keys = tuple(key if isinstance(key, str | int) else str(key) for key in keys)
        return signature.Nested(self.kind, children, keys, self.name, ordered and self.is_mapping)


LEAF = TreeSpec("leaf")


def leaf_name(root: str, path: Path) -> str:
    """A leaf's name, as in `batch.ids` or `features[0]`."""
    return root + "".join(f".{key}" if isinstance(key, str) else f"[{key}]" for key in path)


def flatten(value: Any, leaves: list[Any], take_apart: TakeApart, depth: int = 0) -> TreeSpec:
    """Appends the leaves of `value` to `leaves`."""

    def node(
        kind: str, items: Mapping[Any, Any], make: Callable[[list[Any]], Any], name: str = ""
    ) -> TreeSpec:
        if depth == MAX_NESTING:
            raise CompileError(
                f"An argument or a result is nested more than {MAX_NESTING} levels deep, or holds "
                "itself. Wrap the model in a module that takes and returns flatter values."
            )
        children = tuple(flatten(item, leaves, take_apart, depth + 1) for item in items.values())
        return TreeSpec(kind, tuple(items), children, name, make)

    if isinstance(value, tuple) and (names := field_names(type(value))):
        named = dict(zip(names, value, strict=True))
        return node("namedtuple", named, getattr(value, "_make", type(value)), type(value).__name__)
    if isinstance(value, tuple):
        return node("tuple", dict(enumerate(value)), tuple)
    if isinstance(value, list):
        return node("list", dict(enumerate(value)), list)
    if isinstance(value, Mapping):
        items = dict(value)
        tree = node("dict", items, lambda new: _replaced(value, items, new))
        return dataclasses.replace(tree, is_mapping=True)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        items = {entry.name: getattr(value, entry.name) for entry in dataclasses.fields(value)}
        return node("dict", items, lambda new: _replaced(value, items, new))
    if (parts := take_apart(value)) is not None:
        return node("tuple", dict(enumerate(parts[0])), parts[1])
    leaves.append(value)
    return LEAF


def field_names(kind: type) -> Sequence[str]:
    """Of a named tuple, or of what `torch.max` and its like return."""
    return getattr(kind, "_fields", None) or getattr(kind, "__match_args__", ())


def _replaced(original: Any, items: Mapping[Any, Any], values: list[Any]) -> Any:
    pairs = dict(zip(items, values, strict=True))
    if isinstance(original, Mapping) and not hasattr(original, "__setitem__"):
        return pairs
    result = copy.copy(original)
    for key, value in pairs.items():
        if isinstance(original, Mapping):
            result[key] = value
        else:
            object.__setattr__(result, key, value)  # the dataclass may be frozen
    return result
