"""Finds which variables may still be read after each statement. Only those must be merged."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rushlight.compiler.frontends.torch.convert.syntax.statements import Names

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_CONSUMERS = (
    "sum",
    "any",
    "all",
    "max",
    "min",
    "list",
    "tuple",
    "sorted",
    "join",
    "prod",
    "extend",
)
_NONE: Names = frozenset()


class _Targets(NamedTuple):
    """What is live where control may go from a statement, other than to the next."""

    on_continue: Names
    on_break: Names
    always: Names  # read by a handler, or by a nested function at any time


def own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """All within a node, but not within the functions and classes that it defines."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, SCOPES):
            yield from own_nodes(child)


def _reads(nodes: Iterable[ast.AST]) -> Names:
    found: set[str] = set()
    for node in (inner for outer in nodes for inner in ast.walk(outer)):
        match node:
            case ast.Name(name, ast.Load() | ast.Del()) | ast.AugAssign(ast.Name(name)):
                found.add(name)
            case ast.Nonlocal(names):
                found.update(names)
    return frozenset(found)


def _bound(target: ast.AST) -> Names:
    match target:
        case ast.Name(name):
            return frozenset((name,))
        case ast.Tuple(items) | ast.List(items) | ast.Assign(items):
            return _NONE.union(*map(_bound, items))
        case ast.Starred(inner) | ast.AnnAssign(inner, value=ast.AST()):
            return _bound(inner)
    return _NONE


def _captured(function: ast.FunctionDef) -> Names:
    """What is read later than it is written down: by nested functions, and generators that are
    not used up at once. And `self`, which `super()` reads unnamed.
    """
    nodes = list(own_nodes(function))
    calls = (x for x in nodes if isinstance(x, ast.Call))
    consuming = (
        x for x in calls if getattr(x.func, "id", getattr(x.func, "attr", "")) in _CONSUMERS
    )
    passed = {id(x) for call in consuming for x in call.args}
    lazy = (x for x in nodes if isinstance(x, ast.GeneratorExp) and id(x) not in passed)
    receiver = [*function.args.posonlyargs, *function.args.args][: "super" in _reads([function])]
    return _reads([*(x for x in nodes if isinstance(x, SCOPES)), *lazy]) | {x.arg for x in receiver}


class Liveness:
    def __init__(self, function: ast.FunctionDef) -> None:
        self.after: dict[ast.stmt, Names] = {}
        self.carried: dict[ast.stmt, Names] = {}
        self._always = _captured(function)
        self._suite(function.body, _NONE, _Targets(_NONE, _NONE, self._always))

    def _suite(self, suite: Sequence[ast.stmt], live: Names, targets: _Targets) -> Names:
        """What is live before a suite, given what is after it."""
        for statement in reversed(suite):
            live = self._statement(statement, live | targets.always, targets)
        return live | targets.always

    def _statement(self, node: ast.stmt, live: Names, targets: _Targets) -> Names:
        match node:
            case ast.Break():
                live = targets.on_break | targets.always
            case ast.Continue():
                live = targets.on_continue | targets.always
            case ast.Return() | ast.Raise():
                live = targets.always
        self.after[node] = live
        match node:
            case ast.If(test, body, orelse):
                sides = (self._suite(side, live, targets) for side in (body, orelse))
                return _reads([test]).union(*sides)
            case ast.For() | ast.While():
                return self._loop(node, live, targets)
            case ast.With(items, body):
                inner = targets._replace(always=targets.always | live)  # it may swallow an error
                return _reads(items) | self._suite(body, live, inner)
            case ast.Try(body, handlers, orelse, final):
                always = _reads([*handlers, *orelse, *final]).union(live, *targets)
                inner = targets._replace(always=always)
                suites = (body, orelse, *(handler.body for handler in handlers))
                return _NONE.union(*(self._suite(suite, live, inner) for suite in suites))
        return (live - _bound(node)) | _reads([node])

    def _loop(self, node: ast.For | ast.While, live: Names, targets: _Targets) -> Names:
        is_for = isinstance(node, ast.For)
        header = node.target if isinstance(node, ast.For) else node.test
        head = self._suite(node.orelse, live, targets) | _reads([header])
        while True:
            # A path that breaks keeps what the others do, so that they can be merged.
            inner = _Targets(head | live, head | live, targets.always)
            entering = self._suite(node.body, head | live, inner)
            wider = head | (entering - _bound(header) if is_for else entering)
            if wider == head:
                break
            head = wider
        self.carried[node] = head | live
        return head | live | (_reads([node.iter]) if isinstance(node, ast.For) else _NONE)
