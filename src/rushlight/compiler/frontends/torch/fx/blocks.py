"""Builds our graph from a trace that has branches and loops, which `events` describes."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch

from rushlight.compiler.frontends.torch import events, internals, sites
from rushlight.compiler.frontends.torch.events import Branch, Check, Entry, Event, Loop
from rushlight.compiler.frontends.torch.fx import aliasing
from rushlight.compiler.frontends.torch.fx.walker import Walk, Walker
from rushlight.compiler.frontends.torch.sympy_translation import Translator
from rushlight.compiler.graph import DType, Graph, Node, build, control_flow
from rushlight.compiler.graph.control_flow import Scope
from rushlight.compiler.lowering.references import Reference, as_references, as_tensor, read
from rushlight.compiler.lowering.registry import UnsupportedError
from rushlight.compiler.signature.declaration import Sizes
from rushlight.compiler.site import Site
from rushlight.compiler.symbolic import Condition, Scalar, expr, is_fresh
from rushlight.compiler.symbolic.parser import truth
from rushlight.errors import ShapeError
from rushlight.sizes.size_text import ParseError


class _ElsewhereError(UnsupportedError):
    def __init__(self) -> None:
        super().__init__(
            "it reads a value that another side of a branch or another iteration left in a "
            "library's cache or a hook. Compute that value before the branch or the loop"
        )


class _WritesMoreError(Exception):
    """A loop's body writes to tensors from outside that the loop does not carry yet."""


class _Values(dict[torch.fx.Node, Any]):
    def __init__(self, walker: BlockWalker) -> None:
        self._walker = walker

    def __missing__(self, node: torch.fx.Node) -> Any:
        self[node] = self._walker.find(node)
        return self[node]


