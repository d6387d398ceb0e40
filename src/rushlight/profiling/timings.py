"""Times a model's load and calls, and each of its steps against the machine's limits."""

import statistics
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rushlight.format.executable.program import Method
from rushlight.format.rush.bundle import Bundle
from rushlight.profiling import roofline
from rushlight.profiling.synthetic_inputs import Call, InputMaker
from rushlight.report.steps import StepInfo, steps_of
from rushlight.report.trace import Event
from rushlight.runtime.model import Model

# Numbers of calls: `measure_latency` times them, and `profile` profiles them.
_FEWEST_TIMED = 5
_FEWEST_PROFILED, _MOST_PROFILED = 3, 1000


class Timing(NamedTuple):
    """What one instruction, or all those of one operator, took in one call of the method."""

    step: StepInfo  # with the work of all its calls
    calls: int
    seconds: float

    def as_json(self) -> dict[str, Any]:
        times = {"operator": self.step.operator, "calls": self.calls, "seconds": self.seconds}
        return times | self.step.as_json()


class Profile(NamedTuple):
    summary: dict[str, Any]  # as `rushlight profile --json` prints it
    typical: list[Event]  # of the call whose whole time is the median
    registers: list[int]


def profile(
    model: Model, program: Bundle, method: Method, maker: InputMaker, seconds: float
) -> Profile:
    threads, bound = model._threads, model.methods[method.name]
    peak_flops, bandwidth = roofline.flop_limit(threads), roofline.memory_limit(threads)
    call = maker.first_valid(model, lambda call: bound(*call.args, **call.kwargs))
    runs: list[NDArray[np.int64]] = []
    end = perf_counter() + seconds
    while len(runs) < _FEWEST_PROFILED or (perf_counter() < end and len(runs) < _MOST_PROFILED):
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
    peak_flops = max(peak_flops, roofline.flop_limit(threads))

    def rated(timing: Timing) -> dict[str, Any]:
        return timing.as_json() | _rates(timing, peak_flops, bandwidth)

    summary = {
        "method": method.name,
        "target": model._target,
        "threads": threads,
        "inputs": [each.to_json() for each in call.inputs],
        "calls": len(runs),
        "limits": {"flops_per_second": peak_flops, "bytes_per_second": bandwidth},
        "seconds": sum(timing.seconds for timing in timings.values()),
        "flops": sum(timing.step.flops or 0 for timing in timings.values()),
        "operators": [*map(rated, _by_operator(timings.values()))],
        "steps": [{"instruction": place} | rated(timing) for place, timing in timings.items()],
    }
    return Profile(summary, runs[typical].tolist(), registers)


def _rates(timing: Timing, peak_flops: float, bandwidth: float) -> dict[str, Any]:
    """The limit that counts is the one under which the work would take longer."""
    flops, size = (
        work / timing.seconds if work and timing.seconds else None
        for work in (timing.step.flops, timing.step.bytes)
    )
    share, limit = max(((flops or 0) / peak_flops, "flops"), ((size or 0) / bandwidth, "memory"))
    return {
        "flops_per_second": flops,
        "bytes_per_second": size,
        "limit": limit if share else None,
        "share_of_limit": share or None,
    }


def _by_operator(timings: Iterable[Timing]) -> list[Timing]:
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


class Latency(NamedTuple):
    target: str
    threads: int
    call: Call
    calls: int
    seconds: dict[str, float]


def measure_latency(
    load: Callable[[], Model], method: str, maker: InputMaker, seconds: float
) -> Latency:
    began = perf_counter()
    with load() as model:
        loading = perf_counter() - began
        bound, times = model.methods[method], []

        def timed(call: Call) -> None:
            model.reset()
            start = perf_counter()
            bound(*call.args, **call.kwargs)
            times.append(perf_counter() - start)

        call = maker.first_valid(model, timed)
        first, end = times.pop(), perf_counter() + seconds
        while len(times) < _FEWEST_TIMED or perf_counter() < end:
            timed(call)
        figures = {
            "load": loading,
            "first_call": first,
            "fastest": min(times),
            "median": statistics.median(times),
            "90th_percentile": statistics.quantiles(times, n=10, method="inclusive")[-1],
        }
        return Latency(model._target, model._threads, call, len(times), figures)
