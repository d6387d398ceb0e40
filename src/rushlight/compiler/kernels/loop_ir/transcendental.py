"""The common float32 functions as inline vector code.

Each polynomial is a weighted minimax fit on the stated range, highest power first. All results are
within 3 units in the last place, but for gelu, which is within 2e-7 * max(|x|, 1). Sigmoid is
built on exp and is as accurate, down to x = -88.7, below which it is 0, as in PyTorch.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

from rushlight.compiler.graph import DType
from rushlight.compiler.kernels.loop_ir.ir import Value
from rushlight.compiler.kernels.loop_ir.operations import LoopOp

# (exp(r) - 1 - r) / r² for |r| <= ln(2) / 2
_EXP = (0.0013814559, 0.008368735, 0.04166839, 0.16666521, 0.49999994)
# (2^r - 1) / r for |r| <= 1/2
_EXP2 = (0.0013264726, 0.009671512, 0.055507336, 0.24022242, 0.693147)
# (log(1 + f) - f + f²/2) / f³ for 1 + f from sqrt(1/2) to sqrt(2)
_LOG = (
    -0.07634487,
    0.12761566,
    -0.13160181,
    0.14201759,
    -0.16623357,
    0.20001227,
    -0.2500082,
    0.3333333,
)
# (tanh(x)/x - 1) / x², in x², for |x| <= 0.625
_TANH = (-0.0057170475, 0.02065059, -0.0537435, 0.13331491, -0.33333284)
# erf(x)/x - 1, in x², for |x| <= 1
_ERF = (7.889123e-05, -0.0008020842, 0.005189535, -0.026854444, 0.112836, -0.37612626, 0.12837917)
# log2(erfc(x)) for x from 1 to 4
_ERFC = (
    0.00026772646,
    -0.0042409543,
    0.031458415,
    -0.14865148,
    -0.92076504,
    -1.625975,
    -0.00051031413,
)
# log2 of the normal distribution's tail for x from 0 to 6. It goes on falling beyond that.
_TAIL = (
    -2.3349482e-06,
    3.3737804e-05,
    -0.00016129378,
    -0.0001917037,
    0.0071268654,
    -0.05253361,
    -0.4591983,
    -1.151106,
    -1.0,
)
# (sin(r)/r - 1) / r² and (cos(r) - 1 + r²/2) / r⁴, in r², for |r| <= pi/4
_SIN = (-0.00019515658, 0.008332167, -0.16666655)
_COS = (2.4436611e-05, -0.0013887353, 0.041666646)
# (atan(t)/t - 1) / t², in t², for t from 0 to 1
_ATAN = (
    0.002920688,
    -0.016367912,
    0.043211836,
    -0.075522125,
    0.10666004,
    -0.14211056,
    0.19993773,
    -0.33333153,
)

# The high parts have so few bits that their products with a whole number are exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
_HALF_PI_HIGH = round(math.pi * 2**30) / 2**31
_HALF_PI_LOW = (math.pi / 2 - _HALF_PI_HIGH) + math.cos(math.pi / 2)
_MAX_ANGLE = 2.0**20

# Adding this rounds to a whole number n, and leaves n + 127, a float's exponent, in the low bits.
_ROUNDER = 1.5 * 2**23 + 127


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.multiply_add(coefficients[0], coefficients[1])
    for coefficient in coefficients[2:]:
        total = total.multiply_add(x, coefficient)
    return total


def _power_of_two(biased: Value) -> Value:
    return (biased.bits_as(DType.INT32) << 23).bits_as(DType.FLOAT32)


def _exp_reduced(x: Value) -> tuple[Value, Value]:
    """`x - n * ln(2)` for the nearest whole n, and n with `_ROUNDER` added."""
    shifted = x.multiply_add(math.log2(math.e), _ROUNDER)
    n = shifted - _ROUNDER
    return n.multiply_add(-_LN2_LOW, n.multiply_add(-_LN2_HIGH, x)), shifted


def _exp_parts(x: Value) -> tuple[Value, Value]:
    """`exp(x) / 2^n`, and n with `_ROUNDER` added."""
    r, shifted = _exp_reduced(x)
    return _polynomial(r, (*_EXP, 1.0, 1.0)), shifted


def exp(x: Value) -> Value:
    fraction, shifted = _exp_parts(x.at_least(-104.0).at_most(89.0))
    # In two steps, since 2^n is no float where the result is subnormal or nearly overflows.
    n = shifted.bits_as(DType.INT32) - (0x4B400000 + 127)
    half = n >> 1
    return fraction * _power_of_two(half + 127) * _power_of_two(n - half + 127)


def exp_of_negative(x: Value, octaves: Value | int) -> Value:
    """`exp(x) * 2^octaves` for x <= 0, within 2e-7. It gives 0 where exp(x) is subnormal."""
    shifted = x.multiply_add(math.log2(math.e), rounder := octaves + _ROUNDER)
    fraction = _polynomial(x.multiply_add(math.log2(math.e), rounder - shifted), (*_EXP2, 1.0))
    return (x < -87.3).select(0, fraction * _power_of_two(shifted))


def _exp2(x: Value) -> Value:
    """For x from -127, where it gives 0, to 127."""
    shifted = x + _ROUNDER
    return _polynomial(x - (shifted - _ROUNDER), (*_EXP2, 1.0)) * _power_of_two(shifted)


def _log_reduced(x: Value) -> tuple[Value, Value]:
    """The whole n and the small f of `x = 2^n * (1 + f)`."""
    subnormal = x < 2.0**-126
    bits = subnormal.select(x * 2.0**23, x).bits_as(DType.INT32)
    exponent = (bits - 0x3F3504F3) >> 23  # counted from sqrt(1/2)
    f = (bits - (exponent << 23)).bits_as(DType.FLOAT32) - 1
    return subnormal.select(exponent - 23, exponent).to(DType.FLOAT32), f


def _if_positive(x: Value, result: Value) -> Value:
    """A logarithm, also where `x` is 0, negative, infinite or NaN."""
    special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, special)


def log(x: Value) -> Value:
    n, f = _log_reduced(x)
    small = (f * f).multiply_add(_polynomial(f, (*_LOG, -0.5)), n * _LN2_LOW)
    return _if_positive(x, n.multiply_add(_LN2_HIGH, f + small))


def _log_to_base(x: Value, base: int) -> Value:
    """Its parts are added in float64, so that a power of the base gives a whole number."""
    n, f = _log_reduced(x)
    small = f * f * _polynomial(f, (*_LOG, -0.5))
    natural = n.to(DType.FLOAT64).multiply_add(
        math.log(2), f.to(DType.FLOAT64) + small.to(DType.FLOAT64)
    )
    return _if_positive(x, (natural * (1 / math.log(base))).to(DType.FLOAT32))


def expm1(x: Value) -> Value:
    r, shifted = _exp_reduced(x.at_least(-20.0).at_most(20.0))
    scale = _power_of_two(shifted)
    near = scale.multiply_add((r * r).multiply_add(_polynomial(r, _EXP), r), scale - 1)
    return (x > 20).select(exp(x), x.equals(0).select(x, near))


def log1p(x: Value) -> Value:
    """The logarithm of the rounded sum, corrected by what the rounding lost."""
    total = 1 + x
    correction = ((total > 0) & (total < 2.0**24)).select((x - (total - 1)) / total, 0)
    return x.equals(0).select(x, log(total) + correction)


def tanh(x: Value) -> Value:
    size = abs(x).at_most(10.0)
    square = size * size
    near = (size * square).multiply_add(_polynomial(square, _TANH), size)
    fraction, shifted = _exp_parts(size + size)
    far = 1 - 2 / fraction.multiply_add(_power_of_two(shifted), 1.0)
    return x.builder.apply(LoopOp.COPYSIGN, (size < 0.625).select(near, far), x)


def erf(x: Value) -> Value:
    size = abs(x).at_most(4.0)
    near = size.multiply_add(_polynomial(size * size, _ERF), size)
    far = 1 - _exp2(_polynomial(size, _ERFC))
    return x.builder.apply(LoopOp.COPYSIGN, (size < 1).select(near, far), x)


def gelu(x: Value) -> Value:
    exponent = _polynomial(abs(x), _TAIL)
    tail = _exp2((exponent < -100.0).select(-127.0, exponent))
    return x * (x > 0).select(1 - tail, tail)


def _sine(x: Value, name: str) -> Value:
    builder = x.builder
    wide = x.to(DType.FLOAT64)
    turns = builder.apply(LoopOp.ROUND, wide * (2 / math.pi))
    r = turns.multiply_add(-_HALF_PI_LOW, turns.multiply_add(-_HALF_PI_HIGH, wide)).to(
        DType.FLOAT32
    )
    quadrant = turns.to(DType.INT32) + int(name == "cos")
    square = r * r
    sine = (r * square).multiply_add(_polynomial(square, _SIN), r)
    value = (quadrant & 1).equals(0).select(sine, _polynomial(square, (*_COS, -0.5, 1.0)))
    value = (quadrant & 2).equals(0).select(value, -value)
    result = builder.local(x.equals(0).select(x, value) if name == "sin" else value)
    far = abs(x) > _MAX_ANGLE
    with builder.when(builder.any(far)):
        result.set(far.select(builder.libm(name, x), result.get()))
    return result.get()


def atan2(y: Value, x: Value) -> Value:
    copysign = partial(y.builder.apply, LoopOp.COPYSIGN)
    across, up = abs(x), abs(y)
    is_steep = up > across
    ratio = is_steep.select(across, up) / is_steep.select(up, across)
    ratio = up.equals(across).select((up > 0).to(DType.FLOAT32), ratio)  # two zeros or infinities
    angle = (ratio * ratio * ratio).multiply_add(_polynomial(ratio * ratio, _ATAN), ratio)
    angle = is_steep.select(math.pi / 2 - angle, angle)
    return copysign((copysign(1, x) < 0).select(math.pi - angle, angle), y)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "exp": exp,
    "expm1": expm1,
    "log": log,
    "log2": partial(_log_to_base, base=2),
    "log10": partial(_log_to_base, base=10),
    "log1p": log1p,
    "atan2": atan2,
    "tanh": tanh,
    "erf": erf,
    "gelu": gelu,
    "sin": lambda x: _sine(x, "sin"),
    "cos": lambda x: _sine(x, "cos"),
}
