"""Takes a model's state apart into its tensors and all the rest, and puts it together again."""

import copy
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, count
from typing import Any, NamedTuple, TypeAlias

import torch

from rushlight.compiler.frontends.torch import internals
from rushlight.compiler.frontends.torch.capture.python_state import Snapshot
from rushlight.compiler.frontends.torch.state.slots import (
    CONTAINERS,
    Attribute,
    Slot,
    is_helper,
    items_of,
    part_name,
)

_VALUES = (type(None), bool, int, float, str, bytes, torch.dtype, torch.device)


class Leaf(NamedTuple):
    """A tensor of the state."""

    name: str
    dtype: torch.dtype
    rank: int  # as it is stored, where complex numbers are pairs of reals


@dataclass(frozen=True)
class _Constant:
    key: Hashable
    value: Any = field(compare=False)


@dataclass(frozen=True)
class _Whole:
    """A tuple, a container or a helper object, which is made anew for each call."""

    name: str
    kind: type
    parts: tuple[tuple[Hashable, "_Tree"], ...]
    empty: Any = field(compare=False)  # a container to copy, which may have a `maxlen`


@dataclass(frozen=True)
class _Again:
    """The container or helper object that was first met under this name."""

    name: str


class Length(NamedTuple):
    """An integer that is a size of one of the state's tensors, as a count of cached tokens is."""

    tensor: str
    axis: int


_Tree: TypeAlias = Leaf | Length | _Constant | _Whole | _Again


@dataclass(frozen=True)
class Layout:
    """All of the state but its tensors' sizes and values: what is None, and how the rest nests."""

    trees: tuple[_Tree, ...]  # one for each slot
    leaves: tuple[Leaf, ...]

    @property
    def ranks(self) -> frozenset[tuple[str, int]]:
        """All that a compiled model knows of its layout."""
        return frozenset((leaf.name, leaf.rank) for leaf in self.leaves)


class Held(NamedTuple):
    layout: Layout
    tensors: tuple[torch.Tensor, ...]

    def by_name(self) -> dict[str, torch.Tensor]:
        return {leaf.name: x for leaf, x in zip(self.layout.leaves, self.tensors, strict=True)}

    def copy(self) -> "Held":
        return Held(self.layout, tuple(x.detach().clone() for x in self.tensors))


class Store:
    """The slots that hold a model's state."""

    def __init__(
        self,
        slots: Sequence[Slot],
        is_permanent: Callable[[object], bool],
        lengths: Mapping[str, Length],
    ) -> None:
        """A permanent object is one that the model holds elsewhere too, so it is never rebuilt.

        `lengths` are guesses, by the integer's name. One that is wrong gives another layout.
        """
        self.slots, self.is_permanent, self._lengths = slots, is_permanent, lengths
        self.initial = self.read()

    def is_within(self, snapshot: Snapshot) -> bool:
        return any(snapshot.reaches(slot.owner) for slot in self.slots)

    def read(self) -> Held:
        held = self._read({})
        return self._read(held.by_name()) if self._lengths else held

    def _read(self, known: Mapping[str, torch.Tensor]) -> Held:
        tensors: dict[Leaf, torch.Tensor] = {}
        names: dict[int, str] = {}
        taken: set[str] = set()

        def tree(name: str, value: Any) -> _Tree:
            is_mutable = isinstance(value, CONTAINERS) or is_helper(value)
            if is_mutable and id(value) in names:
                return _Again(names[id(value)])
            if isinstance(value, torch.Tensor):
                leaf = Leaf(unique(name), value.dtype, value.dim() + value.is_complex())
                tensors[leaf] = value
                return leaf
            if (length := self._lengths.get(name)) and _is_length(value, length, known):
                return length
            if not isinstance(value, tuple) and (not is_mutable or self.is_permanent(value)):
                return _constant(value)
            name = names[id(value)] = unique(name, ":")
            parts = tuple((k, tree(part_name(name, k), x)) for k, x in items_of(value).items())
            empty = copy.copy(value) if isinstance(value, CONTAINERS) else None
            if empty is not None:
                empty.clear()
            return _Whole(name, type(value), parts, empty)

        def unique(name: str, kind: str = "") -> str:
            """Two keys of a dict may have one name, and so may attributes of two modules."""
            names = chain([name], (f"{name}_{number}" for number in count(2)))
            name = next(x for x in names if kind + x not in taken)
            taken.add(kind + name)
            return name

        values = [slot.read() for slot in self.slots]
        trees = tuple(tree(slot.name, x) for slot, x in zip(self.slots, values, strict=True))
        return Held(Layout(trees, tuple(tensors)), tuple(tensors.values()))

    @contextmanager
    def holding(self, held: Held) -> Iterator[None]:
        """Within, the model has this state."""
        tensors = held.by_name()
        made: dict[str, Any] = {}

        def build(tree: _Tree) -> Any:
            match tree:
                case Leaf():
                    return tensors[tree.name]
                case Length(name, axis):
                    return tensors[name].shape[axis]
                case _Constant(value=value):
                    return value
                case _Again(name):
                    return made[name]
            if issubclass(tree.kind, tuple):
                return getattr(tree.kind, "_make", tree.kind)([build(x) for _, x in tree.parts])
            kind: Any = tree.kind
            whole = kind.__new__(kind) if tree.empty is None else copy.copy(tree.empty)
            made[tree.name] = whole
            for key, part in tree.parts:
                if tree.empty is None:
                    Attribute(tree.name, whole, str(key)).write(build(part))
                elif isinstance(whole, dict):
                    whole[key] = build(part)
                else:
                    whole.append(build(part))
            return whole

        before = [slot.read() for slot in self.slots]
        try:
            for slot, tree in zip(self.slots, held.layout.trees, strict=True):
                slot.write(build(tree))
            yield
        finally:
            for slot, value in zip(self.slots, before, strict=True):
                slot.write(value)

    def differing(self, first: Layout, second: Layout) -> str:
        """The name of the first thing that tells two layouts apart."""

        def within(name: str, a: _Tree, b: _Tree) -> str:
            if isinstance(a, _Whole) and isinstance(b, _Whole):
                ours, theirs = dict(a.parts), dict(b.parts)
                for key in ours if ours.keys() == theirs.keys() else ():
                    if ours[key] != theirs[key]:
                        return within(part_name(name, key), ours[key], theirs[key])
            return name

        trees = zip(self.slots, first.trees, second.trees, strict=True)
        return next(within(slot.name, a, b) for slot, a, b in trees if a != b)


def _is_length(value: Any, length: Length, tensors: Mapping[str, torch.Tensor]) -> bool:
    """In a trace, whether it is so at every size."""
    shape = tensors[length.tensor].shape if length.tensor in tensors else ()
    if type(value) not in (int, torch.SymInt) or length.axis >= len(shape):
        return False
    return bool(internals.settled_formula(value) == internals.settled_formula(shape[length.axis]))


def _constant(value: Any) -> _Constant:
    if isinstance(value, internals.SYMBOLIC_NUMBERS):
        return _Constant(object(), None)  # it stands for no one value, so it equals no other
    return _Constant(repr(value) if type(value) in _VALUES else id(value), value)
