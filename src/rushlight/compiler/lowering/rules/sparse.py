"""The dense form of a sparse tensor. The frontend traces all else as work on its entries."""

from collections.abc import Sequence

from rushlight.compiler.graph import Node, build
from rushlight.compiler.lowering.registry import rule
from rushlight.compiler.lowering.rules.joining import unbind
from rushlight.compiler.lowering.rules.reductions import combining
from rushlight.compiler.symbolic import Size


@rule("rushlight::sparse_tensor")
def to_dense(indices: Node, values: Node, shape: Sequence[Size]) -> Node:
    zeros = build.full(values.graph, shape, 0, values.dtype)
    return build.scatter(
        zeros, 0, unbind(indices, 0), values, combine=combining("add", values.dtype)
    )
