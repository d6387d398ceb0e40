"""Runs a trace that has branches and loops on real tensors, which PyTorch itself cannot."""

from collections import ChainMap, deque
from collections.abc import Sequence
from contextlib import nullcontext
from functools import reduce
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch

from rushlight.compiler.frontends.torch import events, internals
from rushlight.compiler.frontends.torch.capture.source import Export
from rushlight.compiler.frontends.torch.events import Branch, Check, Entry, Loop
from rushlight.compiler.frontends.torch.fidelity.endless import MOST_ITERATIONS
from rushlight.compiler.frontends.torch.sympy_translation import Translator
from rushlight.compiler.frontends.torch.trace_function import tracing_with
from rushlight.compiler.signature.declaration import Sizes
from rushlight.compiler.symbolic import Expr, expr

Values = ChainMap[Any, Any]  # of nodes, and of PyTorch's symbols


class Playback:
    def __init__(self, export: Export, sizes: Sizes) -> None:
        self._export, self._sizes = export, expr.Substitution(sizes)
        self._module = export.program.graph_module
        self._blocks = events.blocks_of(self._module.graph)

    def __call__(self, *inputs: Any) -> Any:
        graph, symbols = self._module.graph, self._export.symbols
        values: Values = ChainMap({theirs: self._sizes(ours) for theirs, ours in symbols.items()})
        values.update(zip(graph.find_nodes(op="placeholder"), inputs, strict=True))
        with tracing_with(None):  # its loops have their own limit
            return self._run(events.METHOD, values, graph.output_node().args[0])

    def _value(self, operand: Any, values: Values) -> Any:
        def of_node(node: torch.fx.Node) -> Any:
            if node not in values and node.op == "get_attr":
                values[node] = reduce(getattr, str(node.target).split("."), self._module)
            elif node not in values and internals.is_operator(node.target):  # it asks for a size
                values[node] = self._value(internals.formula(node.meta["val"]), values)
            elif node not in values:
                values[node] = self._call(node, values)
            return values[node]

        if isinstance(operand, sympy.Basic):
            return Translator({x: values[x] for x in operand.free_symbols})(operand)
        return (
            self._sizes(operand)
            if isinstance(operand, Expr)
            else torch.fx.map_arg(operand, of_node)
        )

    def _call(self, node: torch.fx.Node, values: Values) -> Any:
        args, kwargs = self._value((node.args, node.kwargs), values)
        dtype = node.meta.get(events.AUTOCAST)
        with torch.autocast("cpu", dtype) if dtype else nullcontext():
            return node.target(*args, **kwargs)  # type: ignore[operator]

    def _run(self, block: int, outer: Values, results: Sequence[Any], entry: Any = ()) -> list[Any]:
        values, pending = outer.new_child(), deque(self._blocks[block])
        while pending:
            node = pending.popleft()
            if node.target is not events.EVENT:
                values[node] = self._call(node, values)
                _bind(node.meta.get("val"), values[node], values)
                continue
            event = (self._export.events or ())[node.args[0]]  # type: ignore[index]
            first, *rest = events.operands_of(node, event) or [None]
            match event:
                case Entry():
                    values[node] = entry
                case Check() if event.texts:
                    if bool(self._value(first, values)) is not event.expected:
                        raise RuntimeError(event.texts[0])
                    pending.extendleft(reversed(self._blocks[event.passing]))
                case Branch():
                    side, count = int(not self._value(first, values)), len(rest) // 2
                    given = rest[side * count :][:count]
                    values[node] = self._run(event.sides[side], values, given)
                case Loop():
                    values[node] = self._loop(event, self._value(first, values), rest, values)
        return [self._value(result, values) for result in results]

    def _loop(self, loop: Loop, size: int | None, operands: list[Any], values: Values) -> list[Any]:
        again, *rest = operands
        carried = [self._value(x, values) for x in rest[: len(rest) // 2]]
        for counter in range(MOST_ITERATIONS if size is None else size):
            given = [again, *rest[len(carried) :]]
            goes_on, *carried = self._run(loop.body, values, given, [counter, *carried])
            if not goes_on:
                return carried
        if size is None:
            raise TimeoutError
        return carried


def _bind(fake: Any, real: Any, values: Values) -> None:
    pairs = zip(fake.shape, real.shape, strict=True) if torch.is_tensor(fake) else [(fake, real)]
    for theirs, number in pairs:
        if isinstance(symbol := internals.formula(theirs), sympy.Symbol):
            values[symbol] = int(number) if isinstance(number, bool) else number
