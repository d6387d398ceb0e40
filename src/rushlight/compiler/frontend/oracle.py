"""Runs the source of a method in PyTorch, for the compiled method to be compared with."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from rushlight.compiler.frontend import hazards, internals
from rushlight.compiler.frontend.agreement import Noise, visible
from rushlight.compiler.frontend.cases import TracedMethod
from rushlight.compiler.frontend.declaration import Sizes
from rushlight.compiler.frontend.trials import trial_sizes
from rushlight.compiler.frontend.weights import Weights
from rushlight.compiler.graph.types import Array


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

    def inputs(self, sizes: Sizes, turn: int = 0) -> list[Any]:
        return [visible(x) if torch.is_tensor(x) else x for x in self._source.inputs(sizes, turn)]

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
            for turn in range(count):
                inputs = self._arguments(sizes, turn, outcomes[-1] if outcomes else None)
                if inputs is None:
                    break
                mode = None if noise is None else Noise(noise)
                given = inputs if mode is None else mode.disturbed(inputs)
                try:
                    with hazards.guarded(self._method), mode or nullcontext():
                        leaves = source.run(given)
                except Exception as error:
                    if outcomes:
                        break
                    summary = str(error).strip().partition("\n")[0]
                    raise RejectedError(f"{type(error).__name__}: {summary}") from error
                outcomes.append(self._outcome(given, leaves))
        return outcomes

    def _arguments(self, sizes: Sizes, turn: int, before: Outcome | None) -> list[Any] | None:
        """Those of the call that follows `before`, or None if none can."""
        return self._source.inputs(sizes, turn)

    def _outcome(self, arguments: list[Any], leaves: list[Any]) -> Outcome:
        outputs = [visible(x) for x in leaves if x is not None and not isinstance(x, str)]
        return Outcome(outputs, [*map(visible, arguments)], dict(self._held()))

    def _held(self) -> Iterator[tuple[str, Array]]:
        for path in self._state:
            for tensor in self._weights.copies(path):
                if (now := self._source.now_in_place_of(tensor)) is not None:
                    yield path, visible(now)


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
        return [visible(leaf) for leaf in internals.leaves_of(result) if leaf is not None]

    return call
