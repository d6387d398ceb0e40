"""Writes one call in the Trace Event Format, which Perfetto and chrome://tracing open."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from rushlight.report.markup import kind_of
from rushlight.report.steps import StepInfo

Event = tuple[int, int, int]  # an instruction, and its start and end in nanoseconds


def trace(name: str, method: str, events: Sequence[Event], steps: Mapping[int, StepInfo]) -> str:
    """Each step is a slice, within a slice for each module around it and one for the method."""
    slices: list[dict[str, Any]] = []
    around: list[dict[str, Any]] = []  # the slices that hold the latest step, outermost first
    began = events[0][1] if events else 0
    for place, start, end in events:
        step = steps[place]
        names = [method, *filter(None, step.module.split("."))]
        shared = 0
        while shared < min(len(names), len(around)) and around[shared]["name"] == names[shared]:
            shared += 1
        opened = [{"name": each, "cat": "module", "ts": start} for each in names[shared:]]
        around[shared:] = opened
        own: dict[str, Any] = {"name": step.operator, "cat": kind_of(step.operator), "ts": start}
        own["args"] = step.as_json()
        slices += (*opened, own)
        for each in (*around, own):
            each["dur"] = end - each["ts"]
    for each in slices:  # in microseconds
        each.update(ph="X", pid=1, tid=1, ts=(each["ts"] - began) / 1e3, dur=each["dur"] / 1e3)
    title = {"name": "process_name", "ph": "M", "pid": 1, "args": {"name": name}}
    return json.dumps({"traceEvents": [title, *slices], "displayTimeUnit": "ns"})
