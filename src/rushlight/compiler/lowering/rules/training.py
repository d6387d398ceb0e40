"""What training leaves in a model: dropout and its kin, and simulated quantisation."""

from functools import partial

from rushlight.compiler.graph import DType, Node, build
from rushlight.compiler.graph.build import apply, cast, where
from rushlight.compiler.lowering.axes import along
from rushlight.compiler.lowering.draw import Draw
from rushlight.compiler.lowering.promotion import Operand, as_tensor, widen
from rushlight.compiler.lowering.registry import UnsupportedError, rule
from rushlight.compiler.lowering.rules.activations import leaky_relu
from rushlight.compiler.lowering.rules.sampling import uniform
from rushlight.compiler.symbolic import Expr

# The negative of what SELU tends to, which is what alpha dropout puts in place of an element.
_SELU_LIMIT = 1.7580993408473766


def _kept(x: Node, probability: float, by_channel: bool = False) -> Node:
    shape = (*x.shape[:2], *[1] * (x.rank - 2)) if by_channel else x.shape
    return Draw.new(x.graph, shape, x.type.elements).bernoulli(1 - probability)


@rule("dropout")
def dropout(
    x: Node, probability: float, train: bool, by_channel: bool = False, is_alpha: bool = False
) -> Node:
    if not train or probability == 0:
        return x
    if isinstance(probability, Expr):
        raise UnsupportedError("its probability must be a fixed number")
    if probability == 1:
        return x * 0
    noise = cast(_kept(x, probability, by_channel), x.dtype)
    if not is_alpha:
        return x * cast(widen(noise) / (1 - probability), x.dtype)
    scale: float = ((_SELU_LIMIT**2 * probability + 1) * (1 - probability)) ** -0.5
    shift = (widen(noise) - 1 + probability) * (_SELU_LIMIT * scale)
    return x * (noise * scale) + cast(shift, x.dtype)


rule("feature_dropout")(partial(dropout, by_channel=True))
rule("alpha_dropout")(partial(dropout, is_alpha=True))
rule("feature_alpha_dropout")(partial(dropout, by_channel=True, is_alpha=True))


@rule("native_dropout")
def dropout_with_mask(x: Node, probability: float, train: bool | None) -> tuple[Node, Node]:
    if train is False or probability in (0, 1):
        kept = build.full(x.graph, x.shape, train is False or probability == 0, DType.BOOL)
        return dropout(x, probability, train is not False), kept
    kept = _kept(x, probability)
    return cast(widen(x) * cast(kept, x.dtype.computed) * (1 / (1 - probability)), x.dtype), kept


@rule("rrelu_with_noise_functional")
def random_slopes(
    x: Node, noise: Node, low: float, high: float, train: bool, generator: object
) -> tuple[Node, Node]:
    if not train:
        return leaky_relu(x, (low + high) / 2), noise
    slopes = where(x <= 0, uniform(x, low, high, generator), 1)
    return x * slopes, slopes


@rule("rrelu")
def randomised_leaky_relu(x: Node, low: float, high: float, train: bool, generator: object) -> Node:
    return random_slopes(x, x, low, high, train, generator)[0]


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
