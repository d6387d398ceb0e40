"""Finds sizes that meet a method's constraints, near those that are wanted."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

Name = TypeVar("Name")  # a symbol, or its name in a file

_LARGEST_TRIED = 4096
_LARGEST_CONSTANT = 1 << 20


def move(
    sizes: Mapping[Name, int],
    name: Name,
    values: Iterable[int],
    count_broken: Callable[[dict[Name, int]], int],
) -> dict[Name, int]:
    """Sets one size to the first value that breaks no constraint, or else to the first that breaks
    the fewest. It stays as it is unless that is fewer than it breaks now.
    """
    best = dict(sizes)
    fewest = count_broken(best)
    for value in values:
        if not (broken := count_broken(moved := {**sizes, name: value})):
            return moved
        if broken < fewest:
            best, fewest = moved, broken
    return best


def nearest_valid(
    aims: Mapping[Name, int],
    free: Iterable[Name],
    count_broken: Callable[[dict[Name, int]], int],
    constants: Iterable[int] = (),
) -> dict[Name, int]:
    """Moves the `free` sizes in turn. A constraint on several of them may stay broken.

    Every small value is tried, and of the large ones those just past one of the `constants`. A size
    becomes 1, for which a model may take another path, only if nothing else will do.
    """
    large = {n + step for n in constants if n <= _LARGEST_CONSTANT for step in range(-1, 65)}
    values = {n for n in (*range(_LARGEST_TRIED + 1), *large) if n > 0}
    sizes = dict(aims)
    for name in free:
        if count_broken(sizes):
            aim = aims[name]
            nearest = sorted(values, key=lambda n: (n < 2 <= aim, abs(n - aim), n))
            sizes = move(sizes, name, nearest, count_broken)
    return sizes
