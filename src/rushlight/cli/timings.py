"""Times each instruction of a method, and joins the times to the program's debug information."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rushlight.cli.made_inputs import Call
from rushlight.format.bundle import Bundle
from rushlight.format.program import Method
from rushlight.report.steps import steps_of
from rushlight.report.trace import Event
from rushlight.runtime import Model

_FEWEST_CALLS = 3
_MOST_CALLS = 1000


@dataclass(frozen=True)
class Timing:
    """What one instruction, or all those of one operator, took in one call of the method."""

    operator: str
    calls: int
    seconds: float
    flops: int | None = None
    bytes: int | None = None
    module: str = ""
    line: str = ""
    fused: list[str] = field(default_factory=list)
    result: str = ""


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
        origin = step.module, step.line, step.fused, step.result
        timings[place] = Timing(step.operator, calls, float(medians[place]), flops, size, *origin)
    return Measurement(timings, len(runs), runs[typical].tolist(), registers)


def by_operator(steps: Iterable[Timing]) -> list[Timing]:
    """The sums for each operator, slowest first, each with the origin of its first step."""
    totals: dict[str, Timing] = {}
    for step in steps:
        total = totals.setdefault(step.operator, step)
        if total is not step:
            totals[step.operator] = replace(
                total,
                calls=total.calls + step.calls,
                seconds=total.seconds + step.seconds,
                flops=step.flops if total.flops is None else total.flops + (step.flops or 0),
                bytes=step.bytes if total.bytes is None else total.bytes + (step.bytes or 0),
            )
    return sorted(totals.values(), key=lambda total: -total.seconds)
