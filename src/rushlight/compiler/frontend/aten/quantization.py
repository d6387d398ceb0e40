"""The rounding that quantisation-aware training leaves in a float model."""

from rushlight.compiler.frontend.aten.dimensions import along
from rushlight.compiler.frontend.aten.promotion import Operand, as_tensor, widen
from rushlight.compiler.frontend.aten.registry import rule
from rushlight.compiler.graph import build
from rushlight.compiler.graph.build import apply, cast, where
from rushlight.compiler.graph.graph import Node
from rushlight.compiler.graph.types import DType


@rule("fake_quantize_per_tensor_affine fake_quantize_per_tensor_affine.tensor_qparams")
def round_to_levels(x: Node, scale: Operand, zero: Operand, low: int, high: int) -> Node:
    values = widen(x)
    step, offset = (as_tensor(x.graph, y, DType.FLOAT32) for y in (scale, zero))
    if step.type.elements == 1:
        step, offset = build.reshape(step, ()), build.reshape(offset, ())
    inverse, step, offset = (cast(y, values.dtype) for y in (1 / step, step, offset))
    level = apply("round", values * inverse) + offset
    level = apply("minimum", where(level > low, level, low), high)
    return cast((level - offset) * step, x.dtype)


@rule("fake_quantize_per_channel_affine")
def round_channels_to_levels(
    x: Node, scale: Node, zero: Node, axis: int, low: int, high: int
) -> Node:
    if zero.dtype.is_float:
        return NotImplemented  # type: ignore[no-any-return]
    return round_to_levels(x, along(scale, axis, x.rank), along(zero, axis, x.rank), low, high)
