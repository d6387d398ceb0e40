"""Times each instruction of a method, and joins the times to the program's debug information."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rushlight.cli.made_inputs import Call
from rushlight.format.bundle import Bundle
from rushlight.format.program import Method
from rushlight.report.steps import Step, steps_of
from rushlight.report.trace import Event
from rushlight.runtime import Model

_FEWEST_CALLS = 3
_MOST_CALLS = 1000


class Timing(NamedTuple):
    """What one instruction, or all those of one operator, took in one call of the method."""

    step: Step  # with the work of all its calls
    calls: int
    seconds: float

    def as_json(self) -> dict[str, Any]:
        times = {"operator": self.step.operator, "calls": self.calls, "seconds": self.seconds}
        return times | self.step.as_json()


class Measurement(NamedTuple):
    timings: dict[int, Timing]  # the median for each instruction that ran, in order
    calls: int
    typical: list[Event]  # of the call whose whole time is the median
    registers: list[int]


def time_steps(
    model: Model, program: Bundle, method: Method, call: Call, seconds: float
) -> Measurement:
    runs: list[NDArray[np.int64]] = []
    end = perf_counter() + seconds
    while len(runs) < _FEWEST_CALLS or (perf_counter() < end and len(runs) < _MOST_CALLS):
        model.reset()
        events, registers = model._profile(method.name, call.args, call.kwargs)
        runs.append(np.array(events, np.int64).reshape(-1, 3))

    count = len(method.instructions)
    spent = np.array([np.bincount(run[:, 0], run[:, 2] - run[:, 1], count) for run in runs])
    medians, typical = np.median(spent, axis=0) / 1e9, np.argsort(spent.sum(1))[len(runs) // 2]
    steps, timings = steps_of(program, method, registers), {}
    for place, calls in Counter(place for place, _, _ in events).items():
        step = steps[place]
        flops, size = (amount and amount * calls for amount in (step.flops, step.bytes))
        whole = replace(step, flops=flops, bytes=size)
        timings[place] = Timing(whole, calls, float(medians[place]))
    return Measurement(timings, len(runs), runs[typical].tolist(), registers)


def by_operator(timings: Iterable[Timing]) -> list[Timing]:
    """The sums for each operator, slowest first, each with the origin of its first step."""
    groups: dict[str, list[Timing]] = {}
    for timing in timings:
        groups.setdefault(timing.step.operator, []).append(timing)
    return sorted(map(_total, groups.values()), key=lambda total: -total.seconds)


def _total(timings: list[Timing]) -> Timing:
    steps, calls, seconds = zip(*timings, strict=True)
    works = zip(*((step.flops, step.bytes) for step in steps), strict=True)
    flops, size = (None if None in amounts else sum(amounts) for amounts in works)
    return Timing(replace(steps[0], flops=flops, bytes=size), sum(calls), sum(seconds))
