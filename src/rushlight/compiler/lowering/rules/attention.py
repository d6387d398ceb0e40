"""Scaled dot-product attention, dense and sparse."""

import math

from rushlight.compiler.graph import DType, Node, Shape, build, ops
from rushlight.compiler.graph.ops.arithmetic import broadcast_shape
from rushlight.compiler.lowering.axes import broadcast_to, settle_ones, with_axis
from rushlight.compiler.lowering.promotion import converted, widen
from rushlight.compiler.lowering.registry import rule
from rushlight.compiler.lowering.rules.normalization import softmax
from rushlight.compiler.lowering.rules.products import matmul
from rushlight.compiler.lowering.rules.training import dropout
from rushlight.compiler.symbolic import Scalar, expr

_FUSED_BLOCK = 512  # keys; PyTorch's fused kernel skips the blocks that are wholly in the future


def _is_fused(query: Node, key: Node, value: Node, grouped: bool) -> bool:
    """Whether PyTorch runs that kernel. Otherwise it adds the causal mask to all the scores."""
    axes = (0, 3) if grouped else (0, 1, 3)
    return all(x.rank == 4 for x in (query, key, value)) and all(
        query.graph.facts.proves_equal(query.shape[axis], x.shape[axis])
        for x in (key, value)
        for axis in axes
    )


def _one_batch(x: Node, batch: Shape) -> Node:
    """`[..., heads, rows, columns]` with exactly one dimension before the heads."""
    inner = x.shape[-3:]
    return build.reshape(broadcast_to(x, (*batch, *inner)), (expr.product(batch), *inner))


@rule("scaled_dot_product_attention")
def attention(
    query: Node,
    key: Node,
    value: Node,
    mask: Node | None,
    dropped: float,
    causal: bool,
    scale: Scalar | None,
    grouped: bool = False,
) -> Node:
    if scale is None:
        scale = expr.divide(1, expr.call("sqrt", expr.maximum(query.shape[-1], 1)))
    if dropped != 0:
        return _with_dropout(query, key, value, mask, dropped, causal, scale, grouped)
    facts, rank = query.graph.facts, max(query.rank, key.rank, value.rank)
    block = _FUSED_BLOCK if causal and _is_fused(query, key, value, grouped) else None
    query, key, value = (build.with_rank(x, max(rank, 4)) for x in (query, key, value))
    for sizes in zip(*(x.shape[:-3] for x in (query, key, value)), strict=True):
        settle_ones(facts, sizes)
    batch = broadcast_shape(facts, [x.shape[:-3] for x in (query, key, value)])
    groups = broadcast_shape(facts, [key.shape[-3:-2], value.shape[-3:-2]])
    heads = query.shape[-3:-2] if grouped else broadcast_shape(facts, [query.shape[-3:-2], groups])
    operands = [
        build.transpose(
            _one_batch(build.expand(x, (*x.shape[:-3], *n, *x.shape[-2:])), batch), 1, 2
        )
        for x, n in ((query, heads), (key, groups), (value, groups))
    ]
    if mask is not None:
        mask = build.with_rank(mask, query.rank)
        if mask.dtype not in (DType.BOOL, query.dtype):
            mask = build.cast(mask, query.dtype.computed)
        broadcast_to(mask, (*batch, *heads, query.shape[-2], key.shape[-2]))
        shared = all(size == 1 for size in mask.shape[:-3])
        operands.append(build.transpose(_one_batch(mask, mask.shape[:-3] if shared else batch)))
    result = query.graph.add(
        ops.Attention(expr.to_float(scale), causal, causal_block=block), *operands
    )
    shape = (*batch, *heads, query.shape[-2], value.shape[-1])
    return build.reshape(build.transpose(build.cast(result, query.dtype), 1, 2), shape[-rank:])


def _with_dropout(
    query: Node,
    key: Node,
    value: Node,
    mask: Node | None,
    dropped: float,
    causal: bool,
    scale: Scalar,
    grouped: bool,
) -> Node:
    """Step by step, since the weights must exist for some of them to be dropped."""

    def for_each_head(x: Node) -> Node:
        if not grouped:
            return widen(x)
        *batch, groups, rows, columns = x.shape
        heads = query.shape[-3]
        x.graph.facts.require(expr.equal(heads % groups, 0))
        repeated = (*batch, groups, heads // groups, rows, columns)
        x = build.expand(build.unsqueeze(widen(x), -3), repeated)
        return build.reshape(x, (*batch, heads, rows, columns))

    scores = matmul(widen(query) * scale, build.transpose(for_each_head(key)))
    if causal:
        rows, columns = (build.iota(query.graph, scores.shape[axis], axis, 2) for axis in (-2, -1))
        mask = columns <= rows
    if mask is not None:
        if mask.dtype is DType.BOOL:
            mask = build.where(mask, 0, build.full(mask.graph, (), -math.inf, scores.dtype))
        scores = build.apply("add", *converted(scores.dtype, scores, mask))
    weights = dropout(softmax_or_zeros(scores, -1, None), dropped, True)
    return build.cast(matmul(weights, for_each_head(value)), query.dtype)


@rule("_safe_softmax")
def softmax_or_zeros(x: Node, dim: int, dtype: DType | None) -> Node:
    rows = with_axis(x)
    empty = build.apply("equal", build.reduce("maximum", rows, [dim]), -math.inf)
    return build.reshape(build.where(empty, 0, softmax(rows, dim, dtype)), x.shape)


@rule("rushlight::sparse_attention")
def sparse_attention(
    query: Node,
    key: Node,
    value: Node,
    offset: Node,
    columns: Node,
    by_key: Node | None,
    by_pair: Node | None,
) -> list[Node]:
    graph = query.graph
    batch, _, seq, _ = query.shape

    def allowed(mask: Node | None, shape: Shape) -> Node:
        if mask is None:
            return build.full(graph, shape, True, DType.BOOL)
        return build.cast(mask, DType.BOOL)

    floats = [build.cast(x, query.dtype.computed) for x in (query, key, value)]
    masks = allowed(by_key, (batch, seq)), allowed(by_pair, (seq, seq))
    steps = ops.SparseAttention(), ops.SparseSoftmax(False), ops.SparseSoftmax(True)
    return [
        build.cast(graph.add(op, *floats, offset, columns, *masks), query.dtype) for op in steps
    ]
