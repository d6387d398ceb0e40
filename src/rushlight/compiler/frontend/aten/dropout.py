"""Operators that are random in training, and so compile only as they are in evaluation."""

from rushlight.compiler.frontend.aten.activations import leaky_relu
from rushlight.compiler.frontend.aten.registry import UnsupportedError, rule
from rushlight.compiler.graph import build
from rushlight.compiler.graph.graph import Node
from rushlight.compiler.graph.types import DType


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
