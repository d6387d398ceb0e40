"""What training leaves in a model: random operators at rest, and simulated quantisation."""

from rushlight.compiler.graph import DType, Node, build
from rushlight.compiler.graph.build import apply, cast, where
from rushlight.compiler.lowering.axes import along
from rushlight.compiler.lowering.promotion import Operand, as_tensor, widen
from rushlight.compiler.lowering.registry import UnsupportedError, rule
from rushlight.compiler.lowering.rules.activations import leaky_relu


@rule("dropout feature_dropout alpha_dropout feature_alpha_dropout")
def dropout(x: Node, probability: float, train: bool) -> Node:
    if train and probability == 1:
        return x * 0
    if train and probability != 0:
        raise UnsupportedError("dropout in training mode is random sampling; call model.eval()")
    return x


@rule("native_dropout")
def dropout_with_mask(x: Node, probability: float, train: bool | None) -> tuple[Node, Node]:
    train = train is not False
    kept = build.full(x.graph, x.shape, not (train and probability == 1), DType.BOOL)
    return dropout(x, probability, train), kept


@rule("rrelu")
def randomised_leaky_relu(x: Node, low: float, high: float, train: bool, generator: None) -> Node:
    if train:
        raise UnsupportedError("RReLU in training mode is random sampling; call model.eval()")
    return leaky_relu(x, (low + high) / 2)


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
