"""Writes the source of a random module, with nested branches and loops on sizes and on data.

A method declares a few variables, updates them in its statements, and returns a value that depends
on them all. Every loop ends: it has a fixed sequence, or it takes a step towards its end before
anything can `continue`.
"""

import ast
import random
from collections import Counter
from dataclasses import replace

from tests.random_programs.expressions import ROUNDING
from tests.random_programs.scope import Scope, Variable

WIDTH = 4
MAX_DEPTH, MAX_LOOPS = 3, 2
# Ends each message of the model's own, so that the judge can tell it from any other.
OWN_MESSAGE = "is not supported here"

_HEADER = """\
import math
from math import floor

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


"""
_INIT = f"""\
def __init__(self):
    super().__init__()
    self.linear = nn.Linear({WIDTH}, {WIDTH})
    self.offset = nn.Parameter(torch.zeros({WIDTH}))"""

_NAMES = {"rows": "out", "row": "h", "line": "z", "int": "count", "float": "score", "test": "found"}
_STARTS = {
    "rows": ["x.clone()", "torch.zeros_like(x)", "x * {factor}", "x[:1].clone()"],
    "row": ["x.new_zeros(x.shape[1])", "torch.ones(x.size(1))", "x.sum(0)", "x[0].clone()"],
    "line": ["y.clone()", "torch.zeros(len(x))", "x.sum(1)"],
    "int": ["0", "0", "1", "{size}"],
    "float": ["0.0", "1.0", "{size} / 2"],
    "total": ["0", "0.0"],
    "test": ["False", "{test}"],
}
_ASSIGNMENTS = {
    "rows": [
        "{V} = {V} {sign} {row}",
        "{V} = {V} * {factor} + {number}",
        "{V} = torch.cat([{V}, {row}.unsqueeze(0)])",
        "{V} = torch.cat(({row}[None], {V}[:{bound}]), dim=0)",
        "{V} = F.pad({V}, (0, 0, 0, -len({V}) % {step}))",
        "{V} = {V}[:{size}] + {row}",
    ],
    "row": [
        "{V} = {V} {sign} {row}",
        "{V} = {V} {sign} {row}",
        "{V} = {V} * {factor} + {row}",
        "{V} = torch.maximum({V}, {row}) - 1",
        "{V} = {V} {sign} {number}",
        "{V} = ({V} + {row}).clamp(-4, 4)",
    ],
    "line": [
        "{V} = {V} {sign} {number}",
        "{V} = torch.cat([{V}, {scalar}.reshape(1)])",
        "{V} = F.pad({V}, (0, {small}), value={level})",
    ],
    "int": ["{V} += 1", "{V} += {int}", "{V} = {V} * 2 % 7 + 1", "{V} = max({V}, {int})"],
    "float": ["{V} += {float}", "{V} *= 0.5", "{V} = min({V}, {float})", "{V} -= {small}"],
    "total": ["{V} += {scalar}", "{V} = {V} + {scalar}", "{V} = {V} - {scalar} * {factor}"],
    "test": ["{V} = True", "{V} = not {V}", "{V} = {V} or {test}"],
}
# These may make the variable a view of another.
_REBINDINGS = {
    "rows": ["{V} = {V}[-{bound}:]", "{V} = {V}[:({V}.shape[0] + 1) // 2]", "{V} = {rows}"],
    "row": ["{V} = {row}"],
    "line": ["{V} = {V}[::2]", "{V} = {V}[:{size}]", "{V} = {line}"],
}
# `{new}` is a fresh row, as PyTorch leaves undefined a write that overlaps what it reads.
_WRITES = {
    "rows": [
        "{V}[0] = {row}",
        "{V}[-1] += {row}",
        "{V}[{int} % len({V})] = {row}",
        "{V}[:{size}] *= {factor}",
        "{V}[:, 0] = {int}",
        "{V}[{V} > {small}] = {level}",
        "{V} += {new}",
        "{V}.clamp_(min={level})",
    ],
    "row": ["{V} += {row}", "{V}.add_({new})", "{V}[0] = {number}", "{V}[1:] -= 1", "{V}.relu_()"],
    "line": ["{V}[-1] = {number}", "{V}[{int} % {V}.numel()] += 1", "{V}.mul_({factor})"],
    "element": ["{V} = {number}", "{V} += {number}"],
}
_AS_ROW = {
    "rows": ["{V}.sum(0)"],
    "line": ["{V}.sum()", "{V}.cumsum(0).sum()"],
    "test": ["(1 if {V} else 0)", "int({V})"],
}
_COMPREHENSIONS = [
    ("row", "torch.stack([{new} for {header}]).sum(0)"),
    ("row", "sum({new} for {header})"),
    ("rows", "torch.stack([{row} for {header}])"),
    ("rows", "torch.cat([{rows}[:2] + {row} for {header}], dim=0)"),
    ("line", "torch.stack([{scalar} for {header}])"),
    ("int", "sum(1 for {header} if {test})"),
    ("int", "len([{row} for {header} if {test}])"),
    ("int", "max([{int} for {header}])"),
    ("test", "any({test} for {header})"),
]


