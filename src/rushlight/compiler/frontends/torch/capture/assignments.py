"""Handles `self.total = self.total + x`, which a trace of a submodule would not record."""

from collections.abc import Iterator
from typing import Any

import torch

from rushlight.compiler.frontends.torch import internals
from rushlight.errors import CompileError


class Assignments:
    """Makes an assignment to a buffer a write to it, and refuses those that cannot be state."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module
        self._before: list[tuple[str, torch.nn.Module, str, torch.Tensor, bool]] = []
        self._lost: dict[str, str] = {}  # by path, why the next call would not see its new value

    def _tensors(self) -> Iterator[tuple[str, torch.nn.Module, str, torch.Tensor, bool]]:
        for prefix, owner in self._module.named_modules():
            buffers = dict(owner.named_buffers(recurse=False, remove_duplicate=False))
            for name, value in (*buffers.items(), *vars(owner).items()):
                if isinstance(value, torch.Tensor):
                    yield f"{prefix}.{name}".lstrip("."), owner, name, value, name in buffers

    def begin(self) -> None:
        """To be called within the trace, just before the model."""
        self._before = list(self._tensors())

    def end(self, results: list[Any]) -> list[Any]:
        """To be called just after the model. Gives its results, safe from the writes."""
        writes = []
        for path, owner, name, old, is_buffer in self._before:
            new = getattr(owner, name, None)
            if new is old:
                continue
            if not is_buffer:
                self._lost[path] = "it is a plain attribute. Declare it with register_buffer"
            elif not isinstance(new, torch.Tensor) or _type(new) != _type(old):
                self._lost[path] = (
                    "with another shape or type. State has a fixed size: allocate the most that "
                    "is needed, and write into a slice of it"
                )
            else:
                writes.append((old, new.clone()))
        if writes:
            results = [x.clone() if isinstance(x, torch.Tensor) else x for x in results]
        for old, new in writes:
            old.copy_(new)
        return results

    def check(self, program: torch.export.ExportedProgram, prefix: str) -> None:
        """An assignment that is lost matters only if the model also reads the old value."""
        placeholders = program.graph.find_nodes(op="placeholder")
        for spec, node in zip(program.graph_signature.input_specs, placeholders, strict=True):
            path = (spec.target or "").removeprefix(prefix)
            if node.users and path in self._lost:
                raise CompileError(
                    f"The model reads {path} and assigns to it, but {self._lost[path]}."
                )


def _type(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.dtype, *map(internals.settled_formula, tensor.shape)
