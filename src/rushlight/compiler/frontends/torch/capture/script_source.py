"""A TorchScript module as a source, by way of PyTorch's converter."""

import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from rushlight.compiler.frontends.torch import internals
from rushlight.compiler.frontends.torch.capture.module_source import ModuleSource, Presentation
from rushlight.compiler.frontends.torch.capture.source import Export
from rushlight.compiler.frontends.torch.patches.table import quiet
from rushlight.compiler.signature import pytree
from rushlight.compiler.signature.declaration import Declaration, Sizes
from rushlight.compiler.symbolic import Expr
from rushlight.errors import CompileError

_WAY_OUT = (
    "PyTorch cannot convert this TorchScript module. Pass the nn.Module that it was made from, or "
    "the result of torch.export.export on that."
)


def script_forward(script: Any) -> Callable[..., Any]:
    """A function with the parameters of the module's `forward`, which `inspect` cannot read."""
    if not hasattr(script.forward, "schema"):
        raise CompileError(_WAY_OUT)

    def forward(*args: Any, **kwargs: Any) -> Any:
        return script(*args, **kwargs)

    parameters = [
        inspect.Parameter(
            entry.name.partition(".")[0],
            inspect.Parameter.POSITIONAL_OR_KEYWORD,
            default=entry.default_value if entry.has_default_value() else inspect.Parameter.empty,
        )
        for entry in script.forward.schema.arguments[1:]
    ]
    forward.__dict__["__signature__"] = inspect.Signature(parameters)
    return forward


class ScriptSource(ModuleSource):
    """The converted module is traced, and the original is what it is compared with."""

    def __init__(self, script: torch.jit.ScriptModule, declaration: Declaration) -> None:
        self._script = script
        signature = inspect.signature(script_forward(script))

        def in_order(args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            return bound.args

        interface = declaration.interface
        example = in_order(*interface.arguments(leaf.value for leaf in interface.leaves))
        try:
            with quiet():
                module = internals.from_torchscript(script, example)
        except Exception as error:
            raise CompileError(f"{_WAY_OUT}\n{type(error).__name__}: {error}") from error
        super().__init__(module, lambda *a, **k: module(*in_order(a, k)), declaration)

    def export_as(self, shown: Presentation, sizes: Sizes, fixed: Collection[Expr]) -> Export:
        try:
            return super().export_as(shown, sizes, fixed)
        except CompileError as error:
            raise CompileError(f"{_WAY_OUT}\n{error}") from error

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        args, kwargs = self.declaration.interface.arguments(self.leaves(inputs))
        leaves: list[Any] = []
        pytree.flatten(self._script(*args, **kwargs), leaves, internals.registered_parts)
        return leaves

    @contextmanager
    def preserved(self) -> Iterator[None]:
        owners = list(self._script.modules())
        buffers = [dict(owner.named_buffers(recurse=False)) for owner in owners]
        try:
            with super().preserved():
                yield
        finally:
            for owner, held in zip(owners, buffers, strict=True):
                for name, tensor in held.items():
                    setattr(owner, name, tensor)
