"""The places in a model where a call can leave something for the next one."""

import enum
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

import torch

from rushlight.compiler.frontends.torch import sites

ABSENT: Any = object()  # the value of an attribute that does not exist
CONTAINERS = (list, dict, deque)
_BOOKKEEPING = frozenset(vars(torch.nn.Module()))


@dataclass(frozen=True, eq=False)
class Slot(ABC):
    name: str
    owner: Any

    @property
    @abstractmethod
    def identity(self) -> Hashable: ...

    @abstractmethod
    def read(self) -> Any: ...

    @abstractmethod
    def write(self, value: Any) -> None: ...

    @abstractmethod
    def clear(self) -> None: ...

    @abstractmethod
    def holds(self, value: Any) -> bool:
        """Whether it has not changed since `read` gave `value`."""


@dataclass(frozen=True, eq=False)
class Attribute(Slot):
    """Of a module or a helper object. It is read and written past any code of theirs."""

    key: str
    is_buffer: bool = False

    @property
    def identity(self) -> Hashable:
        return id(self.owner), self.key, self.is_buffer

    @property
    def is_saved(self) -> bool:
        """Whether a checkpoint has it."""
        return self.is_buffer and self.key not in self.owner._non_persistent_buffers_set

    def read(self) -> Any:
        held = self.owner._buffers if self.is_buffer else attributes_of(self.owner)
        return held.get(self.key, ABSENT)

    def write(self, value: Any) -> None:
        if isinstance(member := _members(self.owner).get(self.key), MemberDescriptorType):
            member.__set__(self.owner, value)
            if value is ABSENT:
                member.__delete__(self.owner)
            return
        held = self.owner._buffers if self.is_buffer else vars(self.owner)
        held[self.key] = value
        if value is ABSENT:
            del held[self.key]

    def clear(self) -> None:
        self.write(None)

    def holds(self, value: Any) -> bool:
        return self.read() is value


@dataclass(frozen=True, eq=False)
class Contents(Slot):
    """All the items of a list, a dict or a deque that the model changes in place."""

    @property
    def identity(self) -> Hashable:
        return id(self.owner)

    def read(self) -> Any:
        return dict(self.owner) if isinstance(self.owner, dict) else list(self.owner)

    def write(self, value: Any) -> None:
        self.owner.clear()
        (self.owner.update if isinstance(self.owner, dict) else self.owner.extend)(value)

    def clear(self) -> None:
        self.owner.clear()

    def holds(self, value: Any) -> bool:
        now, before = items_of(self.owner), items_of(value)
        return now.keys() == before.keys() and all(now[key] is before[key] for key in now)


def is_helper(value: object) -> bool:
    """Whether it is an object that is no more than its attributes, as a cache class is."""
    if isinstance(value, (torch.nn.Module, torch.Tensor, type, enum.Enum, tuple, *CONTAINERS)):
        return False
    kind = type(value)
    return kind is SimpleNamespace or (
        kind.__new__ is object.__new__ and sites.is_users_class(kind)
    )


def _members(value: object) -> dict[str, Any]:
    """What `__slots__` declares."""
    return {
        name: member
        for kind in type(value).__mro__
        if "__slots__" in vars(kind)
        for name, member in vars(kind).items()
        if isinstance(member, MemberDescriptorType)
    }


def attributes_of(value: object) -> dict[str, Any]:
    declared = {name: getattr(value, name) for name in _members(value) if hasattr(value, name)}
    own: dict[str, Any] = getattr(value, "__dict__", {})
    return own | declared if declared else own


def items_of(value: object) -> dict[Any, Any]:
    """The parts of a container or a helper object, by key. Anything else has none."""
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    return attributes_of(value) if is_helper(value) else {}


def part_name(name: str, key: object) -> str:
    if isinstance(key, str):
        return f"{name}.{key}".lstrip(".")
    return f"{name}[{key if isinstance(key, int) else type(key).__name__}]"


def parts_of(name: str, value: object) -> Iterator[tuple[str, Any]]:
    """It and its parts at any depth, each with its name, but not those of a module."""
    seen, pending = set(), [(name, value)]
    while pending:
        name, value = pending.pop()
        yield name, value
        if id(value) not in seen:
            seen.add(id(value))
            pending += reversed([(part_name(name, key), x) for key, x in items_of(value).items()])


def tensors_in(value: object) -> list[torch.Tensor]:
    return [x for _, x in parts_of("", value) if isinstance(x, torch.Tensor)]


def slots_in(modules: Iterable[torch.nn.Module]) -> Iterator[Slot]:
    """Each under the shortest name that leads to it."""
    pending: deque[tuple[str, Any]] = deque(("", module) for module in modules)
    seen: set[int] = set()
    while pending:
        name, value = pending.popleft()
        if id(value) in seen:
            continue
        seen.add(id(value))
        parts = items_of(value)
        if isinstance(value, torch.nn.Module):
            parts = {key: x for key, x in vars(value).items() if key not in _BOOKKEEPING}
            yield from (Attribute(part_name(name, key), value, key) for key in parts)
            yield from (Attribute(part_name(name, key), value, key, True) for key in value._buffers)
            parts |= value._modules
        elif isinstance(value, CONTAINERS):
            yield Contents(name, value)
        elif is_helper(value):
            yield from (Attribute(part_name(name, key), value, key) for key in parts)
        pending += (
            (part_name(name, key), part)
            for key, part in parts.items()
            if not isinstance(part, int | float | str | None)
        )
