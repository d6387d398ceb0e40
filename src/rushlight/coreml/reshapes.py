"""Writes the target shape of a reshape as constants, where that is possible.

MIL reads -1 as "what is left" and, where the rank stays the same, 0 as "the size that is there".
"""

from collections.abc import Iterator
from itertools import combinations, product

from rushlight.compiler.graph import Shape
from rushlight.compiler.graph.ops.views import reshape_groups
from rushlight.compiler.symbolic import Expr, Facts
from rushlight.coreml.program import MAX_RANK, Var


def constant_reshape(
    x: Var, old: Shape, new: Shape, facts: Facts, may_copy_sizes: bool
) -> Var | None:
    old, new = old or (1,), new or (1,)
    if old == new:
        return x
    if sum(isinstance(size, Expr) for size in new) <= 1:
        return x.reshape(*(-1 if isinstance(size, Expr) else size for size in new))
    if _squeezed(old) == _squeezed(new):
        return _move_ones(x, old, new)
    if not may_copy_sizes:
        return None
    return _with_zeros(x, old, new) or _group_by_group(x, old, new, facts)


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _axes_of_ones(shape: Shape) -> tuple[int, ...]:
    return tuple(axis for axis, size in enumerate(shape) if size == 1)


def _move_ones(x: Var, old: Shape, new: Shape) -> Var:
    if old == new:
        return x
    for short, long, kind in ((old, new, "expand_dims"), (new, old, "squeeze")):
        for axes in combinations(_axes_of_ones(long), max(len(long) - len(short), 0)):
            if short == tuple(size for axis, size in enumerate(long) if axis not in axes):
                return x.apply(kind, axes=axes)
    return x.apply("squeeze", axes=_axes_of_ones(old)).apply("expand_dims", axes=_axes_of_ones(new))


def _spread(shape: Shape, rank: int) -> Iterator[Shape]:
    """Every way to bring a shape to a rank with ones."""
    for axes in combinations(range(rank), len(shape)):
        yield tuple(shape[axes.index(axis)] if axis in axes else 1 for axis in range(rank))


def _with_zeros(x: Var, old: Shape, new: Shape) -> Var | None:
    """Ones are added on both sides, until all the dynamic sizes but one face their equals."""
    choices = []
    for rank in range(1, MAX_RANK + 1):
        for source, target in product(_spread(_squeezed(old), rank), _spread(_squeezed(new), rank)):
            sizes = [
                b if isinstance(b, int) else 0 if a is b else -1
                for a, b in zip(source, target, strict=True)
            ]
            if sizes.count(-1) <= 1:
                choices.append(((source != old) + (target != new), source, target, sizes))
    if not choices:
        return None
    _, source, target, sizes = min(choices, key=lambda choice: choice[0])
    if -1 not in sizes:
        sizes[max(axis for axis, size in enumerate(sizes) if size == 0)] = -1
    return _move_ones(_move_ones(x, old, source).reshape(*sizes), target, new)


def _group_by_group(x: Var, old: Shape, new: Shape, facts: Facts) -> Var | None:
    """Each step merges or splits one run of dimensions, and so has its own -1."""
    groups = reshape_groups(facts, old, new)
    parts = [[old[axis] for axis in before] for before, _ in groups]
    shape = old
    for n in sorted(range(len(groups)), key=lambda n: len(groups[n][1]) - len(groups[n][0])):
        parts[n] = [new[axis] for axis in groups[n][1]]
        target = tuple(size for part in parts for size in part)
        if target != _squeezed(shape):
            if (step := _with_zeros(x, shape, target)) is None:
                return None
            x, shape = step, target
    return _move_ones(x, shape, new)
