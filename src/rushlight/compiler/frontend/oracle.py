"""Runs the source of a method in PyTorch, for the compiled method to be compared with."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from rushlight.compiler.frontend import internals, schemas
from rushlight.compiler.frontend.cases import TracedMethod
from rushlight.compiler.frontend.declaration import Sizes
from rushlight.compiler.frontend.trials import trial_sizes
from rushlight.compiler.frontend.weights import Weights
from rushlight.compiler.graph.types import Array

# Another order of summation moves a float32 by a few units in its last place.
_FLOAT32_NOISE = 8 * torch.finfo(torch.float32).eps


@dataclass(frozen=True)
class Outcome:
    """What one call gives, and what it leaves in its inputs and in the state."""

    outputs: list[Array]
    inputs: list[Array]
    state: dict[str, Array]


class RejectedError(Exception):
    """PyTorch cannot run the inputs that were made for a size."""


class Oracle:
    def __init__(self, method: TracedMethod, weights: Weights) -> None:
        self._source = method.source
        self._state = {path: weights.tensors[path] for path in sorted(weights.state)}
        self._weights, self._method = weights, method

    def trials(self) -> list[Sizes]:
        """The first is the example."""
        return trial_sizes(self._method)

    def inputs(self, sizes: Sizes) -> list[Any]:
        return [_visible(x) if torch.is_tensor(x) else x for x in self._source.inputs(sizes)]

    def first_state(self, sizes: Sizes) -> dict[str, Array]:
        """The state that the calls start from, where that is not what the model is loaded with."""
        return {}

    def calls(self, sizes: Sizes, count: int, noise: int | None = None) -> list[Outcome]:
        """Up to `count` calls in a row from the first state, after which that is put back.

        With a seed for `noise`, every operator's result is rounded otherwise than it would be.
        """
        source, outcomes = self._source, list[Outcome]()
        changing = [x for path in self._state for x in self._weights.copies(path)]
        with source.preserved(), internals.restored(changing), internals.quiet():
            for _ in range(count):
                inputs = self._arguments(sizes, outcomes[-1] if outcomes else None)
                if inputs is None:
                    break
                mode = None if noise is None else _Noise(noise)
                given = inputs if mode is None else mode.disturbed(inputs)
                try:
                    with mode or nullcontext():
                        leaves = source.run(given)
                except Exception as error:
                    if outcomes:
                        break
                    summary = str(error).strip().partition("\n")[0]
                    raise RejectedError(f"{type(error).__name__}: {summary}") from error
                outcomes.append(self._outcome(given, leaves))
        return outcomes

    def _arguments(self, sizes: Sizes, before: Outcome | None) -> list[Any] | None:
        """Those of the call that follows `before`, or None if none can."""
        return self._source.inputs(sizes)

    def _outcome(self, arguments: list[Any], leaves: list[Any]) -> Outcome:
        outputs = [_visible(x) for x in leaves if x is not None and not isinstance(x, str)]
        return Outcome(outputs, [*map(_visible, arguments)], dict(self._held()))

    def _held(self) -> Iterator[tuple[str, Array]]:
        for path in self._state:
            for tensor in self._weights.copies(path):
                if (now := self._source.now_in_place_of(tensor)) is not None:
                    yield path, _visible(now)


def _visible(value: Any) -> Array:
    """A copy, as a compiled model would give it."""
    if not torch.is_tensor(value):
        return np.array(value)
    tensor = value.detach().cpu().resolve_neg()
    return np.array((tensor.float() if tensor.dtype is torch.bfloat16 else tensor).numpy())


class _Noise(internals.DispatchMode):
    """Shows how far rounding can move a result, through cancellation, thresholds and near ties."""

    def __init__(self, seed: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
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

    def __torch_dispatch__(
        self, target: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if target is torch.ops.aten.topk.default:
            return _stable_top(*args, **(kwargs or {}))
        result = target(*args, **(kwargs or {}))
        is_new = internals.is_operator(target) and not schemas.returns_alias(target)
        return self.disturbed(result) if is_new else result


def _stable_top(
    x: torch.Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[torch.Tensor, ...]:
    """One of the answers of `topk`, which promises no order among equal elements."""
    ordered = torch.sort(x, dim=dim, descending=largest, stable=True)
    return tuple(part.narrow(dim, 0, k) if part.dim() else part for part in ordered)


def torch_operator(name: str) -> Callable[..., Any]:
    """PyTorch's implementation of a custom operator, as a host supplies one."""
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    target = getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")
    entries = internals.schema(target).arguments

    def theirs(value: Any, kind: str) -> Any:
        if isinstance(value, list):
            return [theirs(item, kind) for item in value]
        if isinstance(value, np.ndarray):
            return torch.from_numpy(value if value.flags.writeable else value.copy())
        if isinstance(value, str) and "str" not in kind:
            return torch.device(value) if "Device" in kind else getattr(torch, value)
        return value

    def call(*arguments: Any) -> list[Array]:
        values = [(e, theirs(x, str(e.type))) for e, x in zip(entries, arguments, strict=True)]
        result = target(
            *(value for entry, value in values if not entry.kwarg_only),
            **{entry.name: value for entry, value in values if entry.kwarg_only},
        )
        return [_visible(leaf) for leaf in internals.leaves_of(result) if leaf is not None]

    return call
