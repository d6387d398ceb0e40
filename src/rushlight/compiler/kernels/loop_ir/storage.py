"""Converts between how an element is stored and how it is computed with."""

from rushlight.compiler.graph import DType
from rushlight.compiler.kernels.loop_ir.ir import Value
from rushlight.compiler.kernels.loop_ir.operations import LoopOp

_STORED = {DType.BOOL: DType.UINT8, DType.FLOAT16: DType.INT16, DType.BFLOAT16: DType.INT16}


def stored_type(dtype: DType) -> DType:
    return _STORED.get(dtype, dtype)


def from_stored(bits: Value, dtype: DType) -> Value:
    if dtype is DType.BOOL:
        return bits.differs(0)
    if dtype is dtype.computed:
        return bits
    value = _widen(bits, dtype)
    bits.builder.widened_from[value, dtype] = bits
    return value


def _widen(bits: Value, dtype: DType) -> Value:
    if dtype is DType.BFLOAT16:
        return (bits.to(DType.INT32) << 16).bits_as(DType.FLOAT32)
    if bits.builder.unit.converts_float16:
        return bits.builder.pure(LoopOp.FROM_FLOAT16, (bits,), DType.FLOAT32, bits.lanes)
    wide = bits.to(DType.INT32)
    magnitude = (wide & 0x7FFF) << 13
    finite = (magnitude.bits_as(DType.FLOAT32) * 2.0**112).bits_as(DType.INT32)
    unsigned = (magnitude >= 0x7C00 << 13).select(magnitude | 0x7F800000, finite)
    return (unsigned | (wide & -(2**31))).bits_as(DType.FLOAT32)


def to_stored(value: Value, dtype: DType) -> Value:
    """Rounds to nearest, ties to even."""
    if dtype is DType.BOOL:
        return value.to(DType.UINT8)
    if (bits := value.builder.widened_from.get((value, dtype))) is not None:
        return bits  # which is quicker, and keeps the payload of a NaN
    if dtype is DType.BFLOAT16:
        bits = value.bits_as(DType.INT32)
        rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        return value.differs(value).select(0x7FC0, rounded).to(DType.INT16)
    if dtype is not DType.FLOAT16:
        return value
    if value.builder.unit.converts_float16:
        return value.builder.pure(LoopOp.TO_FLOAT16, (value,), DType.INT16, value.lanes)
    size = abs(value)
    bits = size.bits_as(DType.INT32)
    normal = ((bits - (112 << 23) + 0xFFF + ((bits >> 13) & 1)) >> 13).at_most(0x7C00)
    # Adding a half leaves the rounded count of float16's smallest steps in the low bits.
    subnormal = (size + 0.5).bits_as(DType.INT32) - (126 << 23)
    unsigned = value.differs(value).select(0x7E00, (size < 2.0**-14).select(subnormal, normal))
    return (unsigned | ((value.bits_as(DType.INT32) >> 16) & 0x8000)).to(DType.INT16)


def rounded(value: Value, dtype: DType) -> Value:
    """What a tensor of `dtype` would hold, so that fusing a step does not change its result."""
    return value if dtype is dtype.computed else from_stored(to_stored(value, dtype), dtype)
