"""Puts the report together, as one page of HTML that needs no other file and no network."""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping
from importlib import resources
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, tostring

from rushlight.format.executable.opcodes import Opcode
from rushlight.format.executable.program import Method, Placement
from rushlight.format.executable.weight_form import narrowest_form
from rushlight.format.rush.bundle import Bundle
from rushlight.report.dry_run import Run
from rushlight.report.markup import Content, bar, figures, table, tag
from rushlight.report.memory import memory_section, plan_of
from rushlight.report.module_tree import Row, module_tree
from rushlight.report.steps import StepInfo, steps_of
from rushlight.report.time_section import time_section
from rushlight.report.wording import format_dims, format_seconds, format_size, format_type


class ReportedCall(NamedTuple):
    """The call that the report's figures for a method describe."""

    sizes: dict[str, int]
    run: Run | None  # None if no sizes were found that it accepts
    profile: dict[str, Any] | None = None


def page(name: str, program: Bundle, calls: Mapping[str, ReportedCall]) -> str:
    """The report on the methods that are in `calls`."""
    description = program.describe()
    methods = [method for method in program.executable.methods if method.name in calls]
    sections: list[Content] = []
    links: list[Content] = []
    for number, method in enumerate(methods):
        parts = list(_method_parts(program, method, calls[method.name]))
        sections.append(tag("h2", tag("code", method.name), id=f"method-{number}"))
        sections += (_section(title, f"{title}-{number}", content) for title, content in parts)
        links.append(tag("a", tag("code", method.name), href=f"#method-{number}"))
        if len(methods) == 1:
            links += (tag("a", title, href=f"#{title}-{number}") for title, _ in parts)
    sections.append(tag("h2", "The file"))
    for title, content in _file_parts(program, description):
        sections.append(_section(title, title, content))
        links.append(tag("a", title, href=f"#{title}"))

    form = description["weights"]["form"]
    totals = {
        f"Weights, {form}" if form else "Weights": format_size(description["weights"]["bytes"]),
        "Methods": str(len(description["methods"])),
        "Distinct operators": str(len(description["operators"])),
        "Machine code": format_size(sum(len(image.code) for image in program.executable.images)),
        "Targets": ", ".join(description["targets"]),
    }
    header = tag("header", tag("p", "Rushlight report"), tag("h1", name), figures(totals.items()))
    search = tag("input", type="search", placeholder="Filter", aria_label="Filter", hidden="")
    return _document(name, [header, tag("nav", tag("div", links), search), tag("main", sections)])


