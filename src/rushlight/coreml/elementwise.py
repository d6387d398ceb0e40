"""The graph's elementwise functions in MIL.

Where MIL leaves a result open (the sign of `mod`, ties in `round`, rounding in `cast`), the formula
here does not depend on it.
"""

import math
from collections.abc import Callable
from functools import partial
from operator import and_, invert, neg, or_, xor

from rushlight.compiler.graph import DType
from rushlight.coreml.program import Var, select

Formula = Callable[..., Var]


def _native(kind: str) -> Formula:
    return lambda x, y=None: x.apply(kind, y)


def _log(x: Var) -> Var:
    return x.apply("log", epsilon=x.like(0))


def _equals(x: Var, y: Var | float) -> Var:
    return x.apply("equal", y)


def _is_negative(x: Var) -> Var:
    """True for -0.0 too."""
    return (x < 0) | (1 / x < 0)


def _copysign(x: Var, sign: Var) -> Var:
    return abs(x) * (1 - 2 * _is_negative(sign).cast(x.dtype))


def truncate(x: Var) -> Var:
    return select(x < 0, x.apply("ceil"), x.apply("floor"))


def _round(x: Var) -> Var:
    nearest = x.apply("round")
    return select(_equals(abs(x - nearest), 0.5), (x * 0.5).apply("round") * 2, nearest)


def _fmod(x: Var, y: Var) -> Var:
    return abs(x).apply("mod", abs(y)) * x.apply("sign")


def _crosses_zero(rest: Var, y: Var) -> Var:
    return rest.apply("not_equal", 0) & ((rest < 0) ^ (y < 0))


def _remainder(x: Var, y: Var) -> Var:
    rest = _fmod(x, y)
    return select(_crosses_zero(rest, y), rest + y, rest)


def _floor_divide(x: Var, y: Var) -> Var:
    rest = _fmod(x, y)
    whole = ((x - rest) / y).apply("round") - _crosses_zero(rest, y).cast(x.dtype)
    return select(_equals(y, 0), x / y, whole)


def _log1p(x: Var) -> Var:
    """The quotient makes up for the rounding of `1 + x`."""
    total = x + 1
    is_itself = _equals(total, 1) | _equals(x, math.inf)
    return select(is_itself, x, _log(total) * (x / (total - 1)))


def _expm1(x: Var) -> Var:
    half = (x * 0.5).apply("tanh")
    return select(abs(x) < 1, 2 * half / (1 - half), x.apply("exp") - 1)


def _hypot(x: Var, y: Var) -> Var:
    large, small = abs(x).apply("maximum", abs(y)), abs(x).apply("minimum", abs(y))
    ratio = select(_equals(small, large), 1, small / large)
    is_infinite = _equals(abs(x), math.inf) | _equals(abs(y), math.inf)
    return select(is_infinite, math.inf, large * (1 + ratio * ratio).apply("sqrt"))


def _asinh(x: Var) -> Var:
    size = abs(x)
    near = _log1p(size + size * size / (1 + (1 + size * size).apply("sqrt")))
    return select(size > 1e4, _log(size) + math.log(2), near) * x.apply("sign")


def _acosh(x: Var) -> Var:
    near = _log1p(x - 1 + (x - 1).apply("sqrt") * (x + 1).apply("sqrt"))
    return select(x > 1e4, _log(x) + math.log(2), near)


def _atan2(y: Var, x: Var) -> Var:
    ratio = select(_equals(abs(y), abs(x)), (abs(y) > 0).cast(y.dtype), abs(y / x))
    angle = ratio.apply("atan")
    return _copysign(select(_is_negative(x), math.pi - angle, angle), y)


def _erfc(x: Var) -> Var:
    """From 1.5 on by Laplace's continued fraction, where `1 - erf(x)` has few digits left."""
    fraction = x
    for n in range(24, 0, -1):
        fraction = x + (n / 2) / fraction
    tail = (-x * x).apply("exp") / (fraction * math.sqrt(math.pi))
    return select(x > 1.5, tail, 1 - x.apply("erf"))


def _lgamma(x: Var) -> Var:
    """Stirling's series at `x + 4`, and the reflection formula below one half."""
    z = select(x < 0.5, 1 - x, x)
    far = z + 4
    square = 1 / (far * far)
    series = (1 / 12 + square * (square * (1 / 1260) - 1 / 360)) / far
    steps = _log(z) + _log(z + 1) + _log(z + 2) + _log(z + 3)
    result = (far - 0.5) * _log(far) - far + math.log(2 * math.pi) / 2 + series - steps
    sine = abs(((x - x.apply("round")) * math.pi).apply("sin"))
    result = select(x < 0.5, math.log(math.pi) - _log(sine) - result, result)
    return select(_equals(abs(x), math.inf), math.inf, result)


