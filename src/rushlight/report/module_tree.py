"""Shows the steps of a method under the modules that they came from."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from xml.etree.ElementTree import Element

from rushlight.report.markup import Content, bar, kind_of, tag
from rushlight.report.steps import StepInfo
from rushlight.report.wording import format_count

_OPEN_ROWS = 45  # groups are open at first until about this many rows show
_LONGEST_GROUP = 100  # rows; a longer one is split into runs


class Row(NamedTuple):
    number: int  # from 1, in the order of running
    step: StepInfo
    amount: float | None  # of what the bars measure


@dataclass(eq=False)
class _Group:
    name: str
    items: "list[_Group | Row]" = field(default_factory=list)
    is_open: bool = False

    def rows(self) -> Iterator[Row]:
        for item in self.items:
            yield from item.rows() if isinstance(item, _Group) else [item]


def module_tree(
    rows: Sequence[Row], measure: str, format_amount: Callable[[float], str]
) -> Element:
    root = _Group("", _tidied(_nested(rows)))
    _open_first(root)
    total = sum(row.amount or 0 for row in rows) or 1

    def amount(value: float | None) -> Element:
        return bar(value / total, format_amount(value)) if value else tag("span")

    def show(item: _Group | Row, label: str = "") -> Element:
        if isinstance(item, Row):
            return _step(item, label, amount(item.amount))
        if len(item.items) == 1:
            return show(item.items[0], item.name)
        inside = list(item.rows())
        name = tag("span", tag("b", item.name), tag("small", format_count(len(inside), "step")))
        summary = tag("summary", name, amount(sum(row.amount or 0 for row in inside)))
        return tag("details", summary, map(show, item.items), open="" if item.is_open else None)

    titles = ("Module and operator", "Fused", "Result", "Source", measure)
    heading = tag("div.step.heading", (tag("span", title) for title in titles))
    return tag("div.scroll", tag("div.tree", heading, map(show, root.items)))


def _step(row: Row, label: str, amount: Content) -> Element:
    step = row.step
    name = tag("span", tag(f"i.dot.{kind_of(step.operator)}"), label and [tag("b", label), " "])
    name.append(tag("small", step.operator))
    return tag(
        "div.step",
        name,
        tag("span.fused", ([tag("span", each), " "] for each in step.fused)),
        tag("code", step.result),
        tag("small", step.line),
        amount,
        title=f"Step {row.number}{f' in {step.module}' if step.module else ''}",
    )


def _nested(rows: Sequence[Row]) -> _Group:
    groups = {"": _Group("")}
    for row in rows:
        group, path = groups[""], ""
        for part in row.step.module.split(".") if row.step.module else ():
            path += f".{part}"
            if path not in groups:
                groups[path] = _Group(part)
                group.items.append(groups[path])
            group = groups[path]
        group.items.append(row)
    return groups[""]


def _tidied(group: _Group) -> list[_Group | Row]:
    """Its items, with a chain of lone modules as one, and a long list in runs."""
    for item in group.items:
        if isinstance(item, _Group):
            while len(item.items) == 1 and isinstance(only := item.items[0], _Group):
                item.name, item.items = f"{item.name}.{only.name}", only.items
            item.items = _tidied(item)
    if len(group.items) <= _LONGEST_GROUP:
        return group.items
    # The last run takes what is left over, so that none is a lone item.
    starts = range(0, len(group.items) - 1, _LONGEST_GROUP)
    ends = [*starts[1:], len(group.items)]
    runs = [_Group("", group.items[a:b]) for a, b in zip(starts, ends, strict=True)]
    for run in runs:
        numbers = [row.number for row in run.rows()]
        run.name = f"steps {min(numbers)} to {max(numbers)}"
    return [*runs]


def _open_first(root: _Group) -> None:
    """Of numbered layers, which tend to be alike, only the first is opened."""
    shown, pending = len(root.items), deque([root])
    while pending:
        groups = [x for x in pending.popleft().items if isinstance(x, _Group) and len(x.items) > 1]
        numbered = [group for group in groups if group.name.partition(".")[0].isdecimal()]
        for group in (group for group in groups if group not in numbered[1:]):
            if shown + len(group.items) <= _OPEN_ROWS:
                group.is_open, shown = True, shown + len(group.items)
                pending.append(group)
