"""Finds sizes to trace at, where those of the example make a size inside the model 1.

PyTorch's shape rules take such a size, as a number of chunks or of windows, for a constant. The
trace then holds only where it is 1. At larger sizes it stays dynamic, and the trace holds at 1 too.
"""

from collections.abc import Sequence

from rushlight.compiler.frontends.torch.capture.guards import Guard
from rushlight.compiler.frontends.torch.convert.flow.knowledge import Knowledge
from rushlight.compiler.signature.declaration import Declaration, Sizes
from rushlight.compiler.symbolic import Expr, Op, expr


def without_ones(
    declaration: Declaration, sizes: Sizes, required: Sequence[Guard], assumed: Sequence[Guard]
) -> Sizes:
    """`assumed` has the guards that only PyTorch's shapes need. Gives `sizes` if none will do."""
    known = None
    for guard in assumed:
        match guard.condition:
            case Expr(op=Op.EQUAL, args=(1, size) | (size, 1)):
                known = known or _knowing(declaration, sizes, required)
                larger = known.facts.simplify(expr.less(1, size))
                if isinstance(larger, Expr):
                    found = known.sizes if known.example(larger) else known.sizes_where(larger, 2)
                    known = (found and known.assuming(larger, found)) or known
    return known.sizes if known else sizes


def _knowing(declaration: Declaration, sizes: Sizes, guards: Sequence[Guard]) -> Knowledge:
    known = Knowledge(declaration, declaration.facts(sizes, ()), sizes)
    for guard in guards:
        known = known.assuming(guard.condition) or known
    return known
