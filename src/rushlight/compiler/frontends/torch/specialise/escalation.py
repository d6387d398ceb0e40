"""Decides whether a plain trace will do, or the model must be traced on every path."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from rushlight.compiler.frontends.torch import internals
from rushlight.compiler.frontends.torch.capture.guards import Guard
from rushlight.compiler.frontends.torch.convert.flow.knowledge import Knowledge, is_of_inputs
from rushlight.compiler.frontends.torch.specialise.variants import Variant
from rushlight.compiler.signature.declaration import Declaration, Sizes
from rushlight.compiler.symbolic import Expr, expr


class Shortcut(BaseException):
    """The general trace shows that every path must be followed, so the others are not made."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes  # to trace with


class Escalation:
    def __init__(
        self,
        declaration: Declaration,
        variants: Sequence[Variant],
        refuses: Callable[[Sizes], object],
    ) -> None:
        self._declaration, self._variants, self._refuses = declaration, variants, refuses

    def cutting(self, guards: Callable[[Variant], Sequence[Guard]]) -> Iterator[Guard]:
        """Those guards for which the compiled method refuses sizes that the model may take."""
        for variant in self._variants:
            facts = self._declaration.facts(variant.sizes, variant.fixed)
            known = Knowledge(self._declaration, facts, variant.sizes)
            for guard in guards(variant):
                condition = known.facts.simplify(guard.condition)
                if isinstance(condition, Expr) and not guard.required:
                    is_inner = guard.is_inner and variant is self._variants[0]
                    others = (known.sizes_where(expr.negate(condition), n) for n in (3, 1))
                    if any(sizes and (is_inner or self._refuses(sizes)) for sizes in others):
                        yield replace(guard, condition=condition)
                known = known.assuming(condition) or known

    @property
    def splits(self) -> list[Expr]:
        """The conditions on which an operator copies or not, where a later write shows which."""
        found = self.cutting(lambda variant: variant.imported.choices)
        conditions = dict.fromkeys(x.condition for x in found if isinstance(x.condition, Expr))
        return list(conditions)

    @property
    def has_branches(self) -> bool:
        return any(self.cutting(lambda variant: variant.export.guards))

    @property
    def is_needed(self) -> bool:
        general = self._variants[0]
        caught = (error for error, _ in general.export.record.coverage.raised.values())
        # The rank of its result follows from a size that comes from data.
        squeezes = (
            x for x in general.imported.graph.facts.constraints if x.site.operator == "squeeze"
        )
        return (
            any(isinstance(error, internals.DataDependentError) for error in caught)
            or any(not is_of_inputs(constraint.condition) for constraint in squeezes)
            or self.has_branches
            or bool(self.splits)
        )

    def warn(self, failure: Exception | None) -> None:
        """Of each branch whose other side is refused. `failure` is why, if none was followed."""
        guards = dict.fromkeys(self.cutting(lambda x: [*x.export.guards, *x.imported.choices]))
        limits = [
            f"only sizes where {x.condition}, which is asked in {x.site}.{x.quotation}\n{x.reason}"
            for x in guards
            if x.reason or failure
        ]
        if failure:
            first = limits[0] if limits else "only data that leads where the example's does.\n"
            limits = [f"{first}Following every path failed. {failure}"]
        for limit in limits:
            advice = "\nTo accept that, state the condition in `where`." if guards else ""
            warnings.warn(f"The compiled model takes {limit}{advice}", stacklevel=2)
