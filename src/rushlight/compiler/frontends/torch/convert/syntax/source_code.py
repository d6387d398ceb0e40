"""Finds the syntax tree that a code object was compiled from."""

import ast
import dis
import linecache
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

# Whether these appear depends on what else was compiled with a function, as in a notebook's cell.
_INCIDENTAL = ("PUSH_NULL", "EXTENDED_ARG", "NOP")


def codes_within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from codes_within(inner)


@lru_cache(maxsize=32)
def _parsed(text: str) -> tuple[ast.Module, list[CodeType]]:
    try:
        tree = ast.parse(text)
        return tree, list(codes_within(compile(tree, "", "exec", dont_inherit=True)))
    except (SyntaxError, ValueError):
        return ast.Module([], []), []


def _file_of(code: CodeType) -> tuple[ast.Module, list[CodeType]]:
    return _parsed("".join(linecache.getlines(code.co_filename)))


def _meaning(code: CodeType) -> list[Any]:
    def operand(step: dis.Instruction) -> object:
        if isinstance(step.argval, CodeType):
            return _meaning(step.argval)
        if isinstance(step.argval, frozenset):
            return step.argval
        return None if step.opcode in dis.hasjrel else repr(step.argval)

    steps = (step for step in dis.get_instructions(code) if step.opname not in _INCIDENTAL)
    return [(step.opname.replace("METHOD", "ATTR"), operand(step)) for step in steps]


def definition(code: CodeType) -> ast.FunctionDef | ast.Lambda | None:
    """None if there is no source, or if it has changed since the function was imported."""
    linecache.checkcache(code.co_filename)
    tree, codes = _file_of(code)
    twins = (x for x in codes if x.co_firstlineno == code.co_firstlineno)
    # pytest rewrites `assert` as it imports a test, with names that no source can spell.
    is_rewritten = any("@" in name for x in codes_within(code) for name in x.co_names)
    twin = next((x for x in twins if is_rewritten or _meaning(x) == _meaning(code)), None)
    if twin is None:
        return None
    spans = [(line, start) for line, _, start, end in twin.co_positions() if line and end]
    for node in reversed(list(ast.walk(tree))):  # the innermost first
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            if min([node.lineno, *(x.lineno for x in node.decorator_list)]) == code.co_firstlineno:
                return node
        elif isinstance(node, ast.Lambda) and code.co_name == "<lambda>":
            first, last = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
            if spans and all(first <= span <= last for span in spans):
                return node
    return None


def handles(frame: FrameType, error: BaseException) -> bool:
    """Whether the frame is in a `try` that would catch the error, and not just raise another."""
    names = {kind.__name__ for kind in type(error).__mro__}

    def catches(handler: ast.ExceptHandler) -> bool:
        parts = ast.walk(handler.type) if handler.type else ()
        named = {getattr(x, "attr", getattr(x, "id", "")) for x in parts}
        matches = handler.type is None or not named.isdisjoint(names)
        return matches and not isinstance(handler.body[-1], ast.Raise)

    return any(
        node.body[0].lineno <= frame.f_lineno <= (node.body[-1].end_lineno or 0)
        and any(map(catches, node.handlers))
        for node in ast.walk(_file_of(frame.f_code)[0])
        if isinstance(node, ast.Try)
    )
