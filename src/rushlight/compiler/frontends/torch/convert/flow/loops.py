"""Traces a loop whose number of iterations is dynamic.

Its body is traced on trial until what it leaves behind fits what it started from. Whatever differs
from one iteration to the next is carried. States that cannot be merged, such as None before the
first iteration and a tensor after it, are separate *modes*, and a carried number says which holds.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Any

import torch

from rushlight.compiler.frontends.torch import events
from rushlight.compiler.frontends.torch.convert.flow.join import Join, Leaf, UnmergeableError
from rushlight.compiler.frontends.torch.convert.flow.knowledge import is_of_inputs
from rushlight.compiler.frontends.torch.convert.flow.paths import Explorer, Path, hides_strides
from rushlight.compiler.frontends.torch.convert.flow.plan import Retry, Stuck
from rushlight.compiler.frontends.torch.convert.syntax.statements import Exit
from rushlight.compiler.frontends.torch.sites import Place
from rushlight.compiler.symbolic import expr

_MOST_MODES = 6
_MOST_TRIALS = 12

Iterate = Callable[[Path, Any], list[Path]]  # runs one iteration, given its counter


@dataclass(eq=False)
class _Mode:
    exit: Exit
    paths: list[Path] = field(default_factory=list)
    is_entered: bool = False  # whether an iteration may start in it
    is_left: bool = False  # whether one may end in it
    reads: Sequence[tuple[int, int]] = ()  # by an iteration that starts in it, as the tracer's


class DynamicLoop:
    def __init__(
        self, explorer: Explorer, size: Any, iterate: Iterate, place: Place, has_else: bool
    ) -> None:
        """`size` is the most iterations, or None."""
        self._explorer, self._tracer = explorer, explorer.tracer
        self._size, self._iterate, self._place, self._has_else = size, iterate, place, has_else
        self._modes: list[_Mode] = []
        self._first_block = self._tracer.new_block()
        self._conflict: UnmergeableError | None = None

    def run(self, start: Path) -> list[Path]:
        tracer = self._tracer
        if (inside := self._entered(start)) is None:
            return [self._explorer.here()]
        self._modes.append(_Mode(Exit.NONE, [start], is_entered=True))
        was_in_loop, tracer.is_in_loop = tracer.is_in_loop, True
        try:
            joins = self._joins()
            for _ in range(_MOST_TRIALS):
                form, body = self._form(joins), tracer.new_block()
                inputs, ends = self._trial(replace(inside, block=body), joins)
                if tracer.plan.is_outdated:
                    raise Retry
                joins = self._joins()
                if self._form(joins) == form:
                    break
            else:
                self._give_up()
            last, updated = self._updated(joins, inputs, ends, len(start.trail))
        finally:
            tracer.is_in_loop = was_in_loop
        for storage, block in (x for mode in self._modes if mode.is_left for x in mode.reads):
            if block < self._first_block and storage not in start.known.stale:
                tracer.require_fresh(storage)  # the next iteration reads it after the write
        initial = self._initial(joins, start)
        tracer.known = replace(tracer.known, stale=last.known.stale)

        def record() -> list[Any]:
            leaves, results = self._leaves(joins), self._blanks(joins)
            sizes = ((at, leaf.shape or ()) for at, leaf in enumerate(leaves))
            loop = events.Loop(
                self._site(),
                body,
                inside.known.sizes,
                frozenset((at, a) for at, shape in sizes for a, n in enumerate(shape) if n is None),
                frozenset(at for at, leaf in enumerate(leaves) if leaf.is_natural),
                hides_strides=any(map(hides_strides, joins)),
            )
            tracer.graph.add(loop, [self._size, updated[0], *initial, *updated[1:]], results)
            return results

        results = tracer.journal.step("loop", record)
        after = replace(start, known=tracer.known)
        left = [mode for mode in self._modes if mode.is_left]
        return [path for path, _ in self._dispatch(after, joins, results, left, True)]

    def _site(self) -> Any:
        file, line = self._place
        return replace(self._tracer.caller.site(), file=file.rpartition("/")[2], line=line)

    def _entered(self, start: Path) -> Path | None:
        """The path within the body, or None if no size leads there."""
        tracer, known = self._tracer, start.known
        self._explorer.resume(start)
        if self._size is None:
            return start
        condition, sizes = known.facts.simplify(expr.less(0, tracer.meaning(self._size))), None
        if is_of_inputs(condition) and not known.example(condition):
            sizes = None if condition is False else known.sizes_where(condition, 0)
            if sizes is None:
                tracer.guard(condition)
                return None
        if (inside := known.assuming(condition, sizes)) is None:
            return None
        if is_of_inputs(condition):
            inside = replace(inside, path=expr.both(known.path, condition))
        return replace(start, known=inside)

    def _joins(self) -> list[Join]:
        return [self._explorer.join(mode.paths, self._first_block) for mode in self._modes]

    def _form(self, joins: Sequence[Join]) -> list[Any]:
        return [(x.is_entered, join.form) for x, join in zip(self._modes, joins, strict=True)]

    def _leaves(self, joins: Sequence[Join]) -> list[Leaf]:
        """All that is carried: the mode, if there are several, and then the leaves of each."""
        tag = [Leaf(int, int, is_natural=True)] if len(joins) > 1 else []
        return [*tag, *(leaf for join in joins for leaf in join.leaves)]

    def _spans(self, joins: Sequence[Join]) -> list[slice]:
        ends = accumulate((len(join.leaves) for join in joins), initial=int(len(joins) > 1))
        return [slice(*pair) for pair in pairwise(ends)]

    def _blanks(self, joins: Sequence[Join]) -> list[Any]:
        def number(kind: type, least: float, _: object) -> Any:
            return self._tracer.graph.number(kind, least, math.inf)

        return [self._explorer.blank(leaf, self._place, number) for leaf in self._leaves(joins)]

    def _trial(
        self, inside: Path, joins: Sequence[Join]
    ) -> tuple[list[Any], list[tuple[Path, _Mode | None, bool]]]:
        """The body's inputs, and each of its ends, with its mode and whether the loop goes on."""
        tracer, explorer = self._tracer, self._explorer
        explorer.enter(inside)

        def record() -> list[Any]:
            values = [tracer.graph.number(int, 0, math.inf), *self._blanks(joins)]
            tracer.graph.add(events.Entry(self._site()), [], values)
            return values

        counter, *inputs = tracer.journal.step("entry", record)
        if self._size is not None:
            in_range = expr.less(*map(tracer.meaning, (counter, self._size)))
            inside = replace(inside, known=inside.known.assuming(in_range) or inside.known)
        ends = []
        for start, mode in self._dispatch(
            inside, joins, inputs, [x for x in self._modes if x.is_entered]
        ):
            before = len(tracer.reads)
            ends += self._iterate(start, counter)
            mode.reads = tracer.reads[before:]
        ends = explorer.merged(ends, len(inside.trail))
        return inputs, [(end, *self._sorted(end)) for end in ends]

    def _sorted(self, end: Path) -> tuple[_Mode, bool]:
        """Adds an end to the first mode that it can be merged with."""
        goes_on = end.exit is Exit.NONE
        is_plain = end.exit is Exit.FINISH or (end.exit is Exit.BREAK and not self._has_else)
        exit = Exit.NONE if is_plain else end.exit
        # If a write shows which tensor the loop starts from, the first iteration stays apart.
        for mode in self._modes[self._place in self._tracer.plan.unmerged :]:
            if mode.exit is exit:
                try:
                    self._explorer.join([*mode.paths, end], self._first_block)
                    break
                except UnmergeableError as error:
                    self._conflict = error
        else:
            self._modes.append(mode := _Mode(exit))
            if len(self._modes) > _MOST_MODES:
                self._give_up()
        mode.paths.append(end)
        mode.is_left, mode.is_entered = True, mode.is_entered or goes_on
        return mode, goes_on

    def _give_up(self) -> None:
        what = self._conflict.description() if self._conflict else "its variables keep changing"
        problem = (
            f"has a loop of dynamic length, in which {what}. Such a loop can change tensors and "
            "numbers, and append to a list of its own function tensors of one type that differ in "
            "at most one size"
        )
        self._tracer.give_up(Stuck(problem, [self._place]))

    def _dispatch(
        self,
        path: Path,
        joins: Sequence[Join],
        values: Sequence[Any],
        modes: Sequence[_Mode],
        is_after: bool = False,
    ) -> list[tuple[Path, _Mode]]:
        """A path for each of the modes, with Python's objects made from the carried values."""
        first, explorer, paths = self._modes[0], self._explorer, []

        def choose() -> _Mode:
            if is_after and first not in modes and self._size is not None and self._size <= 0:
                self._tracer.empty_loops.add(self._place)
                if self._place in self._tracer.plan.nonempty:
                    raise RuntimeError("a loop did not run, so the results would have other types")
                return first
            return next((x for x in modes[:-1] if values[0] == self._modes.index(x)), modes[-1])

        for end, mode in explorer.attempt(path, choose):
            if mode is None:
                paths.append((end, first))
                continue
            explorer.resume(end)
            at = self._modes.index(mode)
            joins[at].apply(values[self._spans(joins)[at]])
            explorer.exit = mode.exit
            paths.append((explorer.here(mode.paths[0].is_fatal), mode))
        return paths

    def _updated(
        self, joins: Sequence[Join], inputs: list[Any], ends: Sequence[Any], depth: int
    ) -> tuple[Path, Sequence[Any]]:
        """Whether to go on, and the carried values, at the one end of the body."""
        flat = []
        for end, mode, goes_on in ends:
            at, values = self._modes.index(mode), inputs.copy()
            values[: len(joins) > 1] = [at][: len(joins) > 1]
            parts = self._explorer.parts(joins[at], mode.paths.index(end), end)
            values[self._spans(joins)[at]] = map(_as_carried, parts)
            end = replace(end, known=self._tracer.known, is_fatal=False)
            flat.append((end, (int(goes_on), *values)))
        return self._explorer.merged_values(flat, depth)

    def _initial(self, joins: Sequence[Join], start: Path) -> list[Any]:
        values = self._explorer.parts(joins[0], 0, start)
        others = map(_unused, self._leaves(joins)[self._spans(joins)[0].stop :])
        return [*[0][: len(joins) > 1], *values, *others]


def _as_carried(value: Any) -> Any:
    if isinstance(value, torch.SymBool):
        return torch.sym_ite(value, 1, 0)
    return int(value) if isinstance(value, bool) else value


def _unused(leaf: Leaf) -> Any:
    """For a leaf of a mode that does not hold."""
    if leaf.shape is None:
        return leaf.kind(0)
    return torch.zeros([0 if size is None else size for size in leaf.shape], dtype=leaf.kind)
