"""What a method is compiled from: a module that can be traced, or a program that already was."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch
from torch.export import ExportedProgram

from rushlight.compiler.frontends.torch import internals
from rushlight.compiler.frontends.torch.capture.coverage import Coverage
from rushlight.compiler.frontends.torch.capture.guards import Guard
from rushlight.compiler.frontends.torch.capture.private_generator import PrivateGenerator
from rushlight.compiler.frontends.torch.events import Event
from rushlight.compiler.frontends.torch.patches.table import quiet
from rushlight.compiler.signature.declaration import Declaration, Sizes
from rushlight.compiler.signature.pytree import TreeSpec
from rushlight.compiler.symbolic import Expr, Scalar, expr
from rushlight.errors import CompileError


@dataclass
class CallRecord:
    """What the model's Python code did in one call, besides running operators."""

    coverage: Coverage = field(default_factory=Coverage)
    changed: list[str] = field(default_factory=list)  # the names of Python's variables
    # In a trace of every path, those that any path changes.
    changed_on_paths: list[str] = field(default_factory=list)
    memos: list[Any] = field(default_factory=list)  # the functions under `lru_cache` that ran
    contiguities: set[bool] = field(default_factory=set)  # what `is_contiguous` told it
    has_read_strides: bool = False


@dataclass(frozen=True)
class Export:
    """One trace by PyTorch, with its sizes in our terms."""

    program: ExportedProgram
    ports: dict[str, int]  # by the name of the placeholder
    result: TreeSpec
    symbols: dict[sympy.Basic, Scalar]
    guards: list[Guard]
    prefix: str = ""  # starts the path of every module and tensor, and is not the user's
    # Whether the trace holds only where PyTorch's shapes are the true ones, as `guards` explains.
    shapes_unguarded: bool = False
    record: CallRecord = field(default_factory=CallRecord)
    sees_strides: bool = False  # whether another trace has shown that the model does
    events: Sequence[Event] | None = None  # if the trace followed every path
    problems: Sequence[str] = ()  # why it cannot be compiled: it went on with made-up values


class Source(ABC):
    declaration: Declaration
    can_retrace: bool
    prefers_plain = False  # whether a plain trace will do even if it refuses sizes

    @abstractmethod
    def export(self, sizes: Sizes, fixed: Collection[Expr]) -> Export:
        """The trace at these sizes, of which all but the `fixed` are dynamic."""

    @abstractmethod
    def run(self, inputs: Sequence[Any]) -> list[Any]:
        """The leaves of PyTorch's result, given a value for each port."""

    @abstractmethod
    def preserved(self) -> AbstractContextManager[None]:
        """A context after which the source's attributes are bound as they were before it."""

    @abstractmethod
    def buffers(self) -> list[torch.Tensor]:
        """The tensors, other than parameters, that the source holds."""

    @abstractmethod
    def now_in_place_of(self, tensor: torch.Tensor) -> torch.Tensor | None:
        """Within `preserved`, what the source holds where it held `tensor`, if it held it."""

    def failure(self) -> Exception | None:
        """What PyTorch raises when it runs the example."""
        with quiet(), self.preserved(), internals.restored(self.buffers()):
            try:
                with PrivateGenerator():
                    self.run(self.inputs(self.declaration.examples))
            except Exception as error:
                return error
        return None

    def inputs(self, sizes: Sizes, turn: int = 0) -> list[Any]:
        """A new value for each port, made from the example's by cropping or repeating it.

        Each later `turn` has other values.
        """
        size_of = expr.Substitution(sizes)
        leaves = self.declaration.interface.leaves
        return [
            _varied(resized(leaves[port.leaf].value, [*map(size_of, port.shape)]), turn)
            if port.number is None
            else sizes[port.number]
            for port in self.declaration.ports
        ]

    def leaves(self, inputs: Sequence[Any]) -> list[Any]:
        """The example's leaves, with `inputs` at the ports."""
        values = [leaf.value for leaf in self.declaration.interface.leaves]
        for port, value in zip(self.declaration.ports, inputs, strict=True):
            values[port.leaf] = value
        return values


def _varied(tensor: torch.Tensor, turn: int) -> torch.Tensor:
    """Floats shrink, and rows of integers change places, which keeps most inputs valid.

    Zeros, which hide most differences, become ones. Other whole floats may be masks, and stay.
    """
    if tensor.is_complex():
        return torch.view_as_complex(_varied(torch.view_as_real(tensor), turn)).clone()
    if turn and not tensor.reshape(-1).any():
        return torch.ones_like(tensor)
    if turn % 2 and not tensor.is_floating_point() and tensor.dim() > 1:
        return tensor.roll(1, 0)
    if not turn or not tensor.is_floating_point() or tensor.equal(tensor.round()):
        return tensor
    shrink = 1 - torch.rand(tensor.shape, generator=torch.Generator().manual_seed(turn)) / 2
    return tensor * shrink.to(tensor)


def resized(example: torch.Tensor, shape: list[int]) -> torch.Tensor:
    if example.is_complex():
        pairs = torch.view_as_real(example.detach().resolve_conj())
        return torch.view_as_complex(resized(pairs, [*shape, 2])).clone()  # a view traces its base
    if example.layout is not torch.strided:
        raise CompileError(
            "A sparse tensor cannot be an input. Pass its indices and its values, and build it in "
            "the model with torch.sparse_coo_tensor."
        )
    if example.numel() == 0:
        return torch.zeros(shape, dtype=example.dtype, device=example.device)
    tensor = example.detach()
    for axis, size in enumerate(shape):
        if size != example.shape[axis]:
            positions = torch.arange(size, device=example.device) % example.shape[axis]
            tensor = tensor.index_select(axis, positions)
    if tensor.dim() == 1 and not tensor.is_floating_point() and (example[:-1] <= example[1:]).all():
        tensor = tensor.sort().values  # they may be offsets, or a table to search
    if tensor.numel() > example.numel() and tensor.is_floating_point():
        # Repeats would be ties, which operators may break either way. Whole numbers may be flags.
        shrink = 1 - torch.rand(shape, generator=torch.Generator().manual_seed(0)) / 64
        tensor = tensor.where(tensor == tensor.round(), tensor * shrink.to(tensor))
    return torch.empty(shape, dtype=example.dtype, device=example.device).copy_(tensor)
