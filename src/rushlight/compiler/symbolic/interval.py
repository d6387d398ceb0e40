"""Closed ranges of integers, either end of which may be infinite."""

from math import inf
from typing import Any, NamedTuple


class Interval(NamedTuple):
    low: Any  # an integer or -inf; a Fraction while a polynomial is being summed
    high: Any


UNBOUNDED = Interval(-inf, inf)
NATURAL = Interval(0, inf)

# Bounds past this say nothing about int64 values, and would grow without end in long products.
_LIMIT = 2**128


def _widened(low: Any, high: Any) -> Interval:
    return Interval(
        -inf if low < -_LIMIT else min(low, _LIMIT), inf if high > _LIMIT else max(high, -_LIMIT)
    )


def add(a: Interval, b: Interval) -> Interval:
    return _widened(a.low + b.low, a.high + b.high)


def multiply(a: Interval, b: Interval) -> Interval:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return _widened(min(corners), max(corners))


def floor_divide(a: Interval, b: Interval) -> Interval:
    """Over the divisors other than 0."""
    if b.low < 0:
        largest = max(abs(a.low), abs(a.high))
        return Interval(-largest, largest)
    divisors = (max(b.low, 1), max(b.high, 1))
    corners = [
        x if abs(x) == inf else -(x < 0) if y == inf else x // y for x in a for y in divisors
    ]
    return Interval(min(corners), max(corners))


def modulo(a: Interval, b: Interval) -> Interval:
    if b.low < 0:
        return Interval(b.low + 1, max(b.high - 1, 0))
    high = max(b.high - 1, 0)
    return Interval(0, min(a.high, high) if a.low >= 0 else high)


def minimum(a: Interval, b: Interval) -> Interval:
    return Interval(min(a.low, b.low), min(a.high, b.high))


def maximum(a: Interval, b: Interval) -> Interval:
    return Interval(max(a.low, b.low), max(a.high, b.high))


def union(a: Interval, b: Interval) -> Interval:
    return Interval(min(a.low, b.low), max(a.high, b.high))


def intersection(a: Interval, b: Interval) -> Interval:
    return Interval(max(a.low, b.low), min(a.high, b.high))
