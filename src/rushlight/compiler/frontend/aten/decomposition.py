"""Runs one of PyTorch's decompositions on tensors with no data, and lowers each operator it calls.

The tensors take their shapes from our rules and are all contiguous. So the only conditions that
arise are those that the decomposition itself asks about, and each becomes a constraint.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch

from rushlight.compiler.frontend import internals, schemas
from rushlight.compiler.frontend.aten.promotion import TORCH_DTYPES, dtype_of
from rushlight.compiler.frontend.aten.registry import UnsupportedError
from rushlight.compiler.frontend.internals import hollow
from rushlight.compiler.frontend.references import Reference
from rushlight.compiler.frontend.sizes import Translator
from rushlight.compiler.graph import build
from rushlight.compiler.graph import operators as ops
from rushlight.compiler.graph.graph import Graph, Node
from rushlight.compiler.graph.types import TensorType
from rushlight.compiler.symbolic import expr
from rushlight.compiler.symbolic.expr import Expr, Kind

Lower = Callable[[Any, Sequence[Any], Mapping[str, Any]], Any]


class Decomposition:
    def __init__(self, graph: Graph, lower: Lower) -> None:
        self._graph, self._lower = graph, lower
        self._numbers: dict[Expr, Any] = {}
        self._translate = Translator()

    def run(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        with internals.quiet(), hollow.intercepted(self._call):
            named = {name: self._theirs(value) for name, value in kwargs.items()}
            result = function(*map(self._theirs, args), **named)
        if result is NotImplemented:
            raise UnsupportedError("PyTorch's decomposition declines these arguments")
        self._require_conditions()
        return self._ours(result)

    @cached_property
    def _symbols(self) -> hollow.Symbols:
        return hollow.Symbols()

    def _require_conditions(self) -> None:
        for condition in self._symbols.new_conditions() if self._numbers else ():
            self._graph.facts.require(self._translate(condition))

    def _number(self, value: Expr) -> Any:
        facts = self._graph.facts
        value = facts.simplify(value)
        if not isinstance(value, Expr):
            return value
        if value.kind is Kind.BOOLEAN:
            return self._theirs(expr.to_integer(value)) != 0
        if value not in self._numbers:
            if value.kind is Kind.FLOAT:
                number = self._symbols.real()
            else:
                example = facts.examples(value)
                known = None if isinstance(example, Expr) else example
                number = self._symbols.integer(known, *facts.bounds(value))
            self._translate.learn(number, value)
            self._numbers[value] = number
        return self._numbers[value]

    def _theirs(self, value: Any, base: Reference | None = None) -> Any:
        if isinstance(value, list | tuple):
            return [self._theirs(item, base) for item in value]
        if isinstance(value, Node):
            shape = self._theirs(value.shape)
            return hollow.Hollow.of(shape, TORCH_DTYPES[value.dtype], Reference(value, base))
        return self._number(value) if isinstance(value, Expr) else value

    def _ours(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._ours(item) for item in value]
        if isinstance(value, hollow.Hollow):
            return value.payload.read()
        if isinstance(value, torch.Tensor):  # a constant in the decomposition's code
            kind = TensorType(dtype_of(value.dtype), tuple(value.shape))
            values = tuple(value.flatten().tolist())
            if len(values) == 1:
                return build.full(self._graph, kind.shape, values[0], kind.dtype)
            return self._graph.add(ops.Literal(kind, values))
        return self._translate(value) if isinstance(value, internals.SYMBOLIC_NUMBERS) else value

    def _call(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._require_conditions()
        schema = internals.schema(target)
        if schema.is_mutable:
            return self._mutate(target, args, kwargs)
        result = self._lower(
            target, self._ours(args), {k: self._ours(v) for k, v in kwargs.items()}
        )
        base = None
        if schemas.returns_alias(target) and isinstance(args[0], hollow.Hollow):
            copies = isinstance(result, Node) and schema.name in _CONVERSIONS
            if not copies or (result is self._ours(args[0]) and not _asks_for_copy(args, kwargs)):
                base = args[0].payload
        theirs = self._theirs(result, base)
        return tuple(theirs) if len(schema.returns) > 1 else theirs

    def _mutate(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        from rushlight.compiler.frontend import mutation  # it imports this package

        arguments = schemas.named_arguments(target, args, kwargs)
        written = [arguments[name] for name in schemas.written_arguments(target)]
        if resizes := target is torch.ops.aten.resize_.default:
            variant, given = torch.ops.aten.resize.default, arguments
        else:
            variant, given = mutation.functional_call(target, arguments)
        result = self._lower(variant, (), {name: self._ours(x) for name, x in given.items()})
        for tensor, value in zip(written, internals.leaves_of(result), strict=True):
            old: Reference = tensor.payload
            if mutation.changes_only_shape(target):
                tensor.become(self._theirs(value, None if resizes else old))
                continue
            value = build.cast(value, old.read().dtype)
            if old.read().type.elements == 0 and old.root is old:  # `out=` sizes an empty tensor
                tensor.become(self._theirs(value))
            else:
                old.write(build.reshape(value, old.read().shape))
        return written[0] if len(written) == 1 else tuple(written)


# They return their operand only if there is nothing to convert.
_CONVERSIONS = ("aten::to", "prims::convert_element_type")


def _asks_for_copy(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    return any(value is True for value in (*args, *kwargs.values()))
