"""What every operator of the graph provides."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, ClassVar, Self

import numpy as np

from rushlight.compiler.graph.types import Array, TensorType
from rushlight.compiler.symbolic import Expr, Facts
from rushlight.compiler.symbolic.expr import digest_of


@dataclass(frozen=True, eq=False)
class Operator:
    """A subclass's fields are the operator's attributes, any of which may hold symbolic sizes."""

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
        return _snake_case(type(self).__name__)

    @property
    def bound_symbols(self) -> tuple[Expr, ...]:
        """The symbols whose values are known once this has run."""
        return ()

    @property
    def attributes(self) -> dict[str, Any]:
        kind: type = type(self)
        return {name: getattr(self, name) for name in _field_names(kind)}

    @cached_property
    def sizes(self) -> tuple[Expr, ...]:
        """The symbolic values that it reads."""
        found: list[Expr] = []
        _collect_sizes((v for name, v in self.attributes.items() if name != "binds"), found)
        return tuple(found)

    @cached_property
    def key(self) -> tuple[Any, ...]:
        """Equal for operators that do the same."""
        return (type(self).__name__, *map(structure, self.attributes.values()))

    def map_sizes(self, function: Callable[[Expr], Any]) -> Self:
        """This operator with `function` applied to each symbolic value that it reads."""
        mapped = {size: function(size) for size in self.sizes}
        if all(new is old for old, new in mapped.items()):
            return self
        changes = {}
        for name, old in self.attributes.items():
            if name != "binds" and (new := _map_sizes(old, mapped.__getitem__)) is not old:
                changes[name] = new
        return dataclasses.replace(self, **changes)


@cache
def _snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


@cache
def _field_names(kind: Any) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind))


def _collect_sizes(values: Iterable[Any], found: list[Expr]) -> None:
    for value in values:
        if isinstance(value, Expr):
            found.append(value)
        elif isinstance(value, TensorType):
            _collect_sizes(value.shape, found)
        elif isinstance(value, tuple):
            _collect_sizes(value, found)


def structure(value: Any) -> Any:
    """An attribute's key, which tells 0 from 0.0, -0.0 and False, and finds NaN equal to NaN."""
    if type(value) is int:
        return value
    if isinstance(value, tuple):
        items = tuple(map(structure, value))
        return items if type(value) is tuple else (type(value).__name__, items)
    if isinstance(value, complex):
        return structure((value.real, value.imag))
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


def evaluate_operator(op: Operator, result: TensorType, operands: Sequence[Any]) -> Array:
    with np.errstate(all="ignore"):
        value = np.asarray(op.evaluate(result, *operands)).astype(result.dtype.numpy, copy=False)
    assert value.shape == result.shape, f"{op.name} gave {value.shape}, but its rule says {result}"
    return value
