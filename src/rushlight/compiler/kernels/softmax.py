"""The steps of a softmax that the schedules of attention share."""

from rushlight.compiler.graph import operators as ops
from rushlight.compiler.graph.types import DType
from rushlight.compiler.kernels import arithmetic, transcendental
from rushlight.compiler.kernels.index_functions import Body
from rushlight.compiler.kernels.ir import Value
from rushlight.compiler.kernels.nest import Index


def softmax_weight(x: Value) -> Value:
    """exp, for arguments that are at most 0."""
    if x.dtype is DType.FLOAT32:
        return transcendental.exp_of_negative(x)
    return arithmetic.compute("exp", x)


def masked_score(body: Body, score: Value, index: Index) -> Value:
    """After the masks of the kernel's `Attention`, at `[batch, head, key, query]`."""
    assert isinstance(body.root.op, ops.Attention)
    for mask in body.root.operands[3:]:
        given = body.broadcast_element(mask, index)
        is_boolean = mask.dtype is DType.BOOL
        score = given.select(score, body.root.op.fill) if is_boolean else score + given
    return score
