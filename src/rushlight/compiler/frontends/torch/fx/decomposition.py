"""Runs one of PyTorch's decompositions on tensors with no data, and lowers each operator it calls.

The tensors take their shapes from our rules and are all contiguous. So the only conditions that
arise are those that the decomposition itself asks about, and each becomes a constraint.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch

from rushlight.compiler.frontends.torch import internals, schemas
from rushlight.compiler.frontends.torch.fx import meta_tensors, mutation
from rushlight.compiler.frontends.torch.fx.meta_tensors import MetaTensor
from rushlight.compiler.frontends.torch.patches.table import quiet
from rushlight.compiler.frontends.torch.sympy_translation import Translator
from rushlight.compiler.frontends.torch.tensors import TORCH_DTYPES, dtype_of
from rushlight.compiler.graph import Graph, Node, TensorType, build, ops
from rushlight.compiler.lowering.references import Reference, read
from rushlight.compiler.lowering.registry import UnsupportedError
from rushlight.compiler.symbolic import Expr, Kind, expr


class Decomposition:
    def __init__(self, graph: Graph, lower: mutation.Lower) -> None:
        self._graph, self._lower = graph, lower
        self._numbers: dict[Expr, Any] = {}
        self._translate = Translator()

    def run(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        with quiet(), meta_tensors.intercepted(self._call):
            named = {name: self._theirs(value) for name, value in kwargs.items()}
            result = function(*map(self._theirs, args), **named)
        if result is NotImplemented:
            raise UnsupportedError("PyTorch's decomposition declines these arguments")
        self._require_conditions()
        return self._ours(result)

    @cached_property
    def _symbols(self) -> meta_tensors.Symbols:
        return meta_tensors.Symbols()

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
            return self._tensor(Reference(value, base))
        return self._number(value) if isinstance(value, Expr) else value

    def _tensor(self, reference: Reference) -> MetaTensor:
        node = reference.read()
        return MetaTensor.of(self._theirs(node.shape), TORCH_DTYPES[node.dtype], reference)

    def _ours(self, value: Any) -> Any:
        return read(self._references(value))

    def _references(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._references(item) for item in value]
        if isinstance(value, MetaTensor):
            return value.reference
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
        if schemas.returns_alias(target) and isinstance(args[0], MetaTensor):
            copies = isinstance(result, Node) and schema.name in _CONVERSIONS
            if not copies or (result is self._ours(args[0]) and not _asks_for_copy(args, kwargs)):
                base = args[0].reference
        theirs = self._theirs(result, base)
        return tuple(theirs) if len(schema.returns) > 1 else theirs

    def _mutate(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments = schemas.named_arguments(target, args, kwargs)
        written = [arguments[name] for name in schemas.written_arguments(target)]
        if target is torch.ops.aten.resize_.default:  # a model may not, but a decomposition does
            resized = self._lower(torch.ops.aten.resize.default, self._ours(args), kwargs)
            references = [Reference(resized)]
        else:
            given = {name: self._references(x) for name, x in arguments.items()}
            _, references = mutation.mutate(target, given, self._lower)
        for tensor, reference in zip(written, references, strict=True):
            tensor.become(self._tensor(reference))
        return written[0] if len(written) == 1 else tuple(written)


# They return their operand only if there is nothing to convert.
_CONVERSIONS = ("aten::to", "prims::convert_element_type")


def _asks_for_copy(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    return any(value is True for value in (*args, *kwargs.values()))
