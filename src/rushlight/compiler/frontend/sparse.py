"""The rule for `rushlight.nn.sparse_attention`."""

import rushlight.nn  # noqa: F401 (a saved program that calls the operator needs it to be defined)
from rushlight.compiler.frontend.aten.registry import rule
from rushlight.compiler.graph import build
from rushlight.compiler.graph import operators as ops
from rushlight.compiler.graph.graph import Node
from rushlight.compiler.graph.types import DType, Shape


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
