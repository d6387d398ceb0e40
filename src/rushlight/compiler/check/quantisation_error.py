"""Measures the error that narrowed weights bring, and tells a usual one from a gross one."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from rushlight.compiler.graph import Array, DType, Function, ops
from rushlight.errors import CompileError
from rushlight.format.executable.weight_form import WeightForm

# The relative error that is gross. A result of zeros has 1, and an unrelated one about 1.4.
_GROSS = {
    WeightForm.FLOAT32: 0.01,
    WeightForm.FLOAT16: 0.1,
    WeightForm.INT8: 0.4,
    WeightForm.INT4: 0.8,
}


class QuantisationMeter:
    """Each result's error is pooled over all trials, since a small one may lie near 0 in some."""

    def __init__(self, form: WeightForm) -> None:
        self._form = form
        # Sums of squares, by result: of the differences, and of the source's values.
        self._errors: dict[str, float] = defaultdict(float)
        self._signals: dict[str, float] = defaultdict(float)
        self._choices = self._changed_choices = self._changed_shapes = 0

    @classmethod
    def of(cls, form: WeightForm | None, functions: Sequence[Function]) -> Self | None:
        """None if the form loses nothing."""
        if form is WeightForm.FLOAT32:
            nodes = (node for f in functions for case in f.cases for node in case.graph.nodes)
            if not any(isinstance(n.op, ops.Parameter) and n.dtype is DType.FLOAT64 for n in nodes):
                return None
        return cls(form) if form else None

    def add(self, name: str, actual: Array, expected: Array) -> None:
        """Integers, and shapes that come from data, follow from comparisons that may tip over."""
        if actual.shape != expected.shape:
            self._changed_shapes += 1
        elif expected.dtype.kind != "f":
            self._choices += expected.size
            self._changed_choices += int((actual != expected).sum())
        else:
            finite = np.isfinite(expected)
            ours, theirs = (x[finite].astype(np.float64) for x in (actual, expected))
            with np.errstate(all="ignore"):
                error, signal = (float(np.square(x).sum()) for x in (ours - theirs, theirs))
            self._errors[name] += error if np.isfinite(ours).all() else math.inf
            self._signals[name] += signal

    def verdict(self, source: str) -> dict[str, Any]:
        """Raises CompileError for a gross error."""
        errors = {
            name: math.sqrt(error / (self._signals[name] or 1))
            for name, error in self._errors.items()
        }
        for name, error in errors.items():
            if error > _GROSS[self._form]:
                found = (
                    f"differs from {source}'s by {error:.0%} (root mean square)"
                    if math.isfinite(error)
                    else f"is not finite where {source}'s is"
                )
                raise CompileError(
                    f"The check failed: with {self._form.value} weights, {name} {found}. "
                    "Choose wider weights."
                )
        return {
            "form": self._form.value,
            "relative_error": max(errors.values(), default=0.0),
            "changed_integers": self._changed_choices / max(self._choices, 1),
            "changed_shapes": self._changed_shapes,
        }
