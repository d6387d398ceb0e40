"""Works out the recorded memory plan at the sizes of one call, and draws it."""

import bisect
import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from rushlight.format.executable.program import Placement
from rushlight.report.dry_run import Run
from rushlight.report.markup import Content, figures, kind_of, legend, tag
from rushlight.report.steps import StepInfo
from rushlight.report.wording import format_count, format_size


@dataclass
class Block:
    """One value. Time is counted in steps, and the arenas lie end to end."""

    step: StepInfo  # that writes it
    offset: int
    bytes: int
    start: int
    end: int  # the first step that no longer needs it, or that writes over it


@dataclass(frozen=True)
class MemoryPlan:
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


def plan_of(placements: Iterable[Placement], run: Run, steps: Mapping[int, StepInfo]) -> MemoryPlan:
    places = [place for place in run.path if place in steps]
    numbers = {place: number for number, place in enumerate(places)}
    arenas: dict[int, list[Placement]] = {}
    for each in (each for each in placements if each.start in numbers):
        arenas.setdefault(each.arena, []).append(each)
    blocks, total, unsized = [], 0, 0
    for values in arenas.values():
        sizes = [run.registers[each.arena_bytes] for each in values]  # each branch has its own
        if None in sizes:
            unsized += 1
            continue
        latest: dict[int, Block] = {}  # by the register of its offset
        for each in values:
            step, start = steps[each.start], numbers[each.start]
            if earlier := latest.get(each.offset):
                earlier.end = min(earlier.end, start)
            offset, end = (
                total + (run.registers[each.offset] or 0),
                bisect.bisect_left(places, each.end),
            )
            latest[each.offset] = Block(step, offset, step.written or 0, start, end)
            blocks.append(latest[each.offset])
        total += max(size or 0 for size in sizes)
    return MemoryPlan(sorted(blocks, key=lambda block: block.start), len(places), total, unsized)


_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 1100, 260, 70, 10, 26
_NARROWEST_STEP = 2.0  # a longer plan scrolls


def memory_section(plan: MemoryPlan) -> Content:
    unsized = plan.unsized and tag(
        "p.note",
        f"Not drawn: {format_count(plan.unsized, 'arena')} whose size comes from data. "
        "The page of rushlight profile --html has the sizes of a real call.",
    )
    if not plan.bytes:
        return tag("p.note", "It needs no working memory.") if unsized == 0 else unsized
    totals = {
        "Arenas": format_size(plan.bytes),
        "Most in use at once": format_size(max(plan.in_use(), default=0)),
        "Without sharing": format_size(sum(block.bytes for block in plan.blocks)),
        "Values": str(len(plan.blocks)),
    }
    note = (
        "Each block is a value, from the step that writes it to the last that needs it. Weights, "
        "state, inputs, outputs and the threads' scratch lie elsewhere."
    )
    if plan.steps * _NARROWEST_STEP > _WIDTH - _LEFT:
        note += f" Scroll sideways for all {plan.steps} steps."
    picture = tag("div.scroll", _picture(plan))
    return figures(totals.items()), picture, legend(), tag("p.note", note), unsized or None


def _picture(plan: MemoryPlan) -> Element:
    across = max((_WIDTH - _LEFT) / max(plan.steps, 1), _NARROWEST_STEP)
    up, width, floor = _HEIGHT / plan.bytes, _LEFT + across * plan.steps, _TOP + _HEIGHT

    def rectangle(block: Block) -> Element:
        step = block.step
        said = (step.module, step.operator, step.result, format_size(block.bytes))
        return tag(
            f"rect.{kind_of(step.operator)}",
            tag("title", f"Step {block.start + 1}: {' · '.join(filter(None, said))}"),
            x=_LEFT + across * block.start,
            y=floor - up * (block.offset + block.bytes),
            width=across * (block.end - block.start) - min(across / 8, 1.5),
            height=max(up * block.bytes - 1, 0.75),
        )

    axes = []
    for quarter in range(5):
        y = floor - _HEIGHT * quarter / 4
        axes.append(tag("line.grid", x1=_LEFT, x2=width, y1=y, y2=y))
        size = format_size(plan.bytes * quarter / 4)
        axes.append(tag("text", size, x=_LEFT - 8, y=y + 4, text_anchor="end"))
    apart = next(n for n in (1, 2, 5, 10, 20, 50) if n * across >= 60)
    for number in range(apart, plan.steps, apart):
        x = _LEFT + across * (number - 0.5)
        axes.append(tag("text", str(number), x=x, y=floor + 18, text_anchor="middle"))
    axes.append(tag("text", "step", x=_LEFT - 8, y=floor + 18, text_anchor="end"))
    return tag(
        "svg.memory",
        axes,
        (rectangle(block) for block in plan.blocks if block.bytes),
        viewBox=f"0 0 {width:.0f} {floor + _BOTTOM}",
        style=f"min-width:{width if across == _NARROWEST_STEP else _WIDTH * 0.6:.0f}px",
        role="img",
        aria_label="The memory plan",
    )