def _integer_remainder(x: Var, y: Var | int) -> Var:
    return x - x // y * y


def _integer_truncate_divide(x: Var, y: Var) -> Var:
    return x // y + (_integer_remainder(x, y).cast(DType.BOOL) & ((x < 0) ^ (y < 0))).cast(x.dtype)


def _integer_power(x: Var, y: Var) -> Var:
    """A negative power is 0, but for those of 1 and -1."""
    power = x.apply("pow", select(y < 0, _integer_remainder(y, 2), y))
    return select((y < 0) & abs(x).apply("not_equal", 1), 0, power)


def _bitwise_and(x: Var, y: Var) -> Var:
    """One bit at a time, unless one side is a constant that keeps the low bits."""
    for value, mask in ((x, y), (y, x)):
        if mask.array is not None and not mask.array.ndim:
            limit = int(mask.array) + 1
            if 0 < limit < 2**31 and limit & (limit - 1) == 0:
                return _integer_remainder(value, limit)
    total = ((x < 0) & (y < 0)).cast(x.dtype) * -(2**31)
    for bit in range(31):
        total = total + _integer_remainder(x, 2) * _integer_remainder(y, 2) * 2**bit
        x, y = x // 2, y // 2
    return total


def _shift(combine: str, x: Var, count: Var) -> Var:
    """In two steps, since 2**31 is not an int32. A count out of range shifts everything out."""
    count = select(count < 0, 32, count.apply("minimum", 32))
    for part in (count // 2, count - count // 2):
        x = x.apply(combine, x.like(2).apply("pow", part))
    return x


_SAME_NAME = "equal not_equal less less_equal minimum maximum abs add"
_NUMBERS: dict[str, Formula] = {
    **{name: _native(name) for name in _SAME_NAME.split()},
    "subtract": _native("sub"),
    "multiply": _native("mul"),
    "negate": neg,
}
_NATIVE_FLOATS = (
    "floor ceil sqrt exp exp2 tanh erf sigmoid gelu sin cos tan asin acos atan sinh cosh atanh pow"
)
_COMPOUND: dict[str, Formula] = {
    "floor_divide": _floor_divide,
    "truncate_divide": lambda x, y: truncate(x / y),
    "remainder": _remainder,
    "log1p": _log1p,
    "expm1": _expm1,
    "hypot": _hypot,
    "asinh": _asinh,
    "acosh": _acosh,
    "atan2": _atan2,
    "erfc": _erfc,
    "lgamma": _lgamma,
}
_FLOATS: dict[str, Formula] = {
    **_NUMBERS,
    **{name: _native(name) for name in _NATIVE_FLOATS.split()},
    **_COMPOUND,
    "divide": _native("real_div"),
    "fmod": _fmod,
    "copysign": _copysign,
    "trunc": truncate,
    "round": _round,
    "log": _log,
    "log2": lambda x: _log(x) * (1 / math.log(2)),
    "log10": lambda x: _log(x) * (1 / math.log(10)),
}
_INTEGERS: dict[str, Formula] = {
    **_NUMBERS,
    "floor_divide": _native("floor_div"),
    "truncate_divide": _integer_truncate_divide,
    "remainder": _integer_remainder,
    "fmod": lambda x, y: x - _integer_truncate_divide(x, y) * y,
    "pow": _integer_power,
    "and": _bitwise_and,
    "or": lambda x, y: x - _bitwise_and(x, y) + y,
    "xor": lambda x, y: (x - _bitwise_and(x, y)) + (y - _bitwise_and(x, y)),
    "not": lambda x: -1 - x,
    "shift_left": partial(_shift, "mul"),
    "shift_right": partial(_shift, "floor_div"),
}
_BOOLEANS: dict[str, Formula] = {
    "and": and_,
    "minimum": and_,
    "or": or_,
    "maximum": or_,
    "xor": xor,
    "not_equal": xor,
    "not": invert,
    "equal": lambda x, y: ~(x ^ y),
    "less": lambda x, y: ~x & y,
    "less_equal": lambda x, y: ~x | y,
}

# Those that overflow float16 early, or whose formula would lose its digits there.
WIDE_FUNCTIONS = frozenset({"exp", "exp2", "sinh", "cosh", *_COMPOUND})


def formula(function: str, dtype: DType) -> Formula | None:
    table = _FLOATS if dtype.is_float else _BOOLEANS if dtype is DType.BOOL else _INTEGERS
    return table.get(function)


def wrapped(x: Var, dtype: DType) -> Var:
    """An int32, wrapped around to the range of a narrower integer type."""
    if not dtype.is_integer or dtype.itemsize >= 4:
        return x
    return _integer_remainder(x - dtype.lowest, 256**dtype.itemsize) + dtype.lowest
