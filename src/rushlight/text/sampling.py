"""Chooses the next token from a language model's logits."""

import math
import numbers

import numpy as np

from rushlight.errors import InputError, RunError
from rushlight.runtime.arrays import Array


def is_number(value: object, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


class Sampler:
    def __init__(self, temperature: float, top_p: float, seed: int | None) -> None:
        if not is_number(temperature, numbers.Real) or not 0 <= temperature < math.inf:
            raise InputError(f"temperature is {temperature!r}, but must be a number from 0 up.")
        if not is_number(top_p, numbers.Real) or not 0 < top_p <= 1:
            raise InputError(f"top_p is {top_p!r}, but must be above 0 and at most 1.")
        if seed is not None and (not is_number(seed, numbers.Integral) or seed < 0):
            raise InputError(f"seed is {seed!r}, but must be an integer from 0 up, or None.")
        self._temperature, self._top_p = float(temperature), float(top_p)
        self._random = np.random.default_rng(seed)

    def choose(self, logits: Array) -> int:
        best = int(logits.argmax())  # the first NaN, if there is one
        if not math.isfinite(logits[best]):
            raise RunError(f"The model's logits hold {logits[best]}, so no token can be chosen.")
        if self._temperature == 0:
            return best
        with np.errstate(over="ignore", under="ignore"):
            weights = np.exp((logits.astype(np.float64) - logits[best]) / self._temperature)
        if self._top_p == 1:
            return self._draw(weights.cumsum())
        total = weights.sum()
        # Tokens below this weight have less than 1 - top_p between them, and so need no sorting.
        likely = np.flatnonzero(weights >= (1 - self._top_p) * total / (len(weights) + 1))
        order = likely[np.argsort(-weights[likely], kind="stable")]
        sums = weights[order].cumsum()
        return int(order[self._draw(sums[: sums.searchsorted(self._top_p * total) + 1])])

    def _draw(self, sums: Array) -> int:
        """An index, from the running sums of the weights."""
        return int(sums.searchsorted((1 - self._random.random()) * sums[-1]))
