"""Decides whether two results are the same, but for rounding."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from rushlight.compiler.frontend import internals, schemas
from rushlight.compiler.graph.types import Array

# Of a tensor's largest magnitude. A larger difference passes only if rounding can explain it: if it
# is within `_MARGIN` times what PyTorch's own result moves in one of `_NOISY_RUNS` disturbed runs.
_TOLERANCE = 2e-4
_MARGIN = 8
_NOISY_RUNS = 12
# Another order of summation moves a float32 by a few units in its last place.
_FLOAT32_NOISE = 8 * torch.finfo(torch.float32).eps


def agrees(actual: Array, expected: Array, rerun: Callable[[int | None], Array | None]) -> bool:
    """`rerun` gives `expected` again, under `Noise` if it is given a seed, or None on failure."""
    error = difference(actual, expected)
    if error <= (_TOLERANCE * magnitude(expected) if expected.dtype.kind == "f" else 0):
        return True

    def moves(seed: int | None) -> bool:
        again = rerun(seed)
        return again is not None and _MARGIN * difference(again, expected) >= error

    # A result that moves undisturbed comes from something that the trace has frozen.
    return any(map(moves, range(_NOISY_RUNS))) and not moves(None)


def magnitude(x: Array) -> float:
    wide = np.abs(x.astype(np.float64))
    return float(wide.max(initial=0, where=np.isfinite(wide)))


def difference(actual: Array, expected: Array) -> float:
    """The largest of any element. It is infinite where only one is NaN, or the types differ."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return math.inf
    unequal = (actual != expected) & ((actual == actual) | (expected == expected))
    if not unequal.any():
        return 0.0
    with np.errstate(all="ignore"):
        gaps = np.abs(actual[unequal].astype(np.float64) - expected[unequal])
    largest = float(np.where(np.isnan(gaps), np.inf, gaps).max())
    return largest if expected.dtype.kind == "f" else max(largest, 1.0)


def spell(name: str, actual: Array, expected: Array) -> str:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        ours, theirs = (f"{x.dtype}{list(x.shape)}" for x in (actual, expected))
        return f"{name} is {ours}, but should be {theirs}."
    return (
        f"{name} of shape {list(expected.shape)} differs by up to "
        f"{difference(actual, expected):.3g}, where its largest magnitude is "
        f"{magnitude(expected):.3g}."
    )


def visible(value: Any) -> Array:
    """A copy, as a compiled model would give it."""
    if not torch.is_tensor(value):
        return np.array(value)
    tensor = value.detach().cpu().resolve_neg()
    return np.array((tensor.float() if tensor.dtype is torch.bfloat16 else tensor).numpy())


class Noise(internals.Interceptor):
    """Shows how far rounding can move a result, through cancellation, thresholds and near ties."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(seed)

    def disturbed(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)([self.disturbed(item) for item in value])
        if not torch.is_tensor(value) or not value.is_floating_point():
            return value
        limits = torch.finfo(value.dtype)
        spread = torch.rand(value.shape, generator=self._generator).to(value.device) * 2 - 1
        moved = torch.empty_like(value).copy_(
            value * (1 + spread * max(_FLOAT32_NOISE, limits.eps))
        )
        return moved.where(moved.isfinite(), value)

    def intercept(self, target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if target is torch.ops.aten.topk.default:
            return _stable_top(*args, **kwargs)
        result = target(*args, **kwargs)
        is_new = internals.is_operator(target) and not schemas.returns_alias(target)
        return self.disturbed(result) if is_new else result


def _stable_top(
    x: torch.Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[torch.Tensor, ...]:
    """One of the answers of `topk`, which promises no order among equal elements."""
    ordered = torch.sort(x, dim=dim, descending=largest, stable=True)
    return tuple(part.narrow(dim, 0, k) if part.dim() else part for part in ordered)
