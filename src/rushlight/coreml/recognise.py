"""Fuses patterns of nodes for which MIL has a single operator.

conv(x, w) + b                     ->      with_bias(x, w, b)
sum(x) / count                     ->      mean(x)
x * (1 / sqrt(mean(x * x) + e))    ->      rms_normalize(x)
"""

from rushlight.compiler.graph import Graph, Node, TensorType, build, ops
from rushlight.compiler.graph.rewrite import rewrite
from rushlight.compiler.graph.simplify import constant_of, simplify_node
from rushlight.compiler.passes.fold_scales import split_bias
from rushlight.compiler.symbolic import Size, expr
from rushlight.coreml.operators import AveragePool, Mean, RmsNormalize, WithBias


def recognise(graph: Graph) -> Graph:
    return rewrite(graph, simplify_node, _recognised)


def _recognised(node: Node) -> Node | None:
    if node.is_fixed or not isinstance(node.types, TensorType) or not node.dtype.is_float:
        return None
    return _with_bias(node) or _average(node) or _rms_norm(node)


def _operands(node: Node, function: str) -> tuple[Node, ...]:
    is_it = isinstance(node.op, ops.Elementwise) and node.op.function == function
    return node.operands if is_it else ()


def _with_bias(node: Node) -> Node | None:
    product, bias = split_bias(node)
    if bias is None or not isinstance(product.op, ops.Conv | ops.Matmul) or product.op.sizes:
        return None
    with node.graph.at(product.site):
        vector = build.reshape(bias, [bias.type.elements])
        return node.graph.add(WithBias(product.op), *product.operands, vector)


def _is_filled_with(node: Node, count: Size) -> bool:
    if not isinstance(node.op, ops.Full):
        return False
    simplify = node.graph.facts.simplify
    return simplify(node.op.value) in (simplify(count), simplify(expr.to_float(count)))


def _average(node: Node) -> Node | None:
    if not _operands(node, "divide"):
        return None
    total, divisor = node.operands
    if isinstance(total.op, ops.Reshape):
        (total,) = total.operands
    if total.is_fixed or divisor.rank:
        return None
    match total.op, total.operands:
        case ops.Reduce("add", axes), (x,):
            if _is_filled_with(divisor, expr.product(x.shape[axis] for axis in axes)):
                return build.reshape(node.graph.add(Mean(axes), x), node.shape)
        case ops.Pool(function="add") as pool, (x,):
            if _is_filled_with(divisor, expr.product(pool.window)):
                return build.reshape(node.graph.add(AveragePool(pool), x), node.shape)
    return None


def _rms_norm(node: Node) -> Node | None:
    pairs = [pair] if (pair := _operands(node, "divide")) else []
    if factors := _operands(node, "multiply"):
        for x, scale in (factors, factors[::-1]):
            if (parts := _operands(scale, "divide")) and constant_of(parts[0]) == 1:
                pairs.append((x, parts[1]))
    for x, root in pairs:
        for total in _operands(root, "sqrt"):
            mean, addend = _operands(total, "add") or (total, total)
            epsilon = constant_of(addend)
            if not isinstance(mean.op, Mean) or epsilon is None or not 0 < epsilon <= 1:
                continue
            if _operands(mean.operands[0], "multiply") == (x, x) and x.shape == node.shape:
                return node.graph.add(RmsNormalize(mean.op.axes, float(epsilon)), x)
    return None
