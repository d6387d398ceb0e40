"""Immutable, interned expressions over sizes.

A constant is always a plain Python number, so a size is `int | Expr`. The constructors fold only
what is plain from the operands; `Facts.simplify` does the algebra. `==` on an `Expr` is identity:
ask about values with `equal` and `Facts.prove`.
"""

from __future__ import annotations

import hashlib
import math
import weakref
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from functools import lru_cache, reduce
from numbers import Real
from typing import Any, NoReturn, TypeAlias

from rushlight.compiler.symbolic import interval
from rushlight.compiler.symbolic.dag import Op, Term, walk
from rushlight.compiler.symbolic.interval import UNBOUNDED, Interval
from rushlight.compiler.symbolic.printer import format_size


class Kind(Enum):
    INTEGER = "integer"
    BOOLEAN = "boolean"
    FLOAT = "float"


class Expr(Term):
    __slots__ = ("bounds", "digest", "kind")

    kind: Kind
    bounds: Interval
    digest: bytes

    def __bool__(self) -> NoReturn:
        raise TypeError("a symbolic value has no truth value; ask Facts.prove")

    def __repr__(self) -> str:
        return format_size(self)

    def __add__(self, other: Size) -> Size:
        return add(self, other) if isinstance(other, _SCALARS) else NotImplemented  # type: ignore[no-any-return]

    def __mul__(self, other: Size) -> Size:
        return multiply(self, other) if isinstance(other, _SCALARS) else NotImplemented  # type: ignore[no-any-return]

    def __radd__(self, other: Size) -> Size:
        return self + other

    def __rmul__(self, other: Size) -> Size:
        return self * other

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other if isinstance(other, _SCALARS) else NotImplemented

    def __rsub__(self, other: Size) -> Size:
        return other + -self

    def __floordiv__(self, other: Size) -> Size:
        return floor_divide(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return floor_divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return modulo(self, other)

    def __rmod__(self, other: Size) -> Size:
        return modulo(other, self)


_SCALARS = (int, Expr, Real)  # with anything else, such as a node, its own arithmetic applies

Size: TypeAlias = int | Expr
Condition: TypeAlias = bool | Expr
Scalar: TypeAlias = bool | int | float | Expr

_FLOAT, _INTEGER = Kind.FLOAT, Kind.INTEGER  # for the hot paths: an enumeration is slow to look up

_interned: weakref.WeakValueDictionary[bytes, Expr] = weakref.WeakValueDictionary()


def digest_of(value: Scalar) -> bytes:
    """Bytes that identify a value, the same in every process."""
    return value.digest if isinstance(value, Expr) else f"<{value!r}>".encode()


def kind_of(value: Scalar) -> Kind:
    if isinstance(value, Expr):
        return value.kind
    if isinstance(value, bool):
        return Kind.BOOLEAN
    return Kind.INTEGER if isinstance(value, int) else Kind.FLOAT


def bounds_of(value: Size) -> Interval:
    return value.bounds if isinstance(value, Expr) else Interval(value, value)


def _node(op: Op, args: tuple[Scalar, ...], kind: Kind, bounds: Interval, name: str = "") -> Expr:
    head = f"{op.value} {kind.value} {name!r} {bounds if op is Op.SYMBOL else ''}".encode()
    digest = hashlib.blake2b(b"".join((head, *map(digest_of, args))), digest_size=16).digest()
    node = _interned.get(digest)
    if node is None:
        node = Expr()
        node.op, node.args, node.kind, node.bounds = op, args, kind, bounds
        node.name, node.digest = name, digest
        node = _interned.setdefault(digest, node)
    return node


def symbol(name: str, bounds: Interval = interval.NATURAL, kind: Kind = Kind.INTEGER) -> Expr:
    return _node(Op.SYMBOL, (), kind, bounds, name)


def _any_float(*values: Scalar) -> bool:
    for value in values:
        if value.kind is _FLOAT if isinstance(value, Expr) else not isinstance(value, int):
            return True
    return False


def _float_node(op: Op, *args: Scalar, name: str = "") -> Expr:
    return _node(op, tuple(map(to_float, args)), Kind.FLOAT, UNBOUNDED, name)


def _integer_node(op: Op, a: Any, b: Any, rule: Callable[[Interval, Interval], Interval]) -> Expr:
    return _recent_integer_node(op, to_integer(a), to_integer(b), rule)


@lru_cache(maxsize=1 << 14)
def _recent_integer_node(
    op: Op, a: Size, b: Size, rule: Callable[[Interval, Interval], Interval]
) -> Expr:
    """Index arithmetic makes the same few nodes again and again; this spares their digests."""
    return _node(op, (a, b), Kind.INTEGER, rule(bounds_of(a), bounds_of(b)))


def _boolean_node(op: Op, *args: Scalar) -> Expr:
    return _node(op, args, Kind.BOOLEAN, Interval(0, 1))


def add(a: Any, b: Any) -> Any:
    if not isinstance(a, Expr):
        if not isinstance(b, Expr):
            return a + b
        a, b = b, a
    if _any_float(a, b):
        return _float_node(Op.ADD, a, b)
    return to_integer(a) if b == 0 else _integer_node(Op.ADD, a, b, interval.add)


def multiply(a: Any, b: Any) -> Any:
    if isinstance(a, Expr):
        a, b = (a, b) if isinstance(b, Expr) else (b, a)
    elif not isinstance(b, Expr):
        return a * b
    if _any_float(a, b):
        return _float_node(Op.MULTIPLY, a, b)
    if a in (0, 1):
        return to_integer(b) if a else 0
    return _integer_node(Op.MULTIPLY, a, b, interval.multiply)


def floor_divide(a: Size, b: Size) -> Size:
    if isinstance(a, int) and isinstance(b, int) and b != 0:
        return a // b
    return a if b == 1 else _integer_node(Op.FLOOR_DIVIDE, a, b, interval.floor_divide)


def ceil_divide(a: Size, b: Size) -> Size:
    """For a positive `b`."""
    return floor_divide(a + b - 1, b)


def modulo(a: Size, b: Size) -> Size:
    if isinstance(a, int) and isinstance(b, int) and b != 0:
        return a % b
    return 0 if b == 1 else _integer_node(Op.MODULO, a, b, interval.modulo)


def minimum(a: Any, b: Any) -> Any:
    if _any_float(a, b):
        return select(at_most(a, b), a, b)
    if a is b or bounds_of(a).high <= bounds_of(b).low:
        return a
    if bounds_of(b).high <= bounds_of(a).low:
        return b
    return _integer_node(Op.MINIMUM, a, b, interval.minimum)


def maximum(a: Any, b: Any) -> Any:
    if _any_float(a, b):
        return select(at_most(b, a), a, b)
    if a is b or bounds_of(a).low >= bounds_of(b).high:
        return a
    if bounds_of(b).low >= bounds_of(a).high:
        return b
    return _integer_node(Op.MAXIMUM, a, b, interval.maximum)


def product(sizes: Iterable[Size]) -> Size:
    return reduce(multiply, sizes, 1)


def _compare(op: Op, a: Scalar, b: Scalar) -> Expr:
    convert = to_float if _any_float(a, b) else to_integer
    return _boolean_node(op, convert(a), convert(b))


def equal(a: Scalar, b: Scalar) -> Condition:
    if not isinstance(a, Expr) and not isinstance(b, Expr):
        return a == b
    return True if a is b and not _any_float(a) else _compare(Op.EQUAL, a, b)


def at_most(a: Scalar, b: Scalar) -> Condition:
    if not isinstance(a, Expr) and not isinstance(b, Expr):
        return a <= b
    return _compare(Op.AT_MOST, a, b)


def less(a: Any, b: Any) -> Condition:
    if _any_float(a, b):
        return both(at_most(a, b), unequal(a, b))
    return at_most(add(a, 1), b)


def unequal(a: Scalar, b: Scalar) -> Condition:
    return negate(equal(a, b))


def negate(condition: Condition) -> Condition:
    if not isinstance(condition, Expr):
        return not condition
    if condition.op is Op.NOT:
        return condition.args[0]  # type: ignore[no-any-return]
    if condition.op is Op.AT_MOST and not _any_float(*condition.args):
        return less(*reversed(condition.args))
    return _boolean_node(Op.NOT, condition)


def both(a: Condition, b: Condition) -> Condition:
    if a is False or b is False:
        return False
    return b if a is True else a if b is True or a is b else _boolean_node(Op.AND, a, b)


def either(a: Condition, b: Condition) -> Condition:
    if a is True or b is True:
        return True
    return b if a is False else a if b is False or a is b else _boolean_node(Op.OR, a, b)


def every(conditions: Iterable[Condition]) -> Condition:
    result: Condition = True
    for condition in conditions:
        result = both(result, condition)
    return result


def select(condition: Condition, a: Any, b: Any) -> Any:
    if _any_float(a, b):
        a, b = to_float(a), to_float(b)
    if not isinstance(condition, Expr):
        return a if condition else b
    if a is b:
        return a
    if _any_float(a):
        return _node(Op.SELECT, (condition, a, b), Kind.FLOAT, UNBOUNDED)
    bounds = interval.union(bounds_of(a), bounds_of(b))
    return _node(Op.SELECT, (condition, to_integer(a), to_integer(b)), Kind.INTEGER, bounds)


def to_float(value: Scalar) -> float | Expr:
    if not isinstance(value, Expr):
        return float(value)
    if value.kind is Kind.FLOAT:
        return value
    return _node(Op.TO_FLOAT, (to_integer(value),), Kind.FLOAT, UNBOUNDED)


def to_integer(value: Scalar) -> Size:
    """Rounds towards zero."""
    if not isinstance(value, Expr):
        return int(value)
    if value.kind is _INTEGER:
        return value
    if value.kind is Kind.BOOLEAN:
        return _node(Op.SELECT, (value, 1, 0), Kind.INTEGER, Interval(0, 1))
    if (ratio := _exact_ratio(value)) is not None:
        return floor_divide(*ratio)
    return _node(Op.TO_INTEGER, (value,), Kind.INTEGER, UNBOUNDED)


def _exact_ratio(value: Expr) -> tuple[Size, int] | None:
    """`float(n) * 1.5` as `(3*n, 2)`: float64 computes such a product without rounding."""
    match value.op, value.args:
        case Op.TO_FLOAT, (size,):
            return size, 1
        case Op.CALL, (Expr() as inner,) if value.name == "floor":
            return _exact_ratio(inner)
        case Op.CALL, (Expr() as inner,) if value.name == "ceil" and inner.op is not Op.CALL:
            if (ratio := _exact_ratio(inner)) is not None:
                return ratio[0] + ratio[1] - 1, ratio[1]
        case Op.DIVIDE, (Expr(op=Op.TO_FLOAT, args=(size,)), float(divisor)):
            # A quotient of sizes is rounded, but never across a whole number.
            if size.bounds.low >= 0 and divisor > 0 and divisor.is_integer():
                return size, int(divisor)
        case Op.MULTIPLY, (float(scale), Expr(op=Op.TO_FLOAT, args=(size,))):
            if size.bounds.low >= 0 and 0 < scale <= 1024 and (scale * 1024).is_integer():
                numerator, denominator = scale.as_integer_ratio()
                return size * numerator, denominator
    return None


def divide(a: Scalar, b: Scalar) -> float | Expr:
    if not isinstance(a, Expr) and not isinstance(b, Expr) and b != 0:
        return a / b
    return _float_node(Op.DIVIDE, a, b)


_ROUNDING: dict[str, Callable[[float], int]] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "nearbyint": round,
}


