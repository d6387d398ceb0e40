"""Finds the shapes of an operator's results in a trace, by running our rule for it on the side."""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch

from rushlight.compiler.frontends.torch import internals, schemas
from rushlight.compiler.frontends.torch.tensors import TORCH_DTYPES, dtype_of
from rushlight.compiler.graph import Graph, Node, TensorType
from rushlight.compiler.lowering import rules  # noqa: F401 (it fills RULES)
from rushlight.compiler.lowering.registry import RULES
from rushlight.compiler.symbolic import Expr, Interval, Kind, Op, expr, is_fresh, walk

_ite: Any = torch.sym_ite
_OPERATIONS: dict[Op, Callable[..., Any]] = {
    Op.ADD: operator.add,
    Op.MULTIPLY: operator.mul,
    Op.FLOOR_DIVIDE: operator.floordiv,
    Op.MODULO: operator.mod,
    Op.MINIMUM: torch.sym_min,
    Op.MAXIMUM: torch.sym_max,
    Op.EQUAL: operator.eq,
    Op.AT_MOST: operator.le,
    Op.NOT: torch.sym_not,
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.SELECT: lambda condition, a, b: b + (a - b) * _ite(condition, 1, 0),
    Op.TO_FLOAT: torch.sym_float,
    Op.TO_INTEGER: torch.sym_int,
    Op.DIVIDE: operator.truediv,
}
_CALLS: dict[str, Callable[..., Any]] = {"floor": math.floor, "ceil": math.ceil}


class Sketch:
    """One call, lowered into a graph of its own. Each of PyTorch's dynamic numbers is a symbol."""

    def __init__(self, target: Any, arguments: Mapping[str, Any]) -> None:
        self._graph = Graph()
        self._symbols: dict[Any, Expr] = {}  # by PyTorch's formula
        self._values: dict[Expr, Any] = {}
        rule = RULES[target.name()]
        given = [self._ours(x) for n, x in arguments.items() if n not in schemas.STORAGE_ARGUMENTS]
        self.result = rule.function(*([self._graph] if rule.takes_graph else []), *given)
        if self.result is NotImplemented:
            raise NotImplementedError

    def _ours(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._ours(item) for item in value]
        if isinstance(value, torch.Tensor):
            shape = tuple(self._ours(value.shape))
            return self._graph.add_input(TensorType(dtype_of(value.dtype), shape))
        if type(value) in (torch.SymInt, torch.SymFloat):
            return self._number(value)
        return dtype_of(value) if isinstance(value, torch.dtype) else value

    def _number(self, value: Any) -> Any:
        formula, is_whole = internals.settled_formula(value), type(value) is torch.SymInt
        if formula.is_number:
            return int(formula) if is_whole else float(formula)
        if formula not in self._symbols:
            least = internals.finite(value.node.shape_env.bound_sympy(formula).lower)
            bounds = Interval(least if is_whole and least is not None else -math.inf, math.inf)
            kind = Kind.INTEGER if is_whole else Kind.FLOAT
            symbol = expr.symbol(f"given{len(self._symbols)}", bounds, kind)
            self._symbols[formula] = self._graph.facts.declare(symbol, value.node.hint)
            self._values[symbol] = value
        return self._symbols[formula]

    def _theirs(self, size: Any) -> Any:
        size, values = self._graph.facts.simplify(size), self._values
        if not isinstance(size, Expr):
            return size
        for node in walk(size, values):
            if node.op is Op.SYMBOL and is_fresh(node):
                values[node] = torch.library.get_ctx().new_dynamic_size()
            else:
                function = _CALLS[node.name] if node.op is Op.CALL else _OPERATIONS[node.op]
                values[node] = function(
                    *(values[x] if isinstance(x, Expr) else x for x in node.args)
                )
        return values[size]

    def fake_results(self, device: Any) -> Any:
        def fake(node: Node) -> torch.Tensor:
            shape = [*map(self._theirs, node.shape)]
            return torch.empty(shape, dtype=TORCH_DTYPES[node.dtype], device=device)

        return fake(self.result) if isinstance(self.result, Node) else (*map(fake, self.result),)
