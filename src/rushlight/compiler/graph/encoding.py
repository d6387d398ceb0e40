"""Operators, types and sizes as JSON values, for the weight recipe, the cache and the workers."""

import math
from collections.abc import Sequence
from typing import Any

from rushlight.compiler.graph import ops
from rushlight.compiler.graph.operator import Operator
from rushlight.compiler.graph.types import DType, TensorType
from rushlight.compiler.symbolic import Expr, Interval, Kind, Op, expr, walk


class Encoder:
    """Symbolic values go into the table `sizes`, each part once, and are named by position."""

    def __init__(self) -> None:
        self.sizes: list[Any] = []
        self._positions: dict[Expr, int] = {}

    def operator(self, op: Operator) -> tuple[str, Any]:
        return type(op).__name__, self(tuple(op.attributes.values()))

    def __call__(self, value: Any) -> Any:
        """Raises TypeError for a value that would not come back as it is."""
        if isinstance(value, Expr):
            for node in walk(value, self._positions):
                parts = (node.kind.value, *node.bounds) if node.op is Op.SYMBOL else node.args
                self.sizes.append([node.op.value, node.name, self(parts)])
                self._positions[node] = len(self._positions)
            return {"size": self._positions[value]}
        if isinstance(value, TensorType):
            return {"dtype": value.dtype.value, "shape": self(value.shape)}
        if isinstance(value, DType):
            return {"dtype": value.value}
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": repr(float(value))}
        if type(value) is tuple:
            return [self(item) for item in value]
        if value is None or isinstance(value, int | float | str):
            return value
        raise TypeError(f"a {type(value).__name__} has no encoding")


class Decoder:
    def __init__(self, sizes: Sequence[Any] = ()) -> None:
        self._sizes: list[Any] = []
        for spelling, name, encoded in sizes:
            op, parts = Op(spelling), self(encoded)
            if op is Op.SYMBOL:
                self._sizes.append(expr.symbol(name, Interval(*parts[1:]), Kind(parts[0])))
            elif op is Op.CALL:
                self._sizes.append(expr.call(name, *parts))
            else:
                self._sizes.append(expr.CONSTRUCTORS[op](*parts))

    def operator(self, name: str, attributes: Any) -> Operator:
        """Raises KeyError for a name that is not an operator's."""
        kind = vars(ops)[name]
        if not (isinstance(kind, type) and issubclass(kind, Operator)):
            raise KeyError(name)
        return kind(*self(attributes))

    def __call__(self, value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(self, value))
        if not isinstance(value, dict):
            return value
        if "size" in value:
            return self._sizes[value["size"]]
        if "float" in value:
            return float(value["float"])
        dtype = DType(value["dtype"])
        return TensorType(dtype, self(value["shape"])) if "shape" in value else dtype
