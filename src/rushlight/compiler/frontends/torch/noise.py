"""Runs PyTorch with other rounding, for the check to see how far that can move a result."""

from collections.abc import Sequence
from typing import Any

import torch

from rushlight.compiler.frontends.torch import internals, schemas

# Another order of summation moves a float32 by a few units in its last place.
_FLOAT32_NOISE = 8 * torch.finfo(torch.float32).eps


class RoundingNoise(internals.Interceptor):
    """Shows how far rounding can move a result, through cancellation, thresholds and near ties."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(seed)

    def disturbed(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)([self.disturbed(item) for item in value])
        if torch.is_tensor(value) and value.is_complex():
            # Rounding moves either part by a share of the magnitude, but leaves an exact 0.
            parts = torch.view_as_real(value.resolve_conj())
            scale = value.abs().unsqueeze(-1).expand_as(parts)
            moved = parts + (self.disturbed(scale) - scale)
            moved = moved.where(moved.isfinite() & (parts != 0), parts)
            return torch.empty_like(value).copy_(torch.view_as_complex(moved.contiguous()))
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
