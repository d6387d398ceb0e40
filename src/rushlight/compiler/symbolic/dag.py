"""What an expression is made of, for code that only reads one."""

from collections.abc import Container, Iterator
from enum import Enum
from typing import Any, TypeVar


class Op(Enum):
    SYMBOL = "symbol"
    ADD = "+"
    MULTIPLY = "*"
    FLOOR_DIVIDE = "//"
    MODULO = "%"
    MINIMUM = "min"
    MAXIMUM = "max"
    EQUAL = "=="
    AT_MOST = "<="
    NOT = "not"
    AND = "and"
    OR = "or"
    SELECT = "select"
    TO_FLOAT = "float"
    TO_INTEGER = "int"
    DIVIDE = "/"
    CALL = "call"  # the float function of libm that `name` names


class Term:
    __slots__ = ("__weakref__", "args", "name", "op")

    op: Op
    args: tuple[Any, ...]
    name: str


AnyTerm = TypeVar("AnyTerm", bound=Term)


def walk(root: AnyTerm | float, done: Container[Any] = ()) -> Iterator[AnyTerm]:
    """Each node under `root` once, arguments first, without entering those that are `done`."""
    seen: set[Term] = set()
    stack: list[tuple[Any, bool]] = [(root, False)]
    while stack:
        node, expanded = stack.pop()
        if isinstance(node, int | float) or node in done:
            continue
        if expanded:
            yield node
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack.extend((arg, False) for arg in reversed(node.args))
