"""Batch, instance, layer, group and RMS normalisation, and softmax."""

from collections.abc import Sequence

import numpy as np

from rushlight.compiler.graph import DType, Node, build, ops
from rushlight.compiler.graph.build import apply, cast
from rushlight.compiler.lowering.axes import along, with_axis
from rushlight.compiler.lowering.promotion import widen
from rushlight.compiler.lowering.registry import UnsupportedError, rule
from rushlight.compiler.symbolic import Size, expr

_TRAINING = "normalisation in training mode updates its running statistics; call model.eval()"


def _normalize(x: Node, axes: Sequence[int], epsilon: float) -> Node:
    return x.graph.add(ops.Normalize(tuple(axes), float(epsilon)), widen(x))


def _moments(x: Node, axes: Sequence[int], epsilon: float) -> tuple[Node, Node]:
    """The mean and the reciprocal of the deviation, which few callers read."""
    mean = build.mean(widen(x), axes)
    centred = widen(x) - mean
    return mean, 1 / apply("sqrt", build.mean(centred * centred, axes) + epsilon)


def _affine(x: Node, weight: Node | None, bias: Node | None) -> Node:
    x = x if weight is None else x * cast(weight, x.dtype)
    return x if bias is None else x + cast(bias, x.dtype)


def _channel_affine(x: Node, weight: Node | None, bias: Node | None) -> Node:
    return _affine(x, *(None if y is None else along(y, 1, x.rank) for y in (weight, bias)))


def _last_axes(x: Node, shape: Sequence[Size]) -> range:
    axes = range(x.rank - len(shape), x.rank)
    for axis, size in zip(axes, shape, strict=True):
        x.graph.facts.unify(x.shape[axis], size)
    return axes


@rule("layer_norm")
def layer_norm(
    x: Node,
    shape: Sequence[Size],
    weight: Node | None,
    bias: Node | None,
    epsilon: float,
    cudnn: bool = False,
) -> Node:
    return cast(_affine(_normalize(x, _last_axes(x, shape), epsilon), weight, bias), x.dtype)


@rule("native_layer_norm")
def layer_norm_with_moments(
    x: Node, shape: Sequence[Size], weight: Node | None, bias: Node | None, epsilon: float
) -> tuple[Node, ...]:
    dtype = x.dtype if weight is None else weight.dtype
    moments = (cast(y, dtype) for y in _moments(x, _last_axes(x, shape), epsilon))
    return layer_norm(x, shape, weight, bias, epsilon), *moments


@rule("rms_norm")
def rms_norm(x: Node, shape: Sequence[Size], weight: Node | None, epsilon: float | None) -> Node:
    values = widen(x)
    if epsilon is None:
        epsilon = float(np.finfo(values.dtype.numpy).eps)
    scale = 1 / apply("sqrt", build.mean(values * values, _last_axes(x, shape)) + epsilon)
    return cast(_affine(values * scale, weight, None), x.dtype)


def _grouped(x: Node, groups: Size) -> Node:
    x.graph.facts.unify(x.shape[1] % groups, 0)
    return build.reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))


@rule("group_norm")
def group_norm(
    x: Node,
    groups: Size,
    weight: Node | None,
    bias: Node | None,
    epsilon: float,
    cudnn: bool = False,
) -> Node:
    normal = _normalize(_grouped(x, groups), range(2, x.rank + 1), epsilon)
    return cast(_channel_affine(build.reshape(normal, x.shape), weight, bias), x.dtype)


@rule("native_group_norm")
def group_norm_with_moments(
    x: Node,
    weight: Node | None,
    bias: Node | None,
    batch: Size,
    channels: Size,
    pixels: Size,
    groups: Size,
    epsilon: float,
) -> tuple[Node, ...]:
    dtype = x.dtype if weight is None else weight.dtype
    moments = _moments(_grouped(x, groups), range(2, x.rank + 1), epsilon)
    flat = (cast(build.reshape(y, (batch, groups)), dtype) for y in moments)
    return group_norm(x, groups, weight, bias, epsilon), *flat


def _with_running_statistics(
    x: Node, weight: Node | None, bias: Node | None, mean: Node, variance: Node, epsilon: float
) -> Node:
    dtype = x.dtype.computed
    scale = _affine(1 / apply("sqrt", cast(variance, dtype) + epsilon), weight, None)
    shift = _affine(-cast(mean, dtype), scale, bias)
    return cast(_channel_affine(widen(x), scale, shift), x.dtype)


