"""Finds singular vectors and eigenvectors whose arbitrary signs show in a model's results."""

import operator

import torch

from rushlight.compiler.frontends.torch import schemas

REASON = (
    "the signs of its vectors reach the model's result, and PyTorch leaves those to LAPACK; "
    "choose them, as in v * v[..., :1, :].sign(), or multiply the factors together"
)
# Which of an operator's results are vectors.
_VECTORS = {
    **dict.fromkeys(("linalg_svd", "_linalg_svd", "svd"), (0, 2)),
    **dict.fromkeys(("linalg_eigh", "_linalg_eigh"), (1,)),
}
# These change sign when one operand does.
_LINEAR = frozenset(
    (
        *("mul", "matmul", "mm", "bmm", "neg", "clone", "contiguous", "detach", "to", "flip"),
        *("transpose", "t", "mT", "mH", "numpy_T", "permute", "conj", "slice", "select", "narrow"),
        *("view", "reshape", "flatten", "squeeze", "unsqueeze"),
    )
)


def are_returned(node: torch.fx.Node) -> bool:
    """Whether a result plainly changes sign with a vector that `node` gives."""
    positions = _VECTORS.get(schemas.name_of(node.target))
    if positions is None or node.graph.owning_module is None:
        return False
    signed = {x for x in node.users if x.target is operator.getitem and x.args[1] in positions}
    reached = set(signed)
    for later in node.graph.nodes:
        operands = [
            x for x in torch.fx.node.map_aggregate([*later.args], lambda x: x) if x in reached
        ]
        if later.op == "output":
            return not signed.isdisjoint(later.all_input_nodes)
        if not reached.isdisjoint(later.all_input_nodes):
            reached.add(later)
            if (
                len(operands) == 1
                and operands[0] in signed
                and schemas.name_of(later.target) in _LINEAR
            ):
                signed.add(later)
    return False
