"""Traces an `nn.Module`, as often as its sizes call for, and leaves it as it was."""

import threading
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.export import Dim
from torch.export.graph_signature import InputKind

from rushlight.compiler.frontend import failures, internals, trees
from rushlight.compiler.frontend.assignments import Assignments
from rushlight.compiler.frontend.declaration import Declaration, Sizes
from rushlight.compiler.frontend.guards import Guard, Recorder
from rushlight.compiler.frontend.interface import CONSTANT_TYPES
from rushlight.compiler.frontend.internals import hooks
from rushlight.compiler.frontend.sizes import Translator
from rushlight.compiler.frontend.source import Export, Source
from rushlight.compiler.frontend.weights import has_values, identity
from rushlight.compiler.symbolic import expr
from rushlight.compiler.symbolic.expr import Expr, Size
from rushlight.compiler.symbolic.parser import SpellingError
from rushlight.errors import CompileError, RushlightError

# A trace changes PyTorch's globals, so threads take turns.
_TRACING = threading.RLock()
_PREFIX = "model."  # what `_Flat` adds to every path


class _Flat(torch.nn.Module):
    """The model as a function from a list to a list, which spares PyTorch the user's own types."""

    def __init__(self, model: torch.nn.Module, call: Callable[[list[Any]], list[Any]]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, inputs: list[Any]) -> list[Any]:
        return self.call(inputs)


class ModuleSource(Source):
    can_retrace = True

    def __init__(
        self, module: torch.nn.Module, function: Callable[..., Any], declaration: Declaration
    ) -> None:
        self._module, self._function, self.declaration = module, function, declaration
        self._places = {
            identity(tensor): (owner, name)
            for owner in module.modules()
            for name, tensor in (*owner.named_buffers("", False, False), *vars(owner).items())
            if isinstance(tensor, torch.Tensor)
        }

    def export(self, sizes: Sizes, fixed: Collection[Expr]) -> Export:
        ports = self.declaration.ports
        settle = expr.Substitution({symbol: sizes[symbol] for symbol in fixed})

        def dim(size: Size) -> Any:
            return Dim.AUTO if isinstance(settle(size), Expr) else None

        dims = [dim(p.number) if p.number is not None else tuple(map(dim, p.shape)) for p in ports]
        recorder = Recorder(self._module)
        assignments = Assignments(self._module)
        results: list[trees.Tree] = []

        def call_model(inputs: list[Any]) -> list[Any]:
            recorder.in_model = True
            try:
                assignments.begin()
                leaves, tree = self._call(inputs)
                results.append(tree)
                return assignments.end(leaves)
            except internals.DataDependentError as error:
                # Were it to reach PyTorch, that would print the graph so far.
                raise failures.data_dependent(error) from error
            finally:
                recorder.in_model = False

        inputs = self.inputs(sizes)
        try:
            with _TRACING, self.preserved(), internals.quiet(), hooks.observed(recorder):
                program = torch.export.export(
                    _Flat(self._module, call_model),
                    (inputs,),
                    dynamic_shapes=(dims,) if dims else None,
                    strict=False,
                )
        except RushlightError:
            raise
        except Exception as error:
            raise failures.explain(error, self, sizes) from error
        assignments.check(program, _PREFIX)
        return self._translated(program, results[-1], recorder)

    def _translated(
        self, program: torch.export.ExportedProgram, result: trees.Tree, recorder: Recorder
    ) -> Export:
        specs = program.graph_signature.input_specs
        names = [spec.arg.name for spec in specs if spec.kind is InputKind.USER_INPUT]
        values = {
            node.name: node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")
        }
        translate, environments = Translator(), set()
        for name, port in zip(names, self.declaration.ports, strict=True):
            for axis, ours in port.dimensions():
                theirs = values[name] if axis is None else values[name].shape[axis]
                if isinstance(theirs, torch.SymInt):
                    translate.learn(theirs, ours)
                    environments.add(hooks.environment_of(theirs))
        guards = []
        for environment, condition, site, required, quotation in recorder.questions:
            try:
                if environment in environments:
                    guards.append(Guard(translate(condition), site, required, quotation))
            except SpellingError as error:
                raise CompileError(
                    f"The model asks about its sizes in {site}, and the question cannot be "
                    f"compiled: {error}.{quotation}"
                ) from None
        ports = {name: position for position, name in enumerate(names)}
        return Export(program, ports, result, translate.values, guards, _PREFIX, True)

    def _call(self, inputs: Sequence[Any]) -> tuple[list[Any], trees.Tree]:
        args, kwargs = self.declaration.interface.arguments(self.leaves(inputs))
        leaves: list[Any] = []
        tree = trees.flatten(self._function(*args, **kwargs), leaves)
        for path, leaf in zip(tree.paths(), leaves, strict=True):
            if not isinstance(leaf, (torch.Tensor, *CONSTANT_TYPES, *internals.SYMBOLIC_NUMBERS)):
                raise failures.unknown_result(trees.spell("output", path), leaf)
        return leaves, tree

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        return self._call(inputs)[0]

    def buffers(self) -> list[torch.Tensor]:
        return [x for x in (getattr(*place) for place in self._places.values()) if has_values(x)]

    def now_in_place_of(self, tensor: torch.Tensor) -> torch.Tensor | None:
        place = self._places.get(identity(tensor))
        return None if place is None else getattr(*place)

    @contextmanager
    def preserved(self) -> Iterator[None]:
        attributes = [vars(module) for module in self._module.modules()]
        held = (value for entries in attributes for value in entries.values())
        containers = [*attributes, *(x for x in held if isinstance(x, dict | set | list | deque))]
        contents = [list(x.items() if isinstance(x, dict) else x) for x in containers]
        # The fused kernels of nn.Transformer cannot be traced, and they zero what is padded.
        fused = torch.backends.mha.get_fastpath_enabled()
        torch.backends.mha.set_fastpath_enabled(False)
        try:
            with torch.no_grad():
                yield
        finally:
            torch.backends.mha.set_fastpath_enabled(fused)
            for container, content in zip(containers, contents, strict=True):
                _restore(container, content)


def _restore(container: Any, content: list[Any]) -> None:
    if isinstance(container, dict):
        same = len(container) == len(content) and all(
            key in container and container[key] is value for key, value in content
        )
    else:
        same = list(map(id, container)) == list(map(id, content))
    if not same:
        container.clear()
        if isinstance(container, dict):
            for key, value in content:
                container[key] = value
        else:
            (container.update if isinstance(container, set) else container.extend)(content)
