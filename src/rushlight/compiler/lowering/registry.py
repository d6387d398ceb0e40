"""The table from ATen's operators to the rules that build our nodes."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from rushlight.errors import CompileError

RuleFunction = TypeVar("RuleFunction", bound=Callable[..., Any])


class UnsupportedError(Exception):
    """An operator, or one use of it, that Rushlight refuses to compile."""


class RuleError(CompileError):
    """One of our rules raised an error that it was not meant to."""


class Rule(NamedTuple):
    function: Callable[..., Any]
    takes_graph: bool
    needs_contiguous: bool


RULES: dict[str, Rule] = {}


def rule(
    names: str, *, takes_graph: bool = False, needs_contiguous: bool = False
) -> Callable[[RuleFunction], RuleFunction]:
    """Registers a function for overloads such as "add.Tensor relu prims::where".

    It gets every argument of the schema by position, defaults included, except those that say where
    and how a tensor is stored. It may return `NotImplemented` to leave a case to a decomposition.
    """

    def register(function: RuleFunction) -> RuleFunction:
        for name in names.split():
            qualified = name if "::" in name else f"aten::{name}"
            assert qualified not in RULES, qualified
            RULES[qualified] = Rule(function, takes_graph, needs_contiguous)
        return function

    return register
