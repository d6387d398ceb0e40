"""Reads an operator's name and arguments from its schema."""

from collections.abc import Mapping, Sequence
from typing import Any

from rushlight.compiler.frontends.torch import internals
from rushlight.compiler.lowering.registry import RULES

STORAGE_ARGUMENTS = frozenset(
    ("layout", "device", "pin_memory", "memory_format", "non_blocking", "requires_grad")
)
OWN_NAMESPACES = ("aten", "prims", "rushlight")
_OPAQUE_KERNELS = ("CPU", "CompositeExplicitAutograd", "Meta")


def is_custom(target: Any) -> bool:
    """Whether the host must supply it. A few of other libraries' operators have rules."""
    if not internals.is_operator(target) or target.namespace in OWN_NAMESPACES:
        return False
    return target.name() not in RULES


def is_only_composite(target: Any) -> bool:
    """Whether a custom operator is defined by other operators alone, and so can be compiled."""
    return (
        is_custom(target)
        and internals.has_kernel(target, "CompositeImplicitAutograd")
        and not any(internals.has_kernel(target, key) for key in _OPAQUE_KERNELS)
    )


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
