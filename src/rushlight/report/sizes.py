"""Works out the sizes and constraints that a file spells as text, such as `2*seq + 1`."""

import ast
import contextlib
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

_OPERATIONS: dict[type | str, Callable[..., int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.LtE: operator.le,
    ast.GtE: operator.ge,
    ast.And: all,
    ast.Or: any,
    "min": min,
    "max": max,
}
_TYPICAL_SIZE = 128  # of any dimension but a batch
_LARGEST_TRIED = 4096


@functools.lru_cache(maxsize=1024)
def _parse(text: str) -> ast.expr:
    try:
        return ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError):
        return ast.Constant(None)


def evaluate(size: int | str, sizes: Mapping[str, int]) -> int | None:
    """None if it has a name that is not given, or is more than arithmetic on integers."""
    with contextlib.suppress(KeyError, ZeroDivisionError, RecursionError):
        return _evaluate(_parse(str(size)), sizes)
    return None


def _evaluate(node: ast.expr, sizes: Mapping[str, int]) -> int:
    match node:
        case ast.Constant(value=int(number)):
            return number
        case ast.Name(name):
            return sizes[name]
        case ast.UnaryOp(op, operand):
            return _OPERATIONS[type(op)](_evaluate(operand, sizes))
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return _OPERATIONS[type(op)](_evaluate(left, sizes), _evaluate(right, sizes))
        case ast.BoolOp(op, values):
            return _OPERATIONS[type(op)](_evaluate(value, sizes) for value in values)
        case ast.Call(ast.Name(name), [_, _] as arguments):
            return _OPERATIONS[name](*(_evaluate(argument, sizes) for argument in arguments))
    raise KeyError(node)


def names_in(ports: Sequence[dict[str, Any]]) -> list[str]:
    """The dimensions that the described inputs name, in order."""
    names = []
    for size in (size for port in ports for size in (*port["shape"], port.get("value"))):
        nodes = list(ast.walk(_parse(size))) if isinstance(size, str) else []
        functions = [node.func for node in nodes if isinstance(node, ast.Call)]
        names += [n.id for n in nodes if isinstance(n, ast.Name) and n not in functions]
    return list(dict.fromkeys(names))


def typical_sizes(description: dict[str, Any], given: Mapping[str, int]) -> dict[str, int]:
    """A size for each of a method's names: as given, or else near a usual one."""
    ports = description["inputs"]
    batches = [port["shape"][0] for port in ports if len(port["shape"]) > 1]
    inner = [size for port in ports for size in port["shape"][1:]]
    usual = {n: 1 if n in batches and n not in inner else _TYPICAL_SIZE for n in names_in(ports)}
    aims = {name: given.get(name, size) for name, size in usual.items()}
    return allowed_near(description["constraints"], aims, [n for n in aims if n not in given])


def allowed_near(
    constraints: Sequence[str], aims: Mapping[str, int], free: Sequence[str]
) -> dict[str, int]:
    """Moves the `free` names in turn to meet the constraints. One on several may stay broken."""
    sizes = dict(aims)

    def broken(trial: Mapping[str, int]) -> int:
        return sum(evaluate(each, trial) is False for each in constraints)

    for name in free:
        if broken(sizes):
            aim = aims[name]
            tried = sorted({aim, *range(1, _LARGEST_TRIED + 1)}, key=lambda n: abs(n - aim))
            fitting = next((n for n in tried if not broken(sizes | {name: n})), None)
            sizes[name] = fitting or min(tried, key=lambda n: broken(sizes | {name: n}))
    return sizes