def _document(title: str, body: Content) -> str:
    style, script = Element("style"), Element("script")
    style.text = resources.files(__package__).joinpath("page.css").read_text("utf-8")
    script.text = resources.files(__package__).joinpath("page.js").read_text("utf-8")
    digest = base64.b64encode(hashlib.sha256(script.text.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = (
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        style,
    )
    root = tag("html", tag("head", head), tag("body", body, script), lang="en")
    return f"<!DOCTYPE html>\n{tostring(root, encoding='unicode', method='html')}\n"


def _section(title: str, anchor: str, content: Content) -> Element:
    return tag("section", tag("h3", title), content, id=anchor)


def _method_parts(
    program: Bundle, method: Method, call: ReportedCall
) -> Iterator[tuple[str, Content]]:
    sizes, run, profile = call
    if run is None:
        where = tag("p.note", "No sizes were found that it accepts. Give some with --dims.")
    else:
        where = tag("p.note", "At ", tag("code", format_dims(sizes)), ".") if sizes else tag("p")
    if profile:
        yield "Time", (where, time_section(profile))
    yield "Signature", _signature(method)
    yield "Constraints", _constraints(program, method)
    steps = steps_of(program, method, run.registers if run else [None] * method.scalars)
    yield "Steps", (where, _steps(method, call, steps))
    yield "Memory", (where, _memory(program, method, run, steps) if run else None)


def _memory(program: Bundle, method: Method, run: Run, steps: Mapping[int, StepInfo]) -> Content:
    if (recorded := program.debug.details.get("memory")) is None:
        return tag("p.note", "This file does not record its plan. Compile the model again for one.")
    placements = (Placement(*each) for each in recorded[program.executable.methods.index(method)])
    return memory_section(plan_of(placements, run, steps))


def _signature(method: Method) -> Content:
    rows = [
        (
            "input, written to" if own.mutated else "input",
            tag("code", tag("b", each.name)),
            tag("code", str(each), None if each.value is None else f" = {each.value}"),
        )
        for each, own in zip(method.signature.inputs, method.inputs, strict=True)
    ]
    rows += (
        ("output", tag("code", tag("b", x.name)), tag("code", str(x)))
        for x in method.signature.outputs
    )
    return table(("Role.quiet", "Name", "Type"), rows)


def _constraints(program: Bundle, method: Method) -> Content:
    recorded = program.debug.details.get("constraints")
    if recorded is None:
        found = [(text, 0, "") for text in method.signature.constraints]
    else:
        found = recorded[program.executable.methods.index(method)]
    rows = [
        (tag("code", tag("b", text), f" if {case}" if case else None), program.debug.sites[site])
        for text, site, case in found
    ]
    note = "Dimensions with one name must be equal. " + (
        "A call that breaks a rule is a ShapeError." if rows else "There is no other rule."
    )
    return table(("Rule", "Required by"), rows) if rows else None, tag("p.note", note)


def _steps(method: Method, call: ReportedCall, steps: Mapping[int, StepInfo]) -> Iterator[Content]:
    """A tree for the case that these sizes take, and a closed one for each of the others."""
    _, run, profile = call
    ends = [n for n, each in enumerate(method.instructions) if each.opcode is Opcode.RETURN]
    numbers = {p: n for n, p in enumerate((p for p in (run.path if run else ()) if p in steps), 1)}
    amounts: dict[int, float | None] = {place: steps[place].flops for place in numbers}
    if profile:
        amounts = {row["instruction"]: row["seconds"] for row in profile["steps"]}
    names = [*reversed(method.signature.cases), "other sizes"]
    taken, others = run.path[-1] if run else ends[-1], []
    for start, end, name in zip([0, *ends], ends, names, strict=False):
        places = enumerate((place for place in steps if start <= place < end), 1)
        rows = [Row(numbers.get(p, n), steps[p], amounts.get(p)) for n, p in places]
        if profile:
            tree = module_tree(rows, "Time", format_seconds)
        else:
            tree = module_tree(rows, "Arithmetic", lambda flops: format_size(flops, "FLOP"))
        if end == taken:
            yield tree
        else:
            others.append(tag("details.case", tag("summary", "For ", tag("code", name)), tree))
    yield others


def _file_parts(program: Bundle, description: dict[str, Any]) -> Iterator[tuple[str, Content]]:
    if weights := program.executable.weights:
        sizes = {each: each.bytes for each in weights}
        largest = max(sizes.values()) or 1
        by_type: Counter[str] = Counter()
        for weight, size in sizes.items():
            form = narrowest_form([weight.key])  # integers are packed several to a word
            by_type[form.value if form else weight.dtype] += size
        rows = [
            (
                tag("code", weight.key),
                tag("code", format_type({"dtype": weight.dtype, "shape": weight.shape})),
                bar(size / largest, format_size(size)),
            )
            for weight, size in Counter(sizes).most_common()
        ]
        note = (
            "A key with a suffix, such as :panels, was packed, folded or narrowed for its kernel."
        )
        if program.weights_file:
            note += f" The weights are in {program.weights_file}."
        totals = figures((dtype, format_size(size)) for dtype, size in (+by_type).most_common())
        yield "Weights", (totals, table(("Key", "As stored", "Size"), rows), tag("p.note", note))
    if state := description["state"]:
        listed = [(tag("code", each["name"]), tag("code", format_type(each))) for each in state]
        yield "State", table(("Name", "Type"), listed)
    if attachments := description["attachments"]:
        named = [(tag("code", each["name"]), format_size(each["bytes"])) for each in attachments]
        yield "Attachments", table(("Name", "Size.number"), named)
    if operators := sorted(description["operators"], key=lambda each: -each["calls"]):
        counts = [
            (x["name"], "any" if x["inputs"] is None else str(x["inputs"]), str(x["calls"]))
            for x in operators
        ]
        yield "Operators", table(("Operator", "Inputs.number", "Steps.number"), counts)
