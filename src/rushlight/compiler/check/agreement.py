"""Decides whether two results are the same, but for rounding."""

import math
from collections.abc import Callable

import numpy as np

from rushlight.compiler.graph import Array

# Of a tensor's largest magnitude. A larger difference passes only if rounding can explain it: if it
# is within `_MARGIN` times what PyTorch's own result moves in one of `_NOISY_RUNS` disturbed runs.
_TOLERANCE = 2e-4
_MARGIN = 8
_NOISY_RUNS = 12


def agrees(actual: Array, expected: Array, rerun: Callable[[int | None], Array | None]) -> bool:
    """`rerun` gives `expected` again, with other rounding if given a seed, or None on failure."""
    error = difference(actual, expected)
    if error <= (_TOLERANCE * magnitude(expected) if expected.dtype.kind == "f" else 0):
        return True

    def moves(seed: int | None) -> bool:
        again = rerun(seed)
        return again is not None and _MARGIN * difference(again, expected) >= error

    # A result that moves undisturbed comes from something that the trace has frozen.
    return any(map(moves, range(_NOISY_RUNS))) and not moves(None)


def magnitude(x: Array) -> float:
    wide = np.abs(x.astype(np.float64))
    return float(wide.max(initial=0, where=np.isfinite(wide)))


def difference(actual: Array, expected: Array) -> float:
    """The largest of any element. It is infinite where only one is NaN, or the types differ."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return math.inf
    unequal = (actual != expected) & ((actual == actual) | (expected == expected))
    if not unequal.any():
        return 0.0
    with np.errstate(all="ignore"):
        gaps = np.abs(actual[unequal].astype(np.float64) - expected[unequal])
    largest = float(np.where(np.isnan(gaps), np.inf, gaps).max())
    return largest if expected.dtype.kind == "f" else max(largest, 1.0)


def describe_difference(name: str, actual: Array, expected: Array) -> str:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        ours, theirs = (f"{x.dtype}{list(x.shape)}" for x in (actual, expected))
        return f"{name} is {ours}, but should be {theirs}."
    return (
        f"{name} of shape {list(expected.shape)} differs by up to "
        f"{difference(actual, expected):.3g}, where its largest magnitude is "
        f"{magnitude(expected):.3g}."
    )
