"""The work that a kernel must do, as polynomials in its size arguments, for `rushlight profile`.

A polynomial is a list of terms, each `[coefficient, argument, argument, ...]`: `[[8, 0, 1], [4]]`
is `8*sizes[0]*sizes[1] + 4`.
"""

from collections.abc import Sequence
from typing import Any

from rushlight.compiler.graph import operators as ops
from rushlight.compiler.graph.graph import Node
from rushlight.compiler.graph.operators.winograd import SPAN, TILE
from rushlight.compiler.graph.types import TensorType
from rushlight.compiler.kernels.kernel import Kernel
from rushlight.compiler.symbolic import expr
from rushlight.compiler.symbolic.expr import Expr, Size
from rushlight.compiler.symbolic.facts import Facts

PRODUCTS = (ops.Contract, ops.IntegerContract, ops.WinogradConv, ops.Attention, ops.SparseAttention)


def kernel_costs(kernel: Kernel) -> dict[str, Any]:
    """Its "flops" and "bytes". An element counts as moved once, as with an ideal cache."""
    nodes = kernel.graph().nodes
    products = [node for node in nodes if isinstance(node.op, PRODUCTS)]
    flops = sum(map(_flops, products or nodes))
    return {
        "flops": _polynomial(flops, kernel.sizes),
        "bytes": _polynomial(_bytes(nodes), kernel.sizes),
    }


def _flops(node: Node) -> Size:
    """A multiply-add is two, and any other function of an element is one."""
    operands = [x.type for x in node.operands]
    match node.op:
        case ops.Contract():
            return 2 * node.type.elements * operands[1].shape[-2]
        case ops.IntegerContract(bits):
            return 2 * node.type.elements * operands[1].shape[-2] * (32 // bits)
        case ops.WinogradConv():
            return node.type.elements * (2 * SPAN**2 * operands[0].shape[-1] // TILE**2)
        case ops.Attention(causal=causal):
            query, key, value = (x.shape for x in operands[:3])
            pairs = expr.product(query[:3]) * key[1]
            return (1 if causal else 2) * pairs * (query[3] + value[3])
        case ops.SparseAttention():
            passes = 1 if isinstance(node.op, ops.SparseSoftmax) else 2
            return 2 * passes * operands[4].elements * operands[0].shape[3]
        case ops.Elementwise() if node.dtype.is_float:
            return node.type.elements
        case ops.Reduce() | ops.Scan() if operands[0].dtype.is_float:
            return operands[0].elements
    return 0


def _bytes(nodes: Sequence[Node]) -> Size:
    root = nodes[-1]
    written: TensorType = root.operands[0].type if isinstance(root.op, ops.Scatter) else root.type
    parts: dict[Node, Size] = {}  # the elements that slices and lookups take from a node
    whole = {root}
    total = written.bytes
    for node in reversed(nodes):
        taken = node.type.elements if node in whole else parts.get(node, 0)
        if isinstance(node.op, ops.Input):
            total += taken * node.dtype.itemsize
        for position, operand in enumerate(node.operands):
            selects = isinstance(node.op, ops.Slice | ops.Gather) and position == 0
            if selects or (isinstance(node.op, ops.Reshape | ops.Permute) and node not in whole):
                parts[operand] = parts.get(operand, 0) + taken
            else:
                whole.add(operand)
    return total


def _polynomial(value: Size, arguments: Sequence[Expr]) -> list[list[float]] | None:
    """None for a value that is not a polynomial in the arguments."""
    positions = {argument: position for position, argument in enumerate(arguments)}
    terms = Facts().normal(value).ordered()
    if any(atom not in positions for monomial, _ in terms for atom in monomial):
        return None
    return [[int(c), *(positions[atom] for atom in monomial)] for monomial, c in terms]
