"""Reads the memory plan back from the bytecode: which value lies where in an arena, and when."""

import bisect
import itertools
from collections.abc import Mapping
from dataclasses import dataclass

from rushlight.format.opcodes import Opcode
from rushlight.format.program import Method
from rushlight.report.dry_run import Run
from rushlight.report.steps import Step


@dataclass
class Block:
    """One value. Time is counted in steps, and the arenas lie end to end."""

    step: Step  # that writes it
    offset: int
    bytes: int
    start: int
    end: int  # the first step that no longer needs it, or that writes over it


@dataclass(frozen=True)
class Plan:
    blocks: list[Block]
    steps: int
    bytes: int  # of all arenas whose size is known
    unsized: int  # the number of the others

    def in_use(self) -> list[int]:
        """The bytes that hold a live value, at each step."""
        changes = [0] * (self.steps + 1)
        for block in self.blocks:
            changes[block.start] += block.bytes
            changes[block.end] -= block.bytes
        return list(itertools.accumulate(changes[:-1]))


def plan_of(method: Method, run: Run, steps: Mapping[int, Step]) -> Plan:
    slots, total, unsized = _slots(method, run)
    places = [place for place in run.path if place in steps]
    blocks: list[Block] = []
    held: dict[int, Block] = {}  # by buffer register
    for place in run.path:
        now, (opcode, a, b, _) = bisect.bisect_left(places, place), method.instructions[place]
        if opcode is Opcode.JUMP and a < place:
            top = bisect.bisect_left(places, a)
            for block in held.values():
                if block.start < top < block.end:  # the loop's next turn reads it again
                    block.end = now
        if opcode is Opcode.LOAD and b in held:
            held[b].end = max(held[b].end, now)
        if (step := steps.get(place)) is None:
            continue
        for register in step.reads:
            if register in held:
                held[register].end = now + 1
        if step.writes is not None and step.writes in slots:
            if earlier := held.get(step.writes):
                earlier.end = min(earlier.end, now)
            offset, room = slots[step.writes]
            size = room if step.written is None else step.written
            held[step.writes] = Block(step, offset, size, now, now + 1)
            blocks.append(held[step.writes])
    return Plan(blocks, len(places), total, unsized)


def _slots(method: Method, run: Run) -> tuple[dict[int, tuple[int, int]], int, int]:
    """The offset and room of each buffer register in an arena, and the two totals of a `Plan`."""
    sizes: dict[int, list[int | None]] = {}  # the branches of a `cond` each size its result's arena
    offsets: dict[int, dict[int, int | None]] = {}  # these two by the arena's own register
    for opcode, a, b, c in (method.instructions[place] for place in run.path):
        if opcode is Opcode.RESERVE:
            sizes.setdefault(a, []).append(run.registers[c])
            offsets.setdefault(a, {a: 0})
        elif opcode is Opcode.OFFSET and b in offsets:
            offsets[b][a] = run.registers[c]
    slots, total, unsized = {}, 0, 0
    for arena, reserved in sizes.items():
        if None in reserved:
            unsized += 1
            continue
        size, starts = max(x or 0 for x in reserved), [x or 0 for x in offsets[arena].values()]
        for register, start, end in zip(offsets[arena], starts, [*starts[1:], size], strict=True):
            slots[register] = total + start, end - start
        total += size
    return slots, total, unsized
