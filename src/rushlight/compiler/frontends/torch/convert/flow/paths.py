"""Runs a piece of Python on each path through it, and merges the paths again where it can."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from types import CellType
from typing import Any

import torch

from rushlight.compiler.frontends.torch import events, internals, sites
from rushlight.compiler.frontends.torch.convert.flow import raising
from rushlight.compiler.frontends.torch.convert.flow.heap import Heap
from rushlight.compiler.frontends.torch.convert.flow.join import Join, Leaf, UnmergeableError
from rushlight.compiler.frontends.torch.convert.flow.journal import Owner, WouldChoose
from rushlight.compiler.frontends.torch.convert.flow.knowledge import (
    Knowledge,
    is_modest,
    is_of_inputs,
)
from rushlight.compiler.frontends.torch.convert.flow.plan import Stuck
from rushlight.compiler.frontends.torch.convert.flow.questions import Fork, Turn
from rushlight.compiler.frontends.torch.convert.flow.tracer import Tracer
from rushlight.compiler.frontends.torch.convert.syntax.statements import Exit
from rushlight.compiler.frontends.torch.sites import Place
from rushlight.compiler.frontends.torch.trace_function import tracing_with
from rushlight.compiler.symbolic import expr, interval
from rushlight.sizes.size_text import ParseError


@dataclass(frozen=True, eq=False)
class Path:
    block: int
    trail: tuple[Turn, ...]
    known: Knowledge
    heap: Heap
    exit: Exit
    is_fatal: bool = False  # it raises an error that nothing in the model handles


def forks_of(paths: Sequence[Path], depth: int) -> list[Fork]:
    return list(dict.fromkeys(turn.fork for path in paths for turn in path.trail[depth:]))


class Explorer:
    """The paths through one call of a function."""

    def __init__(self, tracer: Tracer, cells: dict[str, CellType], outside: Sequence[Any]) -> None:
        """`cells` are the function's variables, and `outside` is what else it can reach."""
        self.tracer, self.exit = tracer, Exit.NONE
        tracer.boundary = Explorer.attempt.__code__
        self.result = CellType(None)  # what it returns or raises
        self._roots = {**cells, "the result": self.result}
        given = Heap([*cells.values(), *outside]).held
        self._pinned = [x for key, (x, _) in given.items() if key not in {*map(id, cells.values())}]
        self._current: Path | None = None  # if Python's objects are in its state
        self._apart: set[tuple[Path, Path]] = set()

    def here(self, is_fatal: bool = False) -> Path:
        tracer, heap = self.tracer, Heap([*self._roots.values(), *self._pinned])
        self._current = Path(
            tracer.graph.block, tracer.trail, tracer.known, heap, self.exit, is_fatal
        )
        return self._current

    def enter(self, path: Path) -> None:
        """Operators are now traced on this path."""
        self.tracer.graph.enter(path.block)
        self.tracer.trail, self.tracer.known = path.trail, path.known

    def resume(self, path: Path) -> None:
        if self._current is None or self._current.heap is not path.heap:
            path.heap.restore()
        self._current, self.exit = None, path.exit
        self.enter(path)

    def attempt(
        self, path: Path, action: Callable[[], Any], is_trial: bool = False
    ) -> list[tuple[Path, Any]]:
        """Each way through the action, with what that gives."""
        owner, ends = Owner(is_trial), list[tuple[Path, Any]]()
        while owner.pending:
            self.resume(path)
            value, is_fatal = None, False
            with self.tracer.journal.running(owner), self.tracer.graph.keeping_modules():
                try:
                    with tracing_with(self.tracer.recording):
                        value = action()
                except Exception as error:
                    self.exit, self.result.cell_contents = Exit.RAISE, error
                    is_fatal = not raising.is_caught(error)
                    if raising.is_the_traces(error, is_fatal):
                        raising.recover(self.tracer, error)
            ends.append((self.here(is_fatal), value))
            self._refuse_untried_state(path, ends[-1][0])
            going = [end for end, _ in ends if not end.is_fatal]
            self.tracer.limit_paths(len(going), forks_of(going, len(path.trail)))
        return ends

    def _refuse_untried_state(self, before: Path, after: Path) -> None:
        """Only eager calls can tell a cache from state, and none is made at very large sizes."""
        tracer = self.tracer
        is_tried = after.is_fatal or is_modest(after.known.sizes, tracer.example_sizes)
        if not is_tried and tracer.lasting and after.heap.differs(before.heap, tracer.lasting):
            problem = (
                "keeps a value for later calls, at sizes too large to try whether that is only a "
                "cache. Fill it before you compile, or compute it in each call"
            )
            tracer.give_up(Stuck(problem))

    def branches(self, path: Path, action: Callable[[], Any]) -> bool:
        """Whether there is more than one way through an action, which is not kept in the trace."""
        try:
            self.attempt(replace(path, block=self.tracer.new_block()), action, is_trial=True)
        except WouldChoose:
            return True
        return False

    def hand_over(self, paths: Sequence[Path]) -> None:
        """Goes on along one of the paths, and leaves the others to the statement that called."""
        if len(paths) > 1 and self.tracer.journal.owner is None:
            forks = forks_of(paths, 0)
            problem = "branches within a generator, and the sides cannot be merged. Make it a list"
            self.tracer.give_up(Stuck(problem, [x.place for x in forks]), forks)
        self.resume(paths[self.tracer.journal.choose(len(paths)) if len(paths) > 1 else 0])
        if self.exit is Exit.RAISE:
            error, self.result.cell_contents = self.result.cell_contents, None
            self.exit = Exit.NONE
            raise error

    def join(self, paths: Sequence[Path], first_block: int, only_tensors: bool = False) -> Join:
        states = [(path.heap, path.known) for path in paths]
        return Join(self.tracer, states, self._roots, self._pinned, first_block, only_tensors)

    def merged(self, paths: Sequence[Path], depth: int, must: bool = False) -> list[Path]:
        """`paths` are all that there are past `depth` branches. Raises UnmergeableError if they
        `must` become one, and cannot.
        """
        paths = list(paths)
        while fatal := next((x for x in paths if x.is_fatal and len(x.trail) > depth), None):
            paths.remove(fatal)
            fork = self._check(fatal)
            paths = [replace(x, trail=tuple(t for t in x.trail if t.fork != fork)) for x in paths]
        waiting: dict[Fork, Path] = {}
        apart = []
        while paths:
            path = paths.pop(0)
            if len(path.trail) <= depth:
                apart.append(path)
            elif (other := waiting.pop(path.trail[-1].fork, None)) is None:
                waiting[path.trail[-1].fork] = path
            elif (both := self._merge(other, path, must)) is None:
                apart += other, path
            else:
                paths.insert(0, both)
        return [*apart, *waiting.values()]

    def merged_values(self, ends: Sequence[tuple[Path, Any]], depth: int) -> tuple[Path, Any]:
        """One path, on which nothing is left of Python's objects but one value.

        Whether its tensors are stale is for the caller to see to.
        """
        values = Explorer(self.tracer, {}, ())
        paths = []
        for path, value in ends:
            values.enter(path)
            values.exit = Exit.RAISE if path.is_fatal else Exit.NONE
            values.result.cell_contents = (
                path.heap[self.result].items[0] if path.is_fatal else value
            )
            paths.append(values.here(path.is_fatal))
        (path,) = values.merged(paths, depth, must=True)
        values.hand_over([path])
        return path, values.result.cell_contents

    def _check(self, fatal: Path) -> Fork:
        """The branch that leads to it becomes a check, and its other side is then no branch."""
        tracer, (fork, side) = self.tracer, fatal.trail[-1]
        error = fatal.heap[self.result].items[0]
        texts, numbers = raising.message_of(tracer, error)
        place = raising.place_of(error)
        site = sites.site_at(place if place[0] else fork.place, module=fork.site.module)
        passing, failing, example = (
            fork.sides[1 - side],
            fork.sides[side],
            fork.after[1 - side].sizes,
        )
        check = events.Check(site, texts, bool(side), passing, failing, example)
        tracer.graph.enter(fork.parent)
        tracer.journal.step("check", partial(tracer.graph.add, check, [fork.number, *numbers]))
        return fork

    def _merge(self, first: Path, second: Path, must: bool) -> Path | None:
        tracer, (fork, side) = self.tracer, first.trail[-1]
        pair = (second, first) if side else (first, second)
        is_barred = first.exit is not second.exit or fork.place in tracer.plan.unmerged
        if not must and (is_barred or pair in self._apart):
            return None
        try:
            join = self.join(pair, fork.sides[0], not must and fork.place in tracer.plan.plain)
        except UnmergeableError:
            if must:
                raise
            self._apart.add(pair)
            return None
        parts = [self.parts(join, at, path, not must) for at, path in enumerate(pair)]
        stale = {**pair[0].known.stale, **pair[1].known.stale}
        tracer.graph.enter(fork.parent)
        tracer.trail, tracer.known = first.trail[:-1], replace(fork.before, stale=stale)

        def record() -> list[Any]:
            stand_in = partial(self._stand_in, fork, pair, join.has_values)
            results = [
                self.blank(leaf, fork.place, stand_in, values)
                for leaf, *values in zip(join.leaves, *parts, strict=True)
            ]
            examples = fork.after[0].sizes, fork.after[1].sizes
            branch = events.Branch(
                fork.site, fork.sides, examples, hides_strides=hides_strides(join)
            )
            tracer.graph.add(branch, [fork.number, *parts[0], *parts[1]], results)
            return results

        join.apply(tracer.journal.step("merge", record))
        self.exit = first.exit
        return self.here()

    def parts(self, join: Join, position: int, path: Path, is_read: bool = True) -> list[Any]:
        """The value of each leaf on one of the paths that were joined."""
        self.enter(path)
        values = [leaf.part(position) for leaf in join.leaves]
        self.tracer.read(values if is_read else ())
        return values

    def blank(
        self, leaf: Leaf, place: Place, number: Callable[..., Any], values: Sequence[Any] = ()
    ) -> Any:
        """A new value for a leaf. `number` makes one from a kind, a lower bound and `values`."""
        if leaf.shape is None:
            return number(leaf.kind, 0 if leaf.is_natural else -math.inf, values)
        shape = [
            number(int, 0, [x.shape[axis] for x in values]) if size is None else size
            for axis, size in enumerate(leaf.shape)
        ]
        tensor = self.tracer.graph.tensor(shape, leaf.kind)
        self.tracer.sharing.merge(tensor, leaf.sources, place, self.tracer.graph.block)
        return tensor

    def _stand_in(
        self,
        fork: Fork,
        paths: Sequence[Path],
        is_value: bool,
        kind: type,
        least: float,
        values: Sequence[Any],
    ) -> Any:
        """For a number that differs between the sides. It has a formula, if no data decides it."""
        tracer, convert = self.tracer, expr.to_float if kind is float else expr.to_integer
        try:
            meanings: list[Any] = [convert(tracer.meaning(x)) for x in values]
        except ParseError:
            return tracer.graph.number(kind, least, math.inf)
        low, high = interval.UNBOUNDED
        if kind is int:
            bounds = (path.known.facts.bounds(x) for path, x in zip(paths, meanings, strict=True))
            low, high = reduce(interval.union, bounds)
        low = max(low, least)
        # PyTorch would put a number in place of a symbol that has only one value.
        number = tracer.graph.number(kind, low, max(high, low + 1))
        if is_of_inputs(formula := expr.select(fork.condition, *meanings)):
            tracer.translate.learn(number, formula)
        if is_value:
            tracer.merged_at[internals.formula(number)] = fork.place
        return number


def hides_strides(join: Join) -> bool:
    tensors = (x for leaf in join.leaves for x in leaf.sources if isinstance(x, torch.Tensor))
    return not all(map(internals.is_contiguous, tensors))
