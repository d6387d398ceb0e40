"""Calls a traced method in PyTorch, eagerly or as its trace, and compares the results."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.export.graph_signature import InputKind

from rushlight.compiler.check.agreement import agrees, describe_difference
from rushlight.compiler.frontends.torch import internals
from rushlight.compiler.frontends.torch.capture.module_source import ModuleSource
from rushlight.compiler.frontends.torch.capture.source import Export
from rushlight.compiler.frontends.torch.fidelity import endless, hazards
from rushlight.compiler.frontends.torch.fidelity.our_draws import our_draws
from rushlight.compiler.frontends.torch.fidelity.playback import Playback
from rushlight.compiler.frontends.torch.noise import RoundingNoise
from rushlight.compiler.frontends.torch.specialise.cases import TracedMethod
from rushlight.compiler.frontends.torch.tensors import TensorTable, visible
from rushlight.compiler.graph import Array
from rushlight.compiler.signature.declaration import Sizes

_EXTREMES: list[Callable[[torch.Tensor], object]] = [
    lambda x: x.view(-1)[:1].fill_(torch.nan),
    lambda x: x.view(-1)[:1].fill_(torch.inf),
    lambda x: x.mul_(torch.finfo(x.dtype).max ** 0.25),
    lambda x: x.mul_(-(torch.finfo(x.dtype).max ** 0.25)),
    torch.Tensor.zero_,
]
EXTREME_TURNS = range(-len(_EXTREMES), 0)


class Caller:
    """Calls one method in PyTorch, and puts its tensors of state back after each call."""

    def __init__(
        self, method: TracedMethod, source: ModuleSource, table: TensorTable, state: set[str]
    ) -> None:
        self.method, self.source = method, source
        self.state_paths = state
        self._state = [x for path in state for x in table.copies(path)]

    def inputs(self, sizes: Sizes, turn: int = 0) -> list[Any]:
        """As the source makes them, or for one of the `EXTREME_TURNS`, with extreme floats."""
        inputs = self.source.inputs(sizes, max(turn, 0))
        for x in inputs if turn < 0 else ():
            if torch.is_tensor(x) and x.is_floating_point():
                _EXTREMES[turn](x)
        return inputs

    def eager(self, sizes: Sizes, turn: int = 0, noise: int | None = None) -> list[Array] | None:
        return self.call(self.source.run, self.inputs(sizes, turn), noise)

    def fresh(self, sizes: Sizes, turn: int = 0, noise: int | None = None) -> list[Array] | None:
        with self.source.preserved():
            return self.eager(sizes, turn, noise)

    def traced(self, export: Export, sizes: Sizes, turn: int = 0) -> list[Array] | None:
        program = export.program

        def run(inputs: Sequence[Any]) -> Any:
            held = program.constants | program.state_dict
            module = program.graph_module if export.events is None else Playback(export, sizes)
            return module(
                *(
                    inputs[export.ports[spec.arg.name]]
                    if spec.kind is InputKind.USER_INPUT
                    else held[spec.target or ""]
                    for spec in program.graph_signature.input_specs
                )
            )

        with self.source.preserved():
            return self.call(run, self.inputs(sizes, turn), None)

    def call(
        self, run: Callable[[Sequence[Any]], Any], inputs: list[Any], noise: int | None
    ) -> list[Array] | None:
        """The results, and then what is left in the inputs. None if PyTorch fails."""
        mode = None if noise is None else RoundingNoise(noise)
        inputs = mode.disturbed(inputs) if mode else inputs
        with internals.restored(self._state), contextlib.suppress(Exception):
            with (
                hazards.guarded(self.method),
                endless.bounded(self.method),
                our_draws(self.method),
                mode or contextlib.nullcontext(),
            ):
                leaves = run(inputs)
            return [visible(x) for x in (*leaves, *inputs) if not isinstance(x, str | None)]
        return None

    def mismatch(
        self, actual: list[Array], expected: list[Array], sizes: Sizes, turn: int = 0
    ) -> str | None:
        """How `actual` differs from `expected`, which is what a fresh call gives."""
        if len(actual) != len(expected):
            return "it has another number of results."
        for at, pair in enumerate(zip(actual, expected, strict=True)):

            def rerun(noise: int | None, at: int = at) -> Array | None:
                again = self.fresh(sizes, turn, noise)
                return again[at] if again and len(again) == len(expected) else None

            if not agrees(*pair, rerun):
                return describe_difference("a result", *pair)
        return None
