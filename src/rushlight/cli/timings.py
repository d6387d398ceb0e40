"""Times each instruction of a method, and joins the times to the program's debug information."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from time import perf_counter

from rushlight.cli.made_inputs import Call
from rushlight.format.bundle import Bundle
from rushlight.format.opcodes import Opcode
from rushlight.format.program import Method, OperatorKind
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


def time_steps(
    model: Model, program: Bundle, method: Method, call: Call, seconds: float
) -> tuple[dict[int, Timing], int]:
    """The median for each instruction that ran, in order, and the number of calls behind it."""
    samples: list[Counter[int]] = []
    end = perf_counter() + seconds
    while len(samples) < _FEWEST_CALLS or (perf_counter() < end and len(samples) < _MOST_CALLS):
        model.reset()
        events, registers = model._profile(method.name, call.args, call.kwargs)
        samples.append(Counter())
        for place, start, stop in events:
            samples[-1][place] += stop - start

    details, index = program.debug.details, program.executable.methods.index(method)
    steps = details["steps"][index] if "steps" in details else []
    origins = {step["instruction"]: step for step in steps}
    timings = {}
    for place, calls in Counter(place for place, _, _ in events).items():
        name, flops, size = _work(program, method, place, registers)
        origin = {k: v for k, v in origins.get(place, {}).items() if k != "instruction"}
        median = statistics.median(sample[place] for sample in samples) / 1e9
        timings[place] = Timing(
            name, calls, median, flops and flops * calls, size and size * calls, **origin
        )
    return timings, len(samples)


def _work(
    program: Bundle, method: Method, place: int, registers: Sequence[int]
) -> tuple[str, int | None, int | None]:
    """An instruction's name, FLOPs and bytes."""
    opcode, a, b, c = method.instructions[place]
    if opcode is Opcode.COPY:
        return "copy", 0, 2 * registers[c]
    operator = program.executable.operators[a]
    if operator.kind is OperatorKind.CONCATENATE:
        count, start = (b, c) if opcode is Opcode.OPN else (operator.inputs, b)
        rows, *widths = (registers[r] for r in method.arguments[start + 1 :: 2][: count + 1])
        return operator.name, 0, 2 * rows * sum(widths)
    costs = program.debug.details.get("operators")
    if operator.kind is OperatorKind.HOST or not costs:
        return operator.name, None, None
    first = b + 2 + operator.buffers
    sizes = [registers[r] for r in method.arguments[first : first + operator.sizes]]
    return operator.name, _evaluate(costs[a]["flops"], sizes), _evaluate(costs[a]["bytes"], sizes)


def _evaluate(polynomial: list[list[int]] | None, sizes: Sequence[int]) -> int | None:
    if polynomial is None:
        return None
    return sum(factor * math.prod(sizes[n] for n in rest) for factor, *rest in polynomial)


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
