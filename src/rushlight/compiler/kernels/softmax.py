"""The steps of a softmax that the schedules of attention share."""

from math import inf

from rushlight.compiler.graph import operators as ops
from rushlight.compiler.graph.types import DType
from rushlight.compiler.kernels import arithmetic, transcendental
from rushlight.compiler.kernels.index_functions import Body
from rushlight.compiler.kernels.ir import Value
from rushlight.compiler.kernels.nest import Buffer, Index


def softmax_weight(x: Value) -> Value:
    """exp, for arguments that are at most 0."""
    if x.dtype is DType.FLOAT32:
        return transcendental.exp_of_negative(x)
    return arithmetic.compute("exp", x)


def weigh_row(body: Body, scores: Buffer, row: Index, count: Value) -> Value:
    """Turns a row's first `count` scores into weights, and gives their sum. The rest of the last
    vector must hold -inf.
    """
    lanes, room = body.unit.lanes(scores.dtype), scores.shape[-1]
    tops, totals = body.local(-inf, scores.dtype, lanes), body.local(0, scores.dtype, lanes)
    with body.loop(room, 0, count, lanes) as j:
        score = body.get_run(scores, (*row, j), lanes)
        tops.set(tops.get().at_least(score))
    top = body.across(Value.at_least, tops.get())
    with body.loop(room, 0, count, lanes) as j:
        score = body.get_run(scores, (*row, j), lanes)
        weights = softmax_weight(score - top.equals(-inf).select(0, top))
        body.put_run(scores, (*row, j), weights)
        totals.set(totals.get() + weights)
    return body.across(Value.__add__, totals.get())


def masked_score(body: Body, score: Value, index: Index) -> Value:
    """After the masks of the kernel's `Attention`, at `[batch, head, key, query]`."""
    assert isinstance(body.root.op, ops.Attention)
    for mask in body.root.operands[3:]:
        given = body.broadcast_element(mask, index)
        is_boolean = mask.dtype is DType.BOOL
        score = given.select(score, body.root.op.fill) if is_boolean else score + given
    return score
