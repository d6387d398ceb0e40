"""Runs the statements of a converted function, on every path."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from types import CellType, FunctionType
from typing import Any

from rushlight.compiler.frontends.torch import sites
from rushlight.compiler.frontends.torch.convert.flow.heap import Variables
from rushlight.compiler.frontends.torch.convert.flow.loops import DynamicLoop
from rushlight.compiler.frontends.torch.convert.flow.modes import funnelled
from rushlight.compiler.frontends.torch.convert.flow.paths import Explorer, Path, forks_of
from rushlight.compiler.frontends.torch.convert.flow.plan import Retry, Stuck
from rushlight.compiler.frontends.torch.convert.flow.tracer import Tracer
from rushlight.compiler.frontends.torch.convert.syntax.statements import (
    Body,
    Exit,
    If,
    Jump,
    Names,
    Repeat,
    Simple,
    Statement,
    Suite,
)
from rushlight.compiler.frontends.torch.convert.values.lists import (
    Computed,
    DynamicSequence,
    dynamic_range,
)
from rushlight.compiler.frontends.torch.convert.values.sequences import iterable
from rushlight.compiler.frontends.torch.trace_function import tracing_with

# With more iterations left, a fixed range that is left early on some path becomes a loop.
_MOST_UNROLLED = 8
_MOST_APART = 5  # paths, before alike ones are merged though they are sides of different branches
# Iterations of a `while` at a size of 0, where one that doubles a tensor would never end.
_MOST_WHEN_EMPTY = 128
_END: Any = object()


class Call:
    def __init__(
        self, tracer: Tracer, body: Body, thunks: Sequence[FunctionType], outside: Sequence[Any]
    ) -> None:
        self._tracer, self.body, self._thunks = tracer, body, thunks
        cells: dict[str, CellType] = {}
        for thunk in thunks:
            cells.update(zip(thunk.__code__.co_freevars, thunk.__closure__ or (), strict=True))
        self._cells = list(cells.values())
        self._own = {name: cells.pop(name) for name in sorted(body.variables & cells.keys())}
        outside = [*outside, *cells.values()]
        if thunks and sites.is_own_code(thunks[0].__code__.co_filename):
            names = {name: None for thunk in thunks for name in thunk.__code__.co_names}
            outside.append(Variables(thunks[0].__globals__, tuple(names)))
        self._explorer = Explorer(tracer, self._own, outside)

    def run(self) -> Any:
        self._scope(self.body.suite)
        return self._explorer.result.cell_contents

    def run_inner(self, position: int) -> None:
        """A suite of a `with` or a `try`. After a jump, the `else` of a `try` is skipped."""
        if self._explorer.exit is Exit.NONE:
            self._scope(self.body.inner[position])

    def _scope(self, suite: Suite) -> None:
        with self._tracer.journal.running(None), tracing_with(None):
            paths = self._suite(suite, self._explorer.here())
        self._explorer.hand_over(paths)

    def _suite(self, suite: Suite, start: Path) -> list[Path]:
        paths = [start]
        for statement in suite:
            paths = self._advanced(paths, partial(self._statement, statement), len(start.trail))
        return paths

    def _advanced(
        self, paths: Sequence[Path], run: Callable[[Path], list[Path]], depth: int
    ) -> list[Path]:
        ends = [x for path in paths for x in (run(path) if path.exit is Exit.NONE else [path])]
        ends = self._explorer.merged(ends, depth)
        if sum(end.exit is Exit.NONE for end in ends) > _MOST_APART:
            ends = funnelled(self._explorer, ends, depth)
        going = [end for end in ends if end.exit is Exit.NONE]
        self._tracer.limit_paths(len(going), forks_of(going, depth))
        return ends

    def _attempt(self, path: Path, action: Callable[[], Any]) -> list[tuple[Path, Any]]:
        ends = self._explorer.attempt(path, action)
        if sum(not end.is_fatal for end, _ in ends) > 1 and self._holds_iterator(path):
            forks = forks_of([end for end, _ in ends], len(path.trail))
            problem = "branches while a variable holds an iterator, which cannot be wound back"
            self._tracer.give_up(Stuck(f"{problem}. Make it a list", [forks[0].place]), forks)
        return ends

    def _holds_iterator(self, path: Path) -> bool:
        held = (x for cell in self._cells for x in path.heap[cell].items.values())
        return any(isinstance(x, Iterator) for x in held)

    def _forget(self, live: Names) -> None:
        for name, cell in self._own.items():
            if name not in live:
                cell.cell_contents = None

    def _with_only(self, live: Names, path: Path) -> Path:
        self._explorer.resume(path)
        self._forget(live)
        return self._explorer.here()

    def _statement(self, statement: Statement, path: Path) -> list[Path]:
        if isinstance(statement, Repeat):
            return self._repeat(statement, path)
        if isinstance(statement, If):
            return self._if(statement, path)
        return [end for end, _ in self._attempt(path, partial(self._act, statement))]

    def _act(self, statement: Statement) -> None:
        explorer = self._explorer
        if isinstance(statement, Simple):
            self._thunks[statement.action]()
            if explorer.exit is Exit.NONE:
                self._forget(statement.live)
        elif isinstance(statement, Jump):
            if statement.value is not None:
                explorer.result.cell_contents = self._thunks[statement.value]()
            explorer.exit = statement.exit
            self._forget(statement.live)

    def _if(self, statement: If, path: Path) -> list[Path]:
        def test() -> Suite:
            suite = statement.body if self._thunks[statement.test]() else statement.orelse
            if not suite:
                self._forget(statement.live)
            return suite

        return [
            x for end, suite in self._attempt(path, test) for x in self._suite(suite or (), end)
        ]

    def _repeat(self, loop: Repeat, path: Path) -> list[Path]:
        if loop.target is None:
            ends = self._while(loop, path)
        else:
            headers = self._attempt(path, lambda: iterable(self._thunks[loop.header]()))
            start = len(self._tracer.journal)
            ends = [x for end, items in headers for x in self._for(loop, end, items)]
            is_of_list = not all(isinstance(items, Computed) for _, items in headers)
            if loop.resizes_items and is_of_list and self._tracer.journal.has("block", start):
                problem = (
                    "branches in a `for` that changes the length of the list that it is over. Use "
                    "`while`, with an index or with pop()"
                )
                self._tracer.give_up(Stuck(problem, [self._place_of(loop)]))
        paths = []
        for end in ends:
            if end.exit in (Exit.NONE, Exit.FINISH) and loop.orelse:
                paths += self._suite(loop.orelse, replace(end, exit=Exit.NONE))
            elif end.exit in (Exit.NONE, Exit.FINISH, Exit.BREAK):
                paths.append(self._with_only(loop.live, replace(end, exit=Exit.NONE)))
            else:
                paths.append(end)
        return paths

    def _iteration(self, loop: Repeat, item: Callable[[], Any], path: Path) -> list[Path]:
        def begin() -> None:
            if loop.target is not None:
                self._thunks[loop.target](item())
            elif not self._thunks[loop.header]():
                self._explorer.exit = Exit.FINISH
                self._forget(loop.carried)

        starts = [end for end, _ in self._attempt(path, begin)]
        if loop.target is not None:
            starts = self._explorer.merged(starts, len(path.trail))
        ends = (x for start in starts for x in self._suite(loop.body, start))
        return [replace(x, exit=Exit.NONE) if x.exit is Exit.CONTINUE else x for x in ends]

    def _place_of(self, loop: Repeat) -> sites.Place:
        """That of a comprehension, or of a function like `sum`, is the line that called it."""
        code = self._thunks[loop.header].__code__
        is_models = sites.is_users(code.co_filename)
        return (
            (code.co_filename, code.co_firstlineno)
            if is_models
            else self._tracer.caller.source_line()
        )

    def _dynamic(self, loop: Repeat, items: DynamicSequence | None, path: Path) -> list[Path]:
        def iterate(start: Path, counter: Any) -> list[Path]:
            return self._iteration(loop, lambda: items is not None and items.item(counter), start)

        place = self._place_of(loop)
        size, start = None if items is None else items.size, self._with_only(loop.carried, path)
        if sites.is_users(self._thunks[0].__code__.co_filename) and self._holds_iterator(start):
            problem = "has a loop of dynamic length while a variable holds an iterator"
            self._tracer.give_up(Stuck(f"{problem}. Count in an integer, or index a list", [place]))
        ends = DynamicLoop(self._explorer, size, iterate, place, bool(loop.orelse)).run(start)
        return [replace(x, exit=Exit.FINISH) if x.exit is Exit.NONE else x for x in ends]

    def _rolled(
        self, loop: Repeat, items: DynamicSequence | None, paths: Sequence[Path], depth: int
    ) -> list[Path]:
        """The rest of a loop that could also be unrolled, as it is if this fails."""
        outer, self._tracer.may_unroll = self._tracer.may_unroll, True
        try:
            return self._advanced(paths, partial(self._dynamic, loop, items), depth)
        except Stuck:
            self._tracer.plan.unrolled.add(loop)
            raise Retry from None
        finally:
            self._tracer.may_unroll = outer

    def _while(self, loop: Repeat, start: Path) -> list[Path]:
        def run(path: Path) -> list[Path]:
            if self._explorer.branches(path, self._thunks[loop.header]):
                return self._dynamic(loop, None, path)
            return self._iteration(loop, bool, path)

        paths, depth, done = [start], len(start.trail), 0
        while going := sum(path.exit is Exit.NONE for path in paths):
            if (done := done + 1) > _MOST_WHEN_EMPTY and 0 in start.known.sizes.values():
                self._explorer.enter(start)
                problem = "has a loop that does not end where an input is empty"
                self._tracer.give_up(Stuck(problem, [self._place_of(loop)]))
            if going < len(paths) and loop not in self._tracer.plan.unrolled:
                return self._rolled(loop, None, paths, depth)
            paths = self._advanced(paths, run, depth)
        return paths

    def _for(self, loop: Repeat, start: Path, items: Any) -> list[Path]:
        if start.exit is not Exit.NONE:
            return [start]
        if isinstance(items, DynamicSequence):
            return self._dynamic(loop, items, start)
        paths, depth, iterator, done = [start], len(start.trail), iter(items), 0
        while going := [path for path in paths if path.exit is Exit.NONE]:
            rest = items[done:] if isinstance(items, range) else range(0)
            may_roll = len(rest) > _MOST_UNROLLED and loop not in self._tracer.plan.unrolled
            if may_roll and len(going) < len(paths):
                return self._rolled(
                    loop, dynamic_range(rest.start, rest.stop, rest.step), paths, depth
                )
            self._explorer.resume(going[0])
            steps, item = len(self._tracer.journal), next(iterator, _END)
            if len(going) == 1:
                paths[paths.index(going[0])] = self._explorer.here()
            elif len(self._tracer.journal) > steps:
                forks = forks_of(going, depth)
                problem = "takes tensors from a generator on several paths. Make it a list"
                self._tracer.give_up(Stuck(problem, [x.place for x in forks]), forks)
            if item is _END:
                break
            paths = self._advanced(
                paths, partial(self._iteration, loop, partial(_given, item)), depth
            )
            done += 1
        return paths


def _given(item: Any) -> Any:
    return item
