"""Takes nested arguments and results apart into leaves, and says how they were nested."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rushlight.compiler.frontend import internals
from rushlight.errors import CompileError

# Well within Python's recursion limit, for every reader of a signature.
MAX_NESTING = 100

Path = tuple[Any, ...]  # the keys and positions that lead to a leaf
Order = Callable[[list[Any]], list[Any]]  # rearranges keys


@dataclass(frozen=True)
class Tree:
    kind: str  # "leaf", "tuple", "list", "dict" or "namedtuple"
    keys: tuple[Any, ...] = ()
    children: tuple[Tree, ...] = ()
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

    def to_json(self, leaves: Iterator[dict[str, Any]], ordered: bool = False) -> dict[str, Any]:
        """As the signature of a program spells it."""
        if self.kind == "leaf":
            return next(leaves)
        children = [child.to_json(leaves, ordered) for child in self.children]
        if self.kind in ("tuple", "list"):
            return {self.kind: children}
        pairs = [
            [key if isinstance(key, str | int) else str(key), child]
            for key, child in zip(self.keys, children, strict=True)
        ]
        marks = {"name": self.name, "ordered": ordered and self.is_mapping}
        return {self.kind: pairs} | {key: mark for key, mark in marks.items() if mark}


LEAF = Tree("leaf")


def spell(root: str, path: Path) -> str:
    """A leaf's name, as in `batch.ids` or `features[0]`."""
    return root + "".join(f".{key}" if isinstance(key, str) else f"[{key}]" for key in path)


def flatten(value: Any, leaves: list[Any], depth: int = 0) -> Tree:
    """Appends the leaves of `value` to `leaves`."""

    def node(
        kind: str, items: Mapping[Any, Any], make: Callable[[list[Any]], Any], name: str = ""
    ) -> Tree:
        if depth == MAX_NESTING:
            raise CompileError(
                f"An argument or a result is nested more than {MAX_NESTING} levels deep, or holds "
                "itself. Wrap the model in a module that takes and returns flatter values."
            )
        children = tuple(flatten(item, leaves, depth + 1) for item in items.values())
        return Tree(kind, tuple(items), children, name, make)

    if isinstance(value, tuple) and (names := _field_names(type(value))):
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
    if (parts := internals.registered_parts(value)) is not None:
        return node("tuple", dict(enumerate(parts[0])), parts[1])
    leaves.append(value)
    return LEAF


def _field_names(kind: type) -> Sequence[str]:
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


def from_spec(spec: Any) -> Tree:
    """The tree that one of PyTorch's `TreeSpec`s describes."""
    if spec.is_leaf():
        return LEAF
    children = tuple(map(from_spec, spec.children()))
    context = spec.context
    if isinstance(context, type) and (names := _field_names(context)):
        return Tree("namedtuple", tuple(names), children, context.__name__)
    if tuple in getattr(spec.type, "__bases__", ()) and (names := _field_names(spec.type)):
        return Tree("namedtuple", tuple(names), children, spec.type.__name__)
    # A mapping's context is its keys. Those of a dataclass or a defaultdict are one item of it.
    for keys in (*context, context) if isinstance(context, list) else ():
        if isinstance(keys, list) and len(keys) == len(children):
            return Tree("dict", tuple(keys), children)
    return Tree("list" if spec.type is list else "tuple", tuple(range(len(children))), children)