def _channel_norm(
    axes: Sequence[int],
    x: Node,
    weight: Node | None,
    bias: Node | None,
    mean: Node | None,
    variance: Node | None,
    training: bool,
    epsilon: float,
) -> Node:
    if not training and mean is not None and variance is not None:
        return _with_running_statistics(x, weight, bias, mean, variance, epsilon)
    if mean is not None or variance is not None:
        raise UnsupportedError(_TRAINING)
    # As in `torch.nn.functional`, statistics cannot come from a single value.
    x.graph.facts.require(expr.unequal(expr.product(x.shape[axis] for axis in axes), 1))
    return cast(_channel_affine(_normalize(x, axes, epsilon), weight, bias), x.dtype)


def _batch_axes(x: Node) -> list[int]:
    return [0, *range(2, x.rank)]


@rule("batch_norm")
def batch_norm(
    x: Node,
    weight: Node | None,
    bias: Node | None,
    mean: Node | None,
    variance: Node | None,
    training: bool,
    momentum: float,
    epsilon: float,
    cudnn: bool = False,
) -> Node:
    return _channel_norm(_batch_axes(x), x, weight, bias, mean, variance, training, epsilon)


@rule("instance_norm")
def instance_norm(
    x: Node,
    weight: Node | None,
    bias: Node | None,
    mean: Node | None,
    variance: Node | None,
    training: bool,
    momentum: float,
    epsilon: float,
    cudnn: bool = False,
) -> Node:
    return _channel_norm(range(2, x.rank), x, weight, bias, mean, variance, training, epsilon)


@rule("native_batch_norm _native_batch_norm_legit")
def batch_norm_with_moments(
    x: Node,
    weight: Node | None,
    bias: Node | None,
    mean: Node | None,
    variance: Node | None,
    training: bool,
    momentum: float,
    epsilon: float,
) -> tuple[Node, ...]:
    result = batch_norm(x, weight, bias, mean, variance, training, momentum, epsilon)
    dtype = next(y.dtype for y in (weight, mean, x) if y is not None)
    if not training:
        nothing = build.full(x.graph, (0,), 0, dtype)
        return result, nothing, nothing
    moments = _moments(x, _batch_axes(x), epsilon)
    return result, *(cast(build.reshape(y, x.shape[1:2]), dtype) for y in moments)


@rule("_native_batch_norm_legit_no_training")
def inference_batch_norm(
    x: Node,
    weight: Node | None,
    bias: Node | None,
    mean: Node,
    variance: Node,
    momentum: float,
    epsilon: float,
) -> tuple[Node, ...]:
    return batch_norm_with_moments(x, weight, bias, mean, variance, False, momentum, epsilon)


@rule("_native_batch_norm_legit.no_stats")
def batch_norm_without_statistics(
    x: Node, weight: Node | None, bias: Node | None, training: bool, momentum: float, epsilon: float
) -> tuple[Node, ...]:
    return batch_norm_with_moments(x, weight, bias, None, None, training, momentum, epsilon)


@rule("_native_batch_norm_legit_functional")
def batch_norm_with_new_statistics(
    x: Node,
    weight: Node | None,
    bias: Node | None,
    mean: Node,
    variance: Node,
    training: bool,
    momentum: float,
    epsilon: float,
) -> tuple[Node, ...]:
    results = batch_norm_with_moments(x, weight, bias, mean, variance, training, momentum, epsilon)
    return *results, mean, variance


@rule("_batch_norm_with_update_functional")
def training_batch_norm(
    x: Node,
    weight: Node | None,
    bias: Node | None,
    mean: Node,
    variance: Node,
    momentum: float,
    epsilon: float,
) -> Node:
    raise UnsupportedError(_TRAINING)


@rule("softmax.int special_softmax")
def softmax(x: Node, dim: int, dtype: DType | None = None) -> Node:
    rows = with_axis(cast(x, dtype or x.dtype))
    result = x.graph.add(ops.Softmax(dim % rows.rank), widen(rows))
    return build.reshape(cast(result, rows.dtype), x.shape)


@rule("log_softmax.int special_log_softmax")
def log_softmax(x: Node, dim: int, dtype: DType | None = None) -> Node:
    dtype = dtype or x.dtype
    rows = widen(with_axis(cast(x, dtype)))
    shifted = rows - build.reduce("maximum", rows, [dim])
    result = shifted - apply("log", build.reduce("add", apply("exp", shifted), [dim]))
    return build.reshape(cast(result, dtype), x.shape)


@rule("_softmax")
def core_softmax(x: Node, dim: int, half_to_float: bool) -> Node:
    return softmax(x, dim, x.dtype.computed if half_to_float else None)


@rule("_log_softmax")
def core_log_softmax(x: Node, dim: int, half_to_float: bool) -> Node:
    return log_softmax(x, dim, x.dtype.computed if half_to_float else None)
