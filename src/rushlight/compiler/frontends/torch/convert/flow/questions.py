"""Answers all that PyTorch and the model ask about dynamic numbers, on the path that is running.

PyTorch's own reasoning is left out, since it would carry what holds on one side of a branch over to
the other. A question that the path does not decide becomes a branch, or failing that a guard.
"""

import logging
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from types import CodeType
from typing import Any, NamedTuple, NoReturn, Protocol

import sympy  # type: ignore[import-untyped]
import torch

from rushlight.compiler.frontends.torch import events, internals, sites
from rushlight.compiler.frontends.torch.convert.flow.fx_graph import FxGraph
from rushlight.compiler.frontends.torch.convert.flow.journal import Journal
from rushlight.compiler.frontends.torch.convert.flow.knowledge import Knowledge, is_of_inputs
from rushlight.compiler.frontends.torch.convert.flow.plan import Plan, Retry, Stuck, is_models
from rushlight.compiler.frontends.torch.sites import Place
from rushlight.compiler.frontends.torch.sympy_translation import Translator
from rushlight.compiler.site import Site
from rushlight.compiler.symbolic import Condition, Expr, Interval, Kind, Scalar, expr, interval
from rushlight.compiler.symbolic.parser import truth
from rushlight.sizes.size_text import ParseError

MAX_PATHS = 32  # that are followed at once
MAX_DEPTH = 64
_MOST_VALUES = 16  # of an integer that is needed as a plain one, each of which gets a path
_MOST_GUESSES = 32  # at one line, in a trace that only finds out what to convert
_LEAST_IN_LIBRARIES = 3  # their paths for smaller sizes get traces of their own, if any
_LOGGERS = (logging.__file__, warnings.__file__)


class Caller(Protocol):
    """Knows where in the model the trace is."""

    def codes(self) -> list[CodeType]: ...
    def source_line(self) -> Place: ...
    def site(self) -> Site: ...


class Asked(NamedTuple):
    """A guard."""

    condition: Condition
    site: Site
    required: bool
    place: Place


@dataclass(frozen=True)
class Fork:
    sides: tuple[int, int]  # the block where the condition holds, and the one where it does not
    parent: int
    place: Place
    site: Site = field(compare=False)
    number: Any = field(compare=False)  # the condition, as PyTorch has it
    condition: Expr = field(compare=False)
    before: Knowledge = field(compare=False)
    after: tuple[Knowledge, Knowledge] = field(compare=False)


class Turn(NamedTuple):
    fork: Fork
    side: int


