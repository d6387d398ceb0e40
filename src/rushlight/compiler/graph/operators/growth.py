"""State that grows from call to call."""

from dataclasses import dataclass

import numpy as np

from rushlight.compiler.graph.operator import Operator
from rushlight.compiler.graph.types import Array, TensorType
from rushlight.compiler.symbolic.facts import Facts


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
