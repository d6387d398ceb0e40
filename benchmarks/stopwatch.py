"""Times work by the clock and by the processor time that it used."""

import os
from time import perf_counter
from typing import NamedTuple


class Span(NamedTuple):
    elapsed: float
    cpu: float  # Of all threads, and of the child processes that have ended.


def _now() -> Span:
    return Span(perf_counter(), sum(os.times()[:4]))


class Stopwatch:
    def __init__(self) -> None:
        self._start = _now()

    def lap(self) -> Span:
        """The seconds since the start or the last lap."""
        start, self._start = self._start, _now()
        return Span(self._start.elapsed - start.elapsed, self._start.cpu - start.cpu)