def _indent(lines):
    return [f"    {line}" for line in lines]


class _Writer:
    """Each method that writes statements takes a scope, and gives lines."""

    def __init__(self, rng):
        self.rng = rng
        self.budget = rng.choice([2, 3, 3, 4, 4, 5])  # of compound statements
        self.names = Counter()
        self.helpers = []

    def chance(self, probability):
        return self.rng.random() < probability

    def name(self, stem):
        self.names[stem] += 1
        return stem if self.names[stem] == 1 else f"{stem}{self.names[stem]}"

    def forward(self, has_weights):
        inputs = Variable("y", "line", self.chance(0.2)), Variable("x", "rows", self.chance(0.4))
        returns = self.rng.choice([("row",), ("rows",), ("rows", "row"), ("row", "line")])
        scope, lines = Scope(self.rng, has_weights, inputs, returns), []
        if self.chance(0.5):
            lines.append(self.rng.choice(["n = x.shape[0]", "n, _ = x.shape", "n = len(x)"]))
            scope = scope.plus(Variable("n", "size"))
        for kind in ["row", *self.rng.sample(list(_STARTS), self.rng.randint(1, 2))]:
            is_writable = kind in _WRITES and self.chance(0.4)
            variable = Variable(self.name(_NAMES.get(kind, kind)), kind, True, is_writable)
            lines.append(f"{variable.text} = {scope.choose(_STARTS[kind])}")
            scope = scope.plus(variable)
        while self.budget > 0:
            lines += self.compound(scope)
            if self.chance(0.25):
                lines += self.update(scope)
        return ["def forward(self, x, y):", *_indent([*lines, self.last_return(scope)])]

    def last_return(self, scope):
        first = scope.of_kind("row")[0]
        terms = [
            scope.choose(_AS_ROW.get(variable.kind, ["{V}"]), V=variable.text)
            for variable in scope.variables
            if variable.assignable and variable != first
        ]
        row = f"({' + '.join([first.text, *terms])})"
        values = [row if kind == "row" else scope.pick(kind).text for kind in scope.returns]
        if "row" not in scope.returns:
            values[0] = f"({values[0]} + {row})"
        if not scope.in_helper and self.chance(0.25):
            values[0] = scope.choose(ROUNDING, value=values[0])
        return f"return {', '.join(values)}"

    def block(self, scope):
        scope = replace(scope, depth=scope.depth + 1)
        lines = self.update(scope)
        if self.budget > 0 and scope.depth < MAX_DEPTH and self.chance(0.6):
            nested = self.compound(scope)
            lines = self.rng.choice([nested + lines, lines + nested, nested])
        elif self.chance(0.25):
            lines += self.update(scope)
        return _indent(lines)

    def update(self, scope):
        variable = self.rng.choice([v for v in scope.variables if v.assignable or v.writable])
        templates = []
        if variable.assignable:
            templates += _ASSIGNMENTS[variable.kind]
        if variable.writable:
            templates += 2 * _WRITES[variable.kind]
        else:
            templates += _REBINDINGS.get(variable.kind, [])
        return [scope.choose(templates, V=variable.text, new=f"({scope.fresh('row')})")]

    def consume(self, scope, kind, value):
        """A statement through which `value` reaches the result."""
        targets = [v for v in scope.of_kind(kind) if v.assignable and not v.writable]
        if targets and kind not in ("row", "total") and self.chance(0.7):
            return f"{self.rng.choice(targets).text} = {value}"
        target = self.rng.choice([v for v in scope.of_kind("row") if v.assignable]).text
        term = scope.choose(_AS_ROW.get(kind, ["{V}"]), V=f"({value})")
        return f"{target} = {target} + {term}"

    def compound(self, scope):
        self.budget -= 1
        weights = {self.branch: 6, self.leave: 6 if scope.loops else 2, self.check: 2}
        weights[self.selection] = 1
        if not scope.in_helper:
            weights[self.call] = 1.5
        if scope.loops < MAX_LOOPS:
            loops = {self.for_loop: 5, self.while_loop: 3, self.collection: 2.5}
            loops |= {self.optional: 1.5, self.comprehension: 1.5}
            weights |= {write: weight / (1 + 2 * scope.loops) for write, weight in loops.items()}
        return self.rng.choices(list(weights), list(weights.values()))[0](scope)

    def branch(self, scope):
        lines = [scope.fill("if {test}:", 2), *self.block(scope)]
        if self.chance(0.25):
            lines += [scope.fill("elif {test}:"), *self.block(scope)]
        if self.chance(0.5):
            lines += ["else:", *self.block(scope)]
        return lines

    def leave(self, scope):
        if scope.loops and self.chance(0.85):
            jump = self.rng.choice(["break", "continue"])
        else:
            jump = "return " + ", ".join(f"({scope.expression(kind)})" for kind in scope.returns)
        before = self.update(scope) if self.chance(0.3) else []
        return [scope.fill("if {test}:"), *_indent([*before, jump]), *self.update(scope)]

    def check(self, scope):
        templates = [
            'assert {usual}, "this input {tail}"',
            'assert {usual}, f"a length of {{length}} {tail}"',
            'if not {usual}:\n    raise ValueError("this input {tail}")',
            'if not {usual}:\n    raise RuntimeError(f"a length of {{length}} {tail}")',
            "assert {usual}",
        ]
        return [*scope.choose(templates, 0, tail=OWN_MESSAGE).splitlines(), *self.update(scope)]

    def selection(self, scope):
        """Rows that are picked by their values, of which there may be none."""
        kept = self.name("kept")
        masks = ["{ROWS}[{ROWS}[:, 0] > {level}]", "{ROWS}[{ROWS}.sum(1) {compare} {level}]"]
        tests = ["{V}.numel() > 0", "len({V})", "{V}.shape[0] >= {small}", "{V}.size(0) != 0"]
        lines = [f"{kept} = {scope.choose(masks)}", f"if {scope.choose(tests, V=kept)}:"]
        lines += _indent([self.consume(scope, "rows", kept)])
        return lines + (["else:", *self.block(scope)] if self.chance(0.4) else [])

    def call(self, scope):
        name = self.name("step")
        variables = Variable("values", "line"), Variable("block", "rows")
        variables += (Variable("state", "row", assignable=True),)
        inner = Scope(self.rng, scope.has_weights, variables, ("row",), True, 1, 0)
        body = self.leave(inner) if self.chance(0.4) else self.compound(inner)
        header = f"def {name}(self, state, block, values):"
        self.helpers += [header, *_indent([*body, self.last_return(inner)])]
        call = scope.fill(f"self.{name}({{ROW}}, {{rows}}, {{LINE}})")
        return [self.consume(scope, "row", call)]

    def iteration(self, scope):
        """What follows `for`, and the scope of the body. There is at least one turn."""
        rows, line = scope.pick("rows"), scope.pick("line")
        i, row, value, piece = (self.name(stem) for stem in ("i", "row", "value", "piece"))
        index, element = Variable(i, "int"), Variable(row, "row")
        number, part = Variable(value, "total"), Variable(piece, "rows")
        indexed = [index, Variable(f"{rows.text}[{i}]", "row", writable=rows.writable)]
        entry = [index, Variable(f"{line.text}[{i}]", "total")]
        if line.writable:
            entry.append(Variable(f"{line.text}[{i}]", "element", writable=True))
        window = Variable(f"{rows.text}[{i}:{i} + 2]", "rows")
        header, variables = self.rng.choice(
            [
                ("{i} in range({ROWS}.shape[0])", indexed),
                ("{i} in range(len({ROWS}))", indexed),
                ("{i} in reversed(range({ROWS}.size(0)))", indexed),
                ("{i} in range(len({ROWS}) - 1, -1, -1)", indexed),
                ("{i} in range(0, {ROWS}.shape[0], 2)", [index, window]),
                ("{i} in range(len({LINE}))", entry),
                ("{i} in range({size})", [index]),
                ("{i} in range({step})", [index]),
                ("{i} in (1, 2, 4)", [index]),
                ("{r} in {ROWS}", [element]),
                ("{r} in {ROWS}.unbind(0)", [element]),
                ("{r} in reversed({ROWS})", [element]),
                ("{v} in {LINE}", [number]),
                ("{i}, {r} in enumerate({ROWS})", [index, element]),
                ("{r}, {v} in zip({ROWS}, {LINE})", [element, number]),
                ("{p} in {ROWS}.split({step})", [part]),
                ("{p} in {ROWS}.chunk({step})", [part]),
                ("{i}, {p} in enumerate(torch.split({ROWS}, {step}, dim=0))", [index, part]),
            ]
        )
        header = scope.fill(header, i=i, r=row, v=value, p=piece, ROWS=rows.text, LINE=line.text)
        indexed_names = [v.text.partition("[")[0] for v in variables if "[" in v.text]
        return header, replace(scope.freeze(*indexed_names).plus(*variables), loops=scope.loops + 1)

    def for_loop(self, scope):
        if self.chance(0.15):  # It has no turn at all for a single row.
            i, rows = self.name("i"), scope.pick("rows").text
            pair = Variable(f"{rows}[{i} - 1]", "row"), Variable(f"{rows}[{i}]", "row")
            inner = replace(scope.freeze(rows), loops=scope.loops + 1)
            header, inner = f"{i} in range(1, len({rows}))", inner.plus(Variable(i, "int"), *pair)
        else:
            header, inner = self.iteration(scope)
        newest = inner.variables[-1]
        use = self.consume(inner, newest.kind, newest.text)
        body = self.block(inner)
        if newest.text not in "".join(body):
            body += _indent([use])
        has_else = any(line == " " * 8 + "break" for line in body) and self.chance(0.2)
        return [f"for {header}:", *body, *(["else:", *self.block(scope)] if has_else else [])]

    def while_loop(self, scope):
        kind, start, test, step = self.rng.choice(
            [
                ("int", "0", "{V} < {bound} and {data_test}", "{V} += 1"),
                ("int", "0", "{data_test} and {V} < len(L)", "{V} += 1"),
                ("int", "0", "{V} < len(L)", "{V} += {small}"),
                ("int", "0", "True", "{V} += 1\nif {V} > {step} or {data_test}:\n    break"),
                ("int", "{size}", "{V} > 1", "{V} //= 2"),
                ("int", "1", "{V} < len(L)", "{V} *= 2"),
                ("row", "{row}", "{V}.abs().max() > 1", "{V} = torch.trunc({V} / 2)"),
                ("row", "{row}.clamp(min=-2)", "{V}.sum() < {bound}", "{V} = {V} + 1"),
                ("rows", "{rows}", "{V}.shape[0] > {small}", "{V} = {V}[1:] - {V}[:-1]"),
                ("rows", "{rows}", "len({V}) > 1", "{V} = {V}[::2]"),
                ("rows", "{rows}", "{V}.size(0) < {bound}", "{V} = torch.cat([{V}, {V} + 1])"),
                ("line", "{line}", "len({V}) > 1 and {V}[0] < {level}", "{V} = {V}[1:]"),
                ("some", "{line}", "{V}.numel() > 0", "{V} = {V}[1:][{V}[1:] > {V}[0]]"),
            ]
        )
        name = self.name("k" if kind == "int" else "rest")
        measured = scope.pick("rows", "line").text
        inner = scope.freeze(measured) if "len(L)" in test else scope
        inner = replace(inner, loops=scope.loops + 1)
        test = scope.fill(test.replace("len(L)", f"len({measured})"), 0, V=name)
        step = scope.fill(step, 0, V=name).splitlines()
        lines = [f"{name} = {scope.fill(start)}", f"while {test}:"]
        if kind == "some":  # As in greedy suppression, the step may leave nothing.
            use = self.consume(scope, "total", f"{name}[0]")
            return [*lines, *_indent([use, *step]), *self.block(inner)]
        body = self.block(inner.plus(Variable(name, kind)))
        return [*lines, *_indent(step), *body, self.consume(scope, kind, name)]

    def collection(self, scope):
        name = self.name("items")
        header, inner = self.iteration(scope)
        item, kind, join = self.rng.choice(
            [
                ("{new}", "rows", "torch.stack({V})"),
                ("{row}", "rows", "torch.stack({V}, dim=0)"),
                ("{new}", "rows", "torch.stack({V}, dim=1).t()"),
                ("{new}.unsqueeze(0)", "rows", "torch.cat({V})"),
                ("{rows} + {row}", "rows", "torch.cat({V}, dim=0)"),
                ("{scalar}", "line", "torch.stack({V})"),
                ("{float}", "line", "torch.tensor({V}, dtype=torch.float32)"),
            ]
        )
        append = [f"{name}.append({inner.fill(item, new='(' + inner.fresh('row') + ')')})"]
        if is_filtered := self.chance(0.3):
            append = [inner.fill("if {test}:"), *_indent(append)]
        body = self.block(inner) if self.chance(0.7) else []
        may_be_empty = is_filtered or any(line.endswith(("break", "continue")) for line in body)
        use = [self.consume(scope, kind, scope.fill(join, V=name))]
        if may_be_empty and self.chance(0.85):  # Otherwise eager may raise, and then we must.
            use = [scope.choose(["if {V}:", "if len({V}) > 0:"], V=name), *_indent(use)]
        return [f"{name} = []", f"for {header}:", *body, *_indent(append), *use]

    def optional(self, scope):
        """A variable that is None until a loop or a branch gives it a value."""
        name = self.name("best")
        use = [self.consume(scope, "row", name)]
        guarded_use = [f"if {name} is not None:", *_indent(use)]
        if self.chance(0.25):
            lines = scope.fill("if {test}:\n    {V} = {row}", V=name).splitlines()
            return [f"{name} = None", *lines, *guarded_use]
        header, inner = self.iteration(scope)
        template, use = self.rng.choice(
            [
                ("{V} = {ROW} if {V} is None else {V} + {ROW}", use),
                ("if {V} is None:\n    {V} = {row}\nelse:\n    {V} = {V} * 0.5 + {row}", use),
                ("if {V} is None or {ROW}.sum() > {V}.sum():\n    {V} = {ROW}", use),
                ("if {data_test}:\n    {V} = {row}\n    break", guarded_use),
            ]
        )
        body = _indent(inner.fill(template, V=name).splitlines())
        body += self.block(inner) if self.chance(0.3) else []
        return [f"{name} = None", f"for {header}:", *body, *use]

    def comprehension(self, scope):
        header, inner = self.iteration(scope)
        kind, template = self.rng.choice(_COMPREHENSIONS)
        value = inner.fill(template, header=header, new=f"({inner.fresh('row')})")
        return [self.consume(scope, kind, value)]


def write(rng: random.Random, has_weights: bool) -> str:
    """A file that defines `Model`, whose `forward` takes a matrix `x` and a vector `y`."""
    writer = _Writer(rng)
    forward = writer.forward(has_weights)
    methods = [*(_INIT.splitlines() if has_weights else []), *writer.helpers, *forward]
    text = "\n".join(["class Model(nn.Module):", *_indent(methods)])
    return f"{_HEADER}{ast.unparse(ast.parse(text))}\n"