class Questions:
    def __init__(self, plan: Plan, caller: Caller, known: Knowledge, translate: Translator) -> None:
        self.plan, self.caller, self.translate = plan, caller, translate
        self.graph, self.journal = FxGraph(), Journal()
        self.known = self._first = known
        self.trail: tuple[Turn, ...] = ()  # the branches that lead here, and are still open
        self.guards: list[Asked] = []
        self.merged_at: dict[sympy.Basic, Place] = {}  # the numbers that branches made
        self.empty_loops: set[Place] = set()  # those with a path on which they do not run
        self.fixings: set[Place] = set()  # where a size was needed as a plain number
        self.problems: list[Stuck] = []
        self.is_in_loop = self.may_unroll = False
        self.boundary: CodeType | None = None  # of the function that runs statements
        self._blocks = events.METHOD
        self._guesses: Counter[Place] = Counter()

    def new_block(self) -> int:
        def count() -> int:
            self._blocks += 1
            return self._blocks

        return self.journal.step("block", count)

    def meaning(self, number: Any) -> Any:
        """One of PyTorch's numbers or formulas in our terms. Raises ParseError if it has none."""
        formula = internals.formula(number)
        for symbol in sorted(getattr(formula, "free_symbols", ()), key=lambda x: x.name):
            if symbol not in self.translate.values:
                ranges = self.graph.environment.var_to_range[symbol]
                low, high = map(internals.finite, (ranges.lower, ranges.upper))
                bounds = Interval(
                    *(
                        x if n is None else n
                        for n, x in zip((low, high), interval.UNBOUNDED, strict=True)
                    )
                )
                kind = Kind.INTEGER if symbol.is_integer else Kind.FLOAT
                bounds = bounds if symbol.is_integer else interval.UNBOUNDED
                self.translate.values[symbol] = self.known.facts.fresh("data", bounds, kind)
        return self.translate(formula)

    def proven(self, node: Any) -> Any:
        """Its value, if it has only one on this path, and else None."""
        try:
            value = self.known.facts.simplify(self.meaning(node.expr))
        except ParseError:
            return None
        return None if isinstance(value, Expr) else value

    def example(self, node: Any) -> Any:
        if node.hint is not None and self.known.sizes is self._first.sizes:
            return node.hint
        symbols = node.expr.free_symbols
        values = {x: sympy.sympify(self.known.example(self.meaning(x))) for x in symbols}
        return node.pytype(node.expr.xreplace(values))

    def require(self, node: Any, after: Callable[[Callable[[], None]], None]) -> bool:
        """The model fails unless it holds. `after` is given what records that in the graph."""
        if (proven := self.proven(node)) is not None:
            return bool(proven)
        condition, sizes = self._translated(node), None
        if is_of_inputs(condition) and not self.known.example(condition):
            is_example = self.known.sizes is self._first.sizes
            if is_example or (sizes := self.known.sizes_where(condition, 1)) is None:
                return self.guard(condition)
        if (known := self.known.assuming(condition, sizes)) is None:
            return False
        self.known = known
        if is_of_inputs(condition) and not self.trail and not self.is_in_loop:
            self._note(condition, required=True)
        else:
            check = events.Check(self.caller.site())
            after(lambda: self.graph.add(check, [node.expr]))
        return True

    def answer(self, node: Any) -> Any:
        """For the model's own code, which may do anything with the answer."""
        if (proven := self.proven(node)) is not None:
            return proven
        value = self._translated(node)
        if node.pytype is bool:
            return self.decide(torch.SymBool(node), truth(value))
        outside = takewhile(lambda code: not is_models(code.co_filename), self.caller.codes())
        if any(code.co_filename in _LOGGERS for code in outside):
            return self.example(node)
        if self._wants_conversion():
            if is_of_inputs(value) and abs(self.example(node)) > _MOST_VALUES:
                raise Retry  # a loop of that length would take long to trace
            return self._guess(lambda _: self.example(node) if is_of_inputs(value) else 2)
        self.keep_plain(self.merged_at[x] for x in node.expr.free_symbols & self.merged_at.keys())
        low, high = self.known.facts.bounds(value) if node.pytype is int else interval.UNBOUNDED
        if high - low < _MOST_VALUES and self.journal.owner is not None:
            number = torch.SymInt(node)
            return next((n for n in range(low, high) if number == n), high)
        example = self.known.example(value)
        if is_of_inputs(value):
            # It is not assumed, so that each other line that fixes the size is found too.
            self._note(self._fixing(value), required=False)
            self.fixings.add(self.caller.source_line())
        else:
            self.refuse(
                f"needs a number that comes from data as a plain {node.pytype.__name__}, which a "
                "trace cannot know. Keep it in a tensor, and use PyTorch's operators on it"
            )
        return example

    def _fixing(self, value: Expr) -> Condition:
        """That it is what it is at this path's sizes, as `n == 5` for `float(n) == 5.0`."""
        sizes, example = self.known.sizes, self.known.example(value)
        match expr.symbols_in(value):
            case [symbol] if value.kind is Kind.FLOAT:
                others = (expr.substitute(value, {symbol: sizes[symbol] + n}) for n in (-1, 1))
                if example not in others:
                    return expr.equal(symbol, sizes[symbol])
        return expr.equal(value, example)

    def _translated(self, node: Any) -> Any:
        try:
            return self.meaning(node.expr)
        except ParseError as error:
            self.give_up(Stuck(f"asks about its sizes in a way that cannot be compiled: {error}"))

    def decide(self, number: torch.SymBool | Expr, condition: Expr) -> bool:
        known, place = self.known, self.caller.source_line()
        sizes, first = [known.sizes, known.sizes], 0
        if of_inputs := is_of_inputs(condition):
            first = int(not known.example(condition))
            least = 0 if sites.is_own_code(place[0]) else _LEAST_IN_LIBRARIES
            opposite = condition if first else expr.negate(condition)
            other = None if place in self.plan.guarded else known.sizes_where(opposite, least)
            if other is None:
                return self.guard(condition)
            sizes[1 - first] = other
        taken = condition, expr.negate(condition)
        then, otherwise = map(known.assuming, taken, sizes)
        if then is None or otherwise is None:
            return otherwise is None
        if self._wants_conversion():
            side = first if of_inputs else self._guess(lambda count: int(count > 1))
            self.known = otherwise if side else then
            return not side
        if self.journal.owner is None:
            if of_inputs:
                return self.guard(condition)
            self.give_up(Stuck("branches on data within a generator. Make it a list"))
        if of_inputs:
            then, otherwise = (
                replace(x, path=expr.both(known.path, c))
                for x, c in zip((then, otherwise), taken, strict=True)
            )
        sides, site = (self.new_block(), self.new_block()), self.caller.site()
        fork = Fork(
            sides, self.graph.block, place, site, number, condition, known, (then, otherwise)
        )
        self.limit_paths(len(self.journal.owner.pending), [*(x.fork for x in self.trail), fork])
        side = self.journal.choose(2) ^ first
        self.plan.is_used = True
        self.graph.enter(sides[side])
        self.known, self.trail = fork.after[side], (*self.trail, Turn(fork, side))
        return not side

    def guard(self, condition: Condition) -> bool:
        """The answer at this path's sizes, which the inputs must then lead to."""
        answer = bool(self.known.example(condition))
        condition = condition if answer else expr.negate(condition)
        self._note(condition, required=False)
        self.known = self.known.assuming(condition) or self.known
        return answer

    def _note(self, condition: Condition, required: bool) -> None:
        condition = expr.either(expr.negate(self.known.path), condition)
        place = self.caller.source_line()
        self.guards.append(Asked(condition, self.caller.site(), required, place))

    def _wants_conversion(self) -> bool:
        """Whether a function between the question and the statement that is running is to be."""
        inner = takewhile(lambda code: code is not self.boundary, self.caller.codes())
        return self.plan.wants(inner)

    def _guess(self, answer: Callable[[int], Scalar]) -> Any:
        """This trace will be thrown away, but goes on, to find more that needs converting."""

        def guess() -> Scalar:
            place = self.caller.source_line()
            self._guesses[place] += 1
            if self._guesses[place] > _MOST_GUESSES:
                raise Retry
            return answer(self._guesses[place])

        return self.journal.step("guess", guess)

    def keep_plain(self, places: Iterable[Place]) -> None:
        """Tries again with the numbers and lists of these branches as they are on each path."""
        if new := set(places) - self.plan.plain:
            self.plan.plain |= new
            raise Retry

    def limit_paths(self, count: int, forks: Sequence[Fork]) -> None:
        if count > MAX_PATHS or len(self.trail) >= MAX_DEPTH:
            problem = (
                f"takes more than {MAX_PATHS} paths that cannot be merged, or nests more than "
                f"{MAX_DEPTH} branches. Make the sides of a branch leave each variable with one "
                "type and rank, and keep other Python values the same"
            )
            self.give_up(Stuck(problem, [fork.place for fork in forks]), forks)

    def refuse(self, problem: str) -> None:
        """The model cannot be compiled, but the trace goes on, to find its other problems."""
        stuck = Stuck(problem, [self.caller.source_line()])
        if self.may_unroll or self._strayed():
            self.give_up(stuck)
        self.plan.is_used = True
        self.problems.append(stuck)

    def _strayed(self) -> list[Place]:
        """The branches on sizes at which this path left that of the example."""
        turns = ((turn.fork, turn.fork.after[turn.side]) for turn in self.trail)
        return [fork.place for fork, known in turns if known.sizes is not fork.before.sizes]

    def give_up(self, stuck: Stuck, forks: Sequence[Fork] = ()) -> NoReturn:
        """A branch on sizes that is to blame becomes a constraint. Failing that, the trace ends."""
        stuck.places = stuck.places or [self.caller.source_line()]
        if self.plan.is_outdated:
            raise Retry
        blamed = [x.place for x in forks if is_of_inputs(x.condition)] or self._strayed()[-1:]
        if self.problems:  # what follows a made-up value may only seem to fail
            self.problems[-1].earlier = self.problems[:-1]
            raise self.problems[-1]
        if blamed:
            self.plan.guarded |= dict.fromkeys(blamed, stuck)
            raise Retry
        raise stuck
