"""Folds a scale for each output channel, such as batch norm's, into the weights before it.

(conv(x, w) + b) * scale + shift      ->      conv(x, w * scale) + (b * scale + shift)
"""

from rushlight.compiler.graph import Graph, Node, build, ops
from rushlight.compiler.graph.rewrite import has_one_reader, rewrite
from rushlight.compiler.graph.simplify import simplify_node


def fold_scales(graph: Graph) -> Graph:
    return rewrite(graph, simplify_node, _fold)


def _channel_axis(product: Node) -> int | None:
    """None unless the node is a product with weights that nothing else reads."""
    if (
        not isinstance(product.op, ops.Conv | ops.Matmul)
        or product.dtype is not product.dtype.computed
    ):
        return None
    weight = product.operands[1]
    if not (product.dtype.is_float and weight.is_fixed and has_one_reader(product)):
        return None
    if isinstance(product.op, ops.Conv):
        return 1
    return product.rank - 1 if weight.rank == 2 else None


def _by_channel(node: Node, product: Node) -> bool:
    axis = _channel_axis(product)
    if axis is None or not node.is_fixed or not node.rank:
        return False
    return all(size == (product.shape[i] if i == axis else 1) for i, size in enumerate(node.shape))


def split_bias(node: Node) -> tuple[Node, Node | None]:
    """A product with weights, and the bias that `node` adds to it."""
    if node.op.name == "add" and isinstance(node.op, ops.Elementwise):
        for product, bias in (node.operands, node.operands[::-1]):
            if _by_channel(bias, product):
                return product, bias
    return node, None


def _fold(node: Node) -> Node | None:
    if not isinstance(node.op, ops.Elementwise) or node.op.name not in ("add", "multiply"):
        return None
    for x, factor in (node.operands, node.operands[::-1]):
        product, bias = split_bias(x)
        if not (has_one_reader(x) and _by_channel(factor, product)):
            continue
        if node.op.name == "add":
            return None if bias is None else product + (bias + factor)
        source, weight = product.operands
        shape = (weight.shape[0], *[1] * (weight.rank - 1))
        scale = build.reshape(
            factor, shape if isinstance(product.op, ops.Conv) else (weight.shape[1],)
        )
        with node.graph.at(product.site):
            scaled = node.graph.add(product.op, source, weight * scale)
        return scaled if bias is None else scaled + bias * factor
    return None
