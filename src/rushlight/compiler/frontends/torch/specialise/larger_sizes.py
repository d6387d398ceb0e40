"""Finds sizes to trace at, where those of the example make a size inside the model 1.

PyTorch's shape rules take such a size, as a number of chunks or of windows, for a constant. The
trace then holds only where it is 1. At larger sizes it stays dynamic, and the trace holds at 1 too.
"""

from collections.abc import Sequence

from rushlight.compiler.frontends.torch.capture.guards import Guard
from rushlight.compiler.frontends.torch.convert.flow.knowledge import Knowledge
from rushlight.compiler.signature.declaration import Declaration, Sizes
from rushlight.compiler.symbolic import Expr, Op, Size, expr


def without_ones(
    declaration: Declaration, sizes: Sizes, required: Sequence[Guard], assumed: Sequence[Guard]
) -> Sizes:
    """`assumed` has the guards that only PyTorch's shapes need. Gives `sizes` if none will do."""
    ones = [size for size in map(_size_of_one, assumed) if size is not None]
    if not ones:
        return sizes
    known = Knowledge(declaration, declaration.facts(sizes, ()), sizes)
    for guard in required:
        if _size_of_one(guard) is None:  # the model may have passed PyTorch's 1 to an operator
            known = known.assuming(guard.condition) or known
    for size in (x for one in ones for x in _factors(known.facts.simplify(one))):
        if isinstance(larger := known.facts.simplify(expr.less(1, size)), Expr):
            found = known.sizes if known.example(larger) else known.sizes_where(larger, 2)
            known = (found and known.assuming(larger, found)) or known
    return known.sizes


def _factors(size: Size) -> list[Size]:
    if isinstance(size, Expr) and size.op is Op.MULTIPLY:
        return [factor for part in size.args for factor in _factors(part)]
    return [size]


def _size_of_one(guard: Guard) -> Expr | None:
    match guard.condition:
        case Expr(op=Op.EQUAL, args=(1, Expr() as size) | (Expr() as size, 1)):
            return size
    return None
