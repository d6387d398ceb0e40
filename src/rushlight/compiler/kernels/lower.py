"""Chooses a kernel's schedule and runs it."""

from collections.abc import Callable
from typing import NamedTuple

from rushlight.compiler.graph import operators as ops
from rushlight.compiler.graph.graph import Node
from rushlight.compiler.kernels import ir
from rushlight.compiler.kernels.attention import attention
from rushlight.compiler.kernels.index_functions import Body
from rushlight.compiler.kernels.integer_matmul import integer_matmul
from rushlight.compiler.kernels.kernel import Kernel, Tiling
from rushlight.compiler.kernels.matmul import matmul
from rushlight.compiler.kernels.pointwise import pointwise, scatter
from rushlight.compiler.kernels.quantise_rows import quantise_rows
from rushlight.compiler.kernels.sequences import arg_sort, scan
from rushlight.compiler.kernels.sparse_attention import sparse_attention
from rushlight.compiler.kernels.winograd import winograd
from rushlight.compiler.symbolic.expr import Size

_SCHEDULES: dict[type, Callable[[Body], Tiling]] = {
    ops.Attention: attention,
    ops.SparseAttention: sparse_attention,
    ops.SparseSoftmax: sparse_attention,
    ops.Scan: scan,
    ops.ArgSort: arg_sort,
    ops.Scatter: scatter,
    ops.QuantiseRows: quantise_rows,
}
# These may be anywhere in a kernel, whose later steps are then their epilogue.
_PRODUCTS: dict[type, Callable[[Body, Node], Tiling]] = {
    ops.Contract: matmul,
    ops.IntegerContract: integer_matmul,
    ops.WinogradConv: winograd,
}


class Lowered(NamedTuple):
    function: ir.Function
    tiling: Tiling
    scratch_bytes: Size


def lower(kernel: Kernel, unit: ir.VectorUnit) -> Lowered:
    body = Body(kernel, unit)
    products = [node for node in body.graph.nodes if type(node.op) in _PRODUCTS]
    if 0 in body.root.shape:
        tiling = Tiling(0, 1)
    elif products:
        (product,) = products
        tiling = _PRODUCTS[type(product.op)](body, product)
    else:
        tiling = _SCHEDULES.get(type(body.root.op), pointwise)(body)
    simplify = body.facts.simplify
    return Lowered(body.function, Tiling(*map(simplify, tiling)), simplify(body.scratch_bytes))
