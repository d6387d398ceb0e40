"""What the bytecode does itself: reading data, branches, loops, checks, host calls and growth."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rushlight.compiler.graph.operator import Operator
from rushlight.compiler.graph.types import Array, DType, TensorType
from rushlight.compiler.symbolic import Condition, Expr, Facts, Kind
from rushlight.compiler.symbolic.facts import Message

if TYPE_CHECKING:
    from rushlight.compiler.graph.graph import Graph


@dataclass(frozen=True, eq=False)
class Result(Operator):
    """One of several results."""

    position: int

    def infer(self, facts: Facts, results: tuple[TensorType, ...]) -> TensorType:
        return results[self.position]

    def evaluate(self, result: TensorType, results: tuple[Array, ...]) -> Array:
        return results[self.position]


@dataclass(frozen=True, eq=False)
class Item(Operator):
    """Gives a symbol the value of an int64 or float64 tensor of rank 0."""

    has_effect = True
    binds: Expr

    @property
    def bound_symbols(self) -> tuple[Expr, ...]:
        return (self.binds,)

    def infer(self, facts: Facts, x: TensorType) -> tuple[()]:
        assert x == TensorType(DType.FLOAT64 if self.binds.kind is Kind.FLOAT else DType.INT64, ())
        return ()


class Binding(NamedTuple):
    """A symbol whose value is the size of one dimension of one result."""

    symbol: Expr
    result: int
    axis: int


@dataclass(frozen=True, eq=False)
class SizedByData(Operator):
    has_effect = True
    types: tuple[TensorType, ...]
    binds: tuple[Binding, ...]

    @property
    def bound_symbols(self) -> tuple[Expr, ...]:
        return tuple(binding.symbol for binding in self.binds)

    def infer(self, facts: Facts, *operands: TensorType) -> tuple[TensorType, ...]:
        return self.types


@dataclass(frozen=True, eq=False)
class Cond(SizedByData):
    """The outputs of one of two graphs. The operands are the first's inputs, then the second's."""

    condition: Condition
    then: Graph
    otherwise: Graph


@dataclass(frozen=True, eq=False)
class While(SizedByData):
    """Runs `body` until it says to stop, and gives the values that it carried.

    The operands are whether to start, the carried values, and what else the body reads. The body's
    inputs are all of those but the first. Its outputs are whether to go on, and the new carried
    values. The two flags are int64 tensors of rank 0.

    A carried value keeps its type, but for the dimensions in `binds`. For each of those, `varying`
    has the symbol that is its size at the start of an iteration.
    """

    varying: tuple[Expr, ...]
    body: Graph

    def infer(self, facts: Facts, *operands: TensorType) -> tuple[TensorType, ...]:
        assert operands[0] == self.body.outputs[0].type == TensorType(DType.INT64, ())
        return self.types


@dataclass(frozen=True, eq=False)
class Check(Operator):
    """Ends the call with the model's own message, unless the condition holds.

    It runs in its turn, where a constraint is checked as soon as its symbols are known.
    """

    has_effect = True
    condition: Condition
    message: Message

    def infer(self, facts: Facts) -> tuple[()]:
        return ()


class HostTensor(NamedTuple):
    """Stands for an operand among the arguments of a `HostCall`."""

    operand: int
    mutated: bool = False


@dataclass(frozen=True, eq=False)
class HostCall(SizedByData):
    """A custom operator, which the host supplies when it loads the program.

    An argument is None, a number, a symbolic value, a string, a `HostTensor`, or a plain tuple of
    those. `types` are those of its results. After them, the node's results go on with the new
    value of each mutated operand, in order.
    """

    operator: str
    arguments: tuple[Any, ...]

    @property
    def tensors(self) -> list[HostTensor]:
        flat = (item for a in self.arguments for item in (a if type(a) is tuple else (a,)))
        return [item for item in flat if isinstance(item, HostTensor)]

    def infer(self, facts: Facts, *operands: TensorType) -> tuple[TensorType, ...]:
        return (*self.types, *(operands[t.operand] for t in self.tensors if t.mutated))


@dataclass(frozen=True, eq=False)
class Append(Operator):
    """A state with more rows at the end of its first dimension, in the state's own memory.

    Its first operand is a `State`, and it is the graph's update of that state.
    """

    def infer(self, facts: Facts, state: TensorType, rows: TensorType) -> TensorType:
        assert state.dtype is rows.dtype
        for size, needed in zip(rows.shape[1:], state.shape[1:], strict=True):
            facts.unify(size, needed)
        return state.with_size(0, state.shape[0] + rows.shape[0])

    def evaluate(self, result: TensorType, state: Array, rows: Array) -> Array:
        return np.concatenate([state, rows])