def call(name: str, *args: Scalar) -> float | Expr:
    """A function of libm."""
    if not any(isinstance(arg, Expr) for arg in args):
        try:
            return float((_ROUNDING.get(name) or getattr(math, name))(*args))  # type: ignore[arg-type]
        except (ValueError, OverflowError):
            pass  # Python raises where C gives NaN or infinity, so leave it to the run.
    return _float_node(Op.CALL, *args, name=name)


CONSTRUCTORS: dict[Op, Callable[..., Any]] = {
    Op.ADD: add,
    Op.MULTIPLY: multiply,
    Op.FLOOR_DIVIDE: floor_divide,
    Op.MODULO: modulo,
    Op.MINIMUM: minimum,
    Op.MAXIMUM: maximum,
    Op.EQUAL: equal,
    Op.AT_MOST: at_most,
    Op.NOT: negate,
    Op.AND: both,
    Op.OR: either,
    Op.SELECT: select,
    Op.TO_FLOAT: to_float,
    Op.TO_INTEGER: to_integer,
    Op.DIVIDE: divide,
}


def rebuild(node: Expr, args: Iterable[Scalar]) -> Any:
    """The operation of `node` on other arguments."""
    if node.op is Op.SYMBOL:
        return node
    return call(node.name, *args) if node.op is Op.CALL else CONSTRUCTORS[node.op](*args)


def symbols_in(value: Scalar) -> list[Expr]:
    return [node for node in walk(value) if node.op is Op.SYMBOL]


class Substitution:
    """Replaces symbols by values, and remembers the shared parts that it has been through."""

    def __init__(self, values: Mapping[Expr, Scalar]) -> None:
        self.values: dict[Expr, Any] = dict(values)

    def __call__(self, value: Scalar) -> Any:
        if not isinstance(value, Expr):
            return value
        values = self.values
        for node in walk(value, values):
            values[node] = rebuild(
                node, (values[a] if isinstance(a, Expr) else a for a in node.args)
            )
        return values[value]


def substitute(value: Scalar, values: Mapping[Expr, Scalar]) -> Any:
    return Substitution(values)(value)
