"""Reads an operator's name and arguments from its schema."""

from collections.abc import Mapping, Sequence
from typing import Any

from rushlight.compiler.frontend import internals


def name_of(target: Any) -> str:
    """Without its namespace or overload. It is empty for what is not an operator."""
    return str(target.overloadpacket.__name__) if internals.is_operator(target) else ""


def returns_alias(target: Any) -> bool:
    return any(entry.alias_info for entry in internals.schema(target).returns)


def named_arguments(target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Every argument of an operator's schema, in order."""
    return {
        entry.name: args[at] if at < len(args) else kwargs.get(entry.name, entry.default_value)
        for at, entry in enumerate(internals.schema(target).arguments)
    }


def written_arguments(target: Any) -> list[str]:
    arguments = internals.schema(target).arguments
    return [entry.name for entry in arguments if entry.alias_info and entry.alias_info.is_write]
