"""The control flow of a converted function. Each `int` here is the position of one of its thunks.

A thunk is a nested function that does one simple statement, or evaluates one expression.
"""

from dataclasses import dataclass
from enum import Enum
from typing import TypeAlias

Names: TypeAlias = frozenset[str]


class Exit(Enum):
    """How a path left the statements that it ran."""

    NONE = "it goes on"
    CONTINUE = "continue"
    BREAK = "break"
    FINISH = "the test of a `while` failed"
    RETURN = "return"
    RAISE = "raise"


@dataclass(frozen=True, eq=False)
class Statement:
    live: Names  # the variables that may still be read after it


Suite: TypeAlias = tuple[Statement, ...]


@dataclass(frozen=True, eq=False)
class Simple(Statement):
    """Also `with` and `try`, whose thunks hand their own suites back to the interpreter."""

    action: int


@dataclass(frozen=True, eq=False)
class Jump(Statement):
    exit: Exit
    value: int | None = None


@dataclass(frozen=True, eq=False)
class If(Statement):
    test: int
    body: Suite
    orelse: Suite


@dataclass(frozen=True, eq=False)
class Repeat(Statement):
    """A `for`, or a `while` if it has no `target`."""

    header: int  # gives the iterable, or the test
    target: int | None  # takes an item, and assigns it
    body: Suite
    orelse: Suite
    carried: Names  # the variables that a later iteration or statement may read
    resizes_items: bool = False  # whether the body adds to or takes from what the loop is over


@dataclass(frozen=True, eq=False)
class Body:
    suite: Suite
    inner: tuple[Suite, ...]  # those of `with` and `try` statements
    variables: Names  # the function's own
