"""What every operator of the graph provides."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

from rushlight.compiler.graph.types import TensorType
from rushlight.compiler.symbolic.expr import Expr, digest_of
from rushlight.compiler.symbolic.facts import Facts


@dataclass(frozen=True, eq=False)
class Operator:
    """A subclass's fields are the operator's attributes, and any of them may hold symbolic sizes."""

    # Whether it must run even if nothing reads its result, and once for each time it is written.
    has_effect: ClassVar[bool] = False

    def infer(self, facts: Facts, /, *operands: Any) -> Any:
        """The type of the result from those of the operands. It may add constraints to `facts`."""
        raise NotImplementedError

    def evaluate(self, result: Any, /, *operands: Any) -> Any:
        """The result in NumPy, given its type. All sizes are numbers by then.

        Half-precision operands arrive as they are stored, and the caller casts what is returned.
        """
        raise NotImplementedError

    @property
    def name(self) -> str:
        return re.sub(r"(?<!^)(?=[A-Z])", "_", type(self).__name__).lower()

    @property
    def bound_symbols(self) -> tuple[Expr, ...]:
        """The symbols whose values are known once this has run."""
        return ()

    @property
    def attributes(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @cached_property
    def key(self) -> tuple[Any, ...]:
        """Equal for operators that do the same."""
        return (type(self).__name__, *map(structure, self.attributes.values()))

    def map_sizes(self, function: Callable[[Expr], Any]) -> Self:
        """This operator with `function` applied to each symbolic value that it reads."""
        changes = {}
        for name, old in self.attributes.items():
            if name != "binds" and (new := _map_sizes(old, function)) is not old:
                changes[name] = new
        return dataclasses.replace(self, **changes) if changes else self


def structure(value: Any) -> Any:
    """A key for an attribute that tells 0 from 0.0, -0.0 and False, and finds NaN equal to itself."""
    if isinstance(value, tuple):
        items = tuple(map(structure, value))
        return items if type(value) is tuple else (type(value).__name__, items)
    if isinstance(value, TensorType):
        return value.dtype, structure(value.shape)
    return digest_of(value) if isinstance(value, Expr | bool | float) else value


def _map_sizes(value: Any, function: Callable[[Expr], Any]) -> Any:
    if isinstance(value, Expr):
        return function(value)
    if isinstance(value, TensorType):
        shape = _map_sizes(value.shape, function)
        return value if shape is value.shape else value.with_shape(*shape)
    if isinstance(value, tuple):
        items = [_map_sizes(item, function) for item in value]
        if any(new is not old for new, old in zip(items, value, strict=True)):
            return value._make(items) if hasattr(value, "_make") else tuple(items)
    return value
