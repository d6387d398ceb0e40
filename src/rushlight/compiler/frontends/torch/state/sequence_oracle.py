"""Runs a model whose state changes shape in PyTorch, for the compiled model to be compared with."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch

from rushlight.compiler.check.oracle import Outcome
from rushlight.compiler.check.trials import trial_sizes
from rushlight.compiler.frontends.torch.capture.module_source import ModuleSource
from rushlight.compiler.frontends.torch.fidelity.our_draws import OurDraws, our_draws
from rushlight.compiler.frontends.torch.oracle import TorchOracle
from rushlight.compiler.frontends.torch.state.forms import STATE
from rushlight.compiler.frontends.torch.state.layout import Held, Store
from rushlight.compiler.frontends.torch.state.stages import Stage
from rushlight.compiler.frontends.torch.tensors import TensorTable, visible
from rushlight.compiler.graph import Array
from rushlight.compiler.signature.declaration import Sizes
from rushlight.compiler.symbolic import expr

# Among the sizes of a trial, the stage that makes up its state. Without it, the state is as loaded.
_STAGE = expr.symbol(f"{STATE}_form")


class SequenceOracle(TorchOracle):
    """After the first call of a trial the model runs on what it has left itself, as in real use."""

    def __init__(
        self,
        source: ModuleSource,
        stages: Sequence[Stage],
        store: Store,
        table: TensorTable,
        state: Collection[str],
        resizable: Collection[str],
    ) -> None:
        # PyTorch is given our random numbers if this one draws any, as the first call alone may.
        methods = (stage.method for stage in reversed(stages))
        super().__init__(max(methods, key=lambda x: type(our_draws(x)) is OurDraws), table, state)
        self._source, self._stages, self._store, self._resizable = source, stages, store, resizable

    def trials(self) -> list[Sizes]:
        trials: list[Sizes] = []
        if self._stages[0].form.layout == self._store.initial.layout:
            trials.append(self._source.declaration.examples)
        for number, stage in enumerate(self._stages):
            trials += ({**x, _STAGE: number} for x in trial_sizes(stage.method.size_space))
        return trials

    def first_state(self, sizes: Sizes) -> dict[str, Any]:
        if _STAGE not in sizes:
            return {}
        return {k: x if x is None else visible(x) for k, x in self._named(self._start(sizes))}

    def calls(self, sizes: Sizes, count: int, noise: int | None = None) -> list[Outcome]:
        with self._source.preserved(), self._store.holding(self._start(sizes)):
            return super().calls(sizes, count, noise)

    def _start(self, sizes: Sizes) -> Held:
        if _STAGE not in sizes:
            return self._store.initial.copy()
        stage = self._stages[sizes[_STAGE]]
        tensors = stage.method.source.inputs(sizes)[len(self._source.declaration.ports) :]
        return Held(stage.form.layout, tuple(tensors))

    def _held(self) -> Iterator[tuple[str, Array]]:
        yield from super()._held()
        yield from ((name, visible(x)) for name, x in self._named(self._store.read()))

    def _named(self, held: Held) -> Iterator[tuple[str, torch.Tensor | None]]:
        tensors = held.by_name()
        return ((name, tensors.get(name)) for name in self._resizable)
