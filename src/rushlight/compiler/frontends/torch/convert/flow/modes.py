"""Lets paths whose states cannot all be merged go through one point of the graph.

Such states, as None on some paths and a tensor on others, are separate *modes*. What passes the
point is a number that says which mode holds, and the leaves of every mode.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Any

import torch

from rushlight.compiler.frontends.torch.convert.flow.join import Join, Leaf, UnmergeableError
from rushlight.compiler.frontends.torch.convert.flow.paths import Explorer, Path, forks_of
from rushlight.compiler.frontends.torch.convert.syntax.statements import Exit


@dataclass(eq=False)
class Mode:
    exit: Exit
    paths: list[Path] = field(default_factory=list)
    is_open: bool = True  # whether other paths may join it


class Modes:
    def __init__(self, explorer: Explorer, first_block: int) -> None:
        self._explorer, self._first_block = explorer, first_block
        self.all: list[Mode] = []
        self.joins: list[Join] = []  # as of the last `settle`
        self.conflict: UnmergeableError | None = None  # the last

    def add(self, path: Path, exit: Exit) -> Mode:
        """To the first mode that it can be merged with."""
        for mode in (x for x in self.all if x.exit is exit and x.is_open):
            try:
                self._explorer.join([*mode.paths, path], self._first_block)
                break
            except UnmergeableError as error:
                self.conflict = error
        else:
            self.all.append(mode := Mode(exit))
        mode.paths.append(path)
        return mode

    def settle(self) -> None:
        self.joins = [self._explorer.join(mode.paths, self._first_block) for mode in self.all]

    @property
    def leaves(self) -> list[Leaf]:
        """The mode's number, if there are several, and then the leaves of each."""
        number = [Leaf(int, int, is_natural=True)] if len(self.joins) > 1 else []
        return [*number, *(leaf for join in self.joins for leaf in join.leaves)]

    def _span(self, at: int) -> slice:
        ends = accumulate((len(x.leaves) for x in self.joins), initial=int(len(self.joins) > 1))
        return slice(*list(pairwise(ends))[at])

    def values(
        self, path: Path, mode: Mode, others: Sequence[Any] | None = None
    ) -> tuple[Path, list[Any]]:
        """Of all the leaves, on one path. Those of other modes are zeros, or else `others`."""
        at = self.all.index(mode)
        span, parts = (
            self._span(at),
            self._explorer.parts(self.joins[at], mode.paths.index(path), path),
        )
        if others is None:
            others = [
                None if span.start <= n < span.stop else _zeros(x)
                for n, x in enumerate(self.leaves)
            ]
        values = [*others[: span.start], *map(_as_integer, parts), *others[span.stop :]]
        if len(self.joins) > 1:
            values[0] = at
        return replace(path, known=self._explorer.tracer.known, is_fatal=False), values

    def which(self, values: Sequence[Any], modes: Sequence[Mode]) -> Mode:
        """Branches on which of some modes holds."""
        return next((x for x in modes[:-1] if values[0] == self.all.index(x)), modes[-1])

    def dispatch(
        self, path: Path, values: Sequence[Any], choose: Callable[[], Mode]
    ) -> list[tuple[Path, Mode | None]]:
        """A path for each mode that may be chosen, with Python's objects made from the values."""
        explorer, paths = self._explorer, []
        for end, mode in explorer.attempt(path, choose):
            if mode is not None:
                explorer.resume(end)
                self.joins[at := self.all.index(mode)].apply(values[self._span(at)])
                explorer.exit = mode.exit
                end = explorer.here(mode.paths[0].is_fatal)
            paths.append((end, mode))
        return paths


def funnelled(explorer: Explorer, paths: Sequence[Path], depth: int) -> list[Path]:
    """One path for each mode, if that is far fewer. A branch merges only its own two sides."""
    forks, plan = forks_of(paths, depth), explorer.tracer.plan
    if any(fork.place in plan.plain or fork.place in plan.unmerged for fork in forks):
        return list(paths)
    modes = Modes(explorer, min(fork.sides[0] for fork in forks))
    sorted_paths = []
    for path in paths:
        sorted_paths.append((path, modes.add(path, path.exit)))
        if 2 * len(modes.all) > len(paths):
            return list(paths)
    modes.settle()
    flat = [(end, tuple(x)) for end, x in (modes.values(*pair) for pair in sorted_paths)]
    merged, values = explorer.merged_values(flat, depth)
    start = replace(merged, heap=paths[0].heap, exit=Exit.NONE)
    return [end for end, _ in modes.dispatch(start, values, lambda: modes.which(values, modes.all))]


def _as_integer(value: Any) -> Any:
    if isinstance(value, torch.SymBool):
        return torch.sym_ite(value, 1, 0)
    return int(value) if isinstance(value, bool) else value


def _zeros(leaf: Leaf) -> Any:
    if leaf.shape is None:
        return leaf.kind(0)
    return torch.zeros([0 if size is None else size for size in leaf.shape], dtype=leaf.kind)