class BlockWalker(Walker):
    """Walks the blocks of one of our graphs: the method's, a branch's or a loop body's."""

    def __init__(
        self,
        walk: Walk,
        graph: Graph,
        table: Sequence[Event],
        outer: tuple[BlockWalker, Scope] | None = None,
    ) -> None:
        super().__init__(walk, graph)
        self._events, self._outer, self._values = table, outer, _Values(self)
        self._blocks: dict[int, list[torch.fx.Node]] = outer[0]._blocks if outer else {}
        self._mirrors: dict[Reference, Reference] = {}  # for each tensor from outside, its stand-in
        self._entry: list[Any] = []

    def run(self, module: torch.fx.GraphModule, inputs: Sequence[Any]) -> Any:
        self.prepare(module)
        self._values.update(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        self._blocks = events.blocks_of(module.graph)
        self._run(events.METHOD)
        return self._resolved(module.graph.output_node().args[0])

    def find(self, node: torch.fx.Node) -> Any:
        """The value of a node that this walker has not come to."""
        if node.op == "get_attr":
            return self.attribute(node)
        if events.is_number(node):
            return self._number(node)
        if self._outer is None:
            raise _ElsewhereError
        return self._mirror(self._outer[0]._values[node])

    def _number(self, root: torch.fx.Node) -> Any:
        values, stack = self._values, [root]
        while stack:
            node = stack[-1]
            is_size = internals.is_operator(node.target)
            if is_size and (size := self.walk.translate.attempt(node.meta["val"])) is not None:
                values[stack.pop()] = size  # its tensor may be in any block
            elif missing := [
                x for x in node.all_input_nodes if events.is_number(x) and x not in values
            ]:
                stack += missing
            else:
                values[node] = self._evaluate(stack.pop(), values)
        return values[root]

    def _mirror(self, value: Any) -> Any:
        if isinstance(value, list):
            return [*map(self._mirror, value)]
        if isinstance(value, Reference) and value not in self._mirrors:
            assert self._outer is not None
            self._mirrors[value] = value.moved(self._mirror, self._outer[1].capture)
        return self._mirrors[value] if isinstance(value, Reference) else value

    def _written(self) -> list[Reference]:
        """The tensors from outside that this graph has written to."""
        return [x for x, mirror in self._mirrors.items() if x.root is x and mirror.writes]

    def _resolved(self, operands: Any) -> Any:
        if isinstance(operands, list | tuple):
            return [*map(self._resolved, operands)]
        if isinstance(operands, sympy.Basic):
            return self.walk.translate(operands)
        return self._values[operands] if isinstance(operands, torch.fx.Node) else operands

    def _run(self, block: int) -> None:
        pending, facts = deque(self._blocks[block]), self.graph.facts
        while pending:
            node = pending.popleft()
            event = self._events[node.args[0]] if node.target is events.EVENT else None  # type: ignore[index]
            site = event.site if event else sites.site_of(node, self.walk.prefix, facts.site)
            self.autocast = bool(node.meta.get(events.AUTOCAST))
            with self.graph.at(site):
                self._values[node] = self._visit(node, self._values)
            if isinstance(event, Check) and event.passing != events.NEVER:
                pending.extendleft(reversed(self._blocks[event.passing]))
            # Only those on the inputs' sizes, and in the method's own graph, can become guards.
            for pair, place in list(self.walk.differences.items()):
                if self._outer or any(is_fresh(s) for x in pair for s in expr.symbols_in(x)):
                    del self.walk.differences[pair]
                    self._offer_variant(pair, place)
                    facts.require(expr.equal(*pair), place)

    def _offer_variant(self, pair: tuple[Any, Any], site: Site) -> None:
        """Sizes that differ only where an input's is below 3 get traces of their own there."""
        if self._outer is not None:
            return self._outer[0]._offer_variant(pair, site)
        facts, symbols = self.graph.facts.fork(), expr.symbols_in(expr.equal(*pair))
        if not any(map(is_fresh, symbols)):
            with suppress(ShapeError):
                facts.assume(expr.every(expr.at_most(3, symbol) for symbol in symbols))
                if facts.proves_equal(*pair):
                    self.walk.differences.setdefault(pair, site)

    def _evaluate(self, node: torch.fx.Node, values: dict[torch.fx.Node, Any]) -> Any:
        if node.target is not events.EVENT:
            if node in self.walk.visible_choices:
                self._require_known_strides(node)
            return super()._evaluate(node, values)
        event = self._events[node.args[0]]  # type: ignore[index]
        operands, fakes = events.operands_of(node, event), node.meta.get("val") or []
        match event:
            case Entry():
                return self._entry
            case Check():
                return self._check(event, *operands)
            case Branch():
                return as_references(self._branch(event, operands, fakes))
            case Loop():
                return as_references(self._loop(event, operands, fakes))

    def _require_known_strides(self, node: torch.fx.Node) -> None:
        if any(x.target is events.EVENT for x in aliasing.stride_sources(node, self.walk.held)):
            self.walk.sees_strides = True
            if any(event.hides_strides for event in self._events):
                raise UnsupportedError(
                    "whether it copies depends on the path that a branch or a loop took, and a "
                    "later write shows which it did; use clone()"
                )

    def _within(self, scope: Scope, example: Sizes | None) -> BlockWalker:
        if example is not None:
            scope.graph.facts.examples = expr.Substitution(example)
        walk = replace(self.walk, translate=Translator(self.walk.translate.values), differences={})
        return BlockWalker(walk, scope.graph, self._events, (self, scope))

    def _run_within(self, inner: BlockWalker, block: int, operands: Sequence[Any]) -> list[Any]:
        known = len(self.walk.choices)
        inner._run(block)
        self.walk.choices[known:] = (replace(x, is_inner=True) for x in self.walk.choices[known:])
        self.walk.sees_strides |= inner.walk.sees_strides
        return read(inner._resolved(operands))  # type: ignore[no-any-return]

    def _check(self, event: Check, asked: Any, *numbers: Any) -> list[Any]:
        if not event.texts:
            if (required := self.walk.translate.attempt(asked)) is not None:
                self._offer_variant((expr.to_integer(required), 1), event.site)
                self.graph.facts.require(required)
            return []
        condition = truth(self._resolved(asked))
        condition = condition if event.expected else expr.negate(condition)
        try:
            control_flow.check(self.graph, condition, _message(event, self._resolved(numbers)))
        except (_ElsewhereError, ParseError):
            self._fail_in_branch(event, condition, numbers)
        if self._outer and event.example is not None:
            self.graph.facts.examples = expr.Substitution(event.example)
        return []

    def _fail_in_branch(self, event: Check, condition: Condition, numbers: Sequence[Any]) -> None:
        """For a message whose numbers are computed only once the check has failed."""
        passing, failing = control_flow.sides(self.graph, condition)
        if passing is None or failing is None:
            control_flow.check(self.graph, condition, _message(event, ["?"] * len(numbers)))
            return
        inner = self._within(failing, None)
        inner._run(event.failing)

        def shown(number: Any) -> Any:
            try:
                return inner._resolved(number)
            except (_ElsewhereError, ParseError):
                return "?"

        control_flow.check(failing.graph, False, _message(event, [*map(shown, numbers)]))
        control_flow.merge(self.graph, condition, passing, failing)

    def _branch(self, event: Branch, operands: list[Any], fakes: Sequence[Any]) -> list[Any]:
        condition = self.graph.facts.simplify(truth(self._resolved(operands[0])))
        given = operands[1 : 1 + len(fakes)], operands[1 + len(fakes) :]
        scopes, walked = control_flow.sides(self.graph, condition), []
        for side, scope in enumerate(scopes):
            if scope is None or None in scopes:
                break
            inner = self._within(scope, event.examples[side])
            try:
                walked.append((inner, self._run_within(inner, event.sides[side], given[side])))
            except ShapeError as error:  # PyTorch would raise too, on that side
                kept = condition if side else expr.negate(condition)
                control_flow.check(self.graph, kept, [str(error)])
                scopes[side] = None
        if None in scopes:
            side = int(scopes[0] is None)
            self._run(event.sides[side])
            return [*map(_as_kind, read(self._resolved(given[side])), fakes)]
        (first, firsts), (second, seconds) = walked
        bound = {s for x in (first, second) for n in x.graph.nodes for s in n.op.bound_symbols}
        pairs = [
            [_as_kind(x, fake) for x in pair]
            for fake, *pair in zip(fakes, firsts, seconds, strict=True)
        ]
        is_formula = [
            not isinstance(a, Node) and bound.isdisjoint((*expr.symbols_in(a), *expr.symbols_in(b)))
            for a, b in pairs
        ]
        written = list(dict.fromkeys([*first._written(), *second._written()]))
        for side, (inner, _) in enumerate(walked):
            values = (pair[side] for pair, skip in zip(pairs, is_formula, strict=True) if not skip)
            tensors = (as_tensor(inner.graph, value) for value in values)
            inner.graph.outputs = [*read(inner._mirror(written)), *tensors]
        results = iter(control_flow.merge(self.graph, condition, *filter(None, scopes)))
        for tensor in written:
            tensor.write(build.reshape(next(results), tensor.read().shape))
        return [
            expr.select(condition, *pair) if skip else _as_traced(next(results), fake)
            for pair, skip, fake in zip(pairs, is_formula, fakes, strict=True)
        ]

    def _loop(self, event: Loop, operands: list[Any], fakes: Sequence[Any]) -> list[Any]:
        graph, count = self.graph, len(fakes)
        size, again, initial, updated = (
            *operands[:2],
            operands[2 : 2 + count],
            operands[2 + count :],
        )
        size = self._resolved(size)
        starts = True if size is None else graph.facts.simplify(expr.less(0, size))
        values = [*map(_as_kind, read(self._resolved(initial)), fakes)]
        if starts is False:
            return values
        written: list[Reference] = []

        def as_traced(nodes: Sequence[Node]) -> list[Any]:
            values = [*map(_as_traced, nodes, fakes)]
            for position in event.natural:
                nodes[0].graph.facts.assume(expr.at_most(0, values[position]))
            return values

        def body(scope: Scope, inputs: list[Node]) -> tuple[Node, list[Node]]:
            inner, facts = self._within(scope, event.example), scope.graph.facts
            counter = build.item(inputs[-1])
            facts.assume(expr.at_most(0, counter))
            if size is not None:
                facts.assume(expr.both(starts, expr.less(counter, size)))
            inner._entry = [counter, *as_references(as_traced(inputs[:count]))]
            inner._mirrors = dict(zip(written, as_references(inputs[count:-1]), strict=True))
            flag, *results = self._run_within(inner, event.body, [again, *updated])
            if more := [x for x in inner._written() if x not in written]:
                written.extend(more)
                raise _WritesMoreError
            goes_on = expr.both(truth(flag), size is None or expr.less(counter + 1, size))
            results = [*map(_as_kind, results, fakes), *read(inner._mirror(written)), counter + 1]
            return as_tensor(scope.graph, goes_on), [as_tensor(scope.graph, x) for x in results]

        while True:
            counter = build.full(graph, (), 0, DType.INT64)
            carried = [*(as_tensor(graph, x) for x in values), *read(written), counter]
            try:
                results = control_flow.while_loop(
                    as_tensor(graph, starts), carried, body, event.varying
                )
                break
            except _WritesMoreError:
                continue
        for tensor, value in zip(written, results[count:-1], strict=True):
            tensor.write(value)
        return as_traced(results[:count])


def _message(event: Check, numbers: Sequence[Any]) -> list[Any]:
    return reduce(
        operator.add, map(list, zip(numbers, event.texts[1:], strict=True)), [event.texts[0]]
    )


def _as_kind(value: Node | Scalar, fake: Any) -> Any:
    if isinstance(value, Node):
        return value
    return expr.to_float(value) if isinstance(fake, torch.SymFloat) else expr.to_integer(value)


def _as_traced(node: Node, fake: Any) -> Any:
    """A number crosses the edge of a body as a tensor."""
    return node if torch.is_tensor(fake) else build.item(node)
