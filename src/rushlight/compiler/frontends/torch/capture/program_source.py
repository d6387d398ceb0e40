"""An exported program as a source: its own sizes, ranges and guards, under the user's names."""

import ast
import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

import rushlight.nn  # noqa: F401 (a saved program that calls our operator needs it to be defined)
from rushlight.compiler.frontends.torch import internals
from rushlight.compiler.frontends.torch.capture.guards import Guard
from rushlight.compiler.frontends.torch.capture.source import Export, Source
from rushlight.compiler.frontends.torch.patches.table import Phase, applied, quiet
from rushlight.compiler.frontends.torch.schemas import is_only_composite
from rushlight.compiler.frontends.torch.sympy_translation import Translator
from rushlight.compiler.frontends.torch.tensors import PYTORCH, from_spec, has_values, identity
from rushlight.compiler.signature import shape_syntax
from rushlight.compiler.signature.declaration import Declaration, Sizes
from rushlight.compiler.signature.interface import Argument, Interface
from rushlight.compiler.site import Site
from rushlight.compiler.symbolic import Expr, Size, expr, parser
from rushlight.errors import CompileError, FormatError, InputError, ShapeError
from rushlight.format.foreign import require_exported_program
from rushlight.sizes.size_text import ParseError

EXPORTED = Site("the exported program")
# PyTorch records this least size for every dimension, and enforces only a greater one.
_ASSUMED_MINIMUM = 2


def load_program(path: str | os.PathLike[str]) -> ExportedProgram:
    require_exported_program(path)
    with open(path, "rb") as file:
        try:
            with quiet():
                return torch.export.load(file)
        except Exception as error:
            missing = re.search(r"torch\.ops\.(\w+)\.(\w+)", f"{error} {error.__context__}")
            if missing and missing[1] != "aten":
                raise CompileError(
                    f"{os.fspath(path)} calls the custom operator {missing[1]}::{missing[2]}. "
                    "Import the module that defines it before compiling."
                ) from error
            raise FormatError(
                f"{os.fspath(path)} is not an exported program that PyTorch {torch.__version__} "
                "can load. torch.export.save writes one."
            ) from error


class ProgramSource(Source):
    can_retrace = False

    def __init__(
        self,
        program: ExportedProgram,
        example: tuple[tuple[Any, ...], dict[str, Any]],
        shapes: Any,
        where: Any,
    ) -> None:
        self._program = program
        specs = program.graph_signature.input_specs
        self._names = [spec.arg.name for spec in specs if spec.kind is InputKind.USER_INPUT]
        nodes = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
        self._fakes = [nodes[name].meta.get("val") for name in self._names]
        self._translate = Translator()
        self.declaration = Declaration(self._interface(*example))
        if shapes is not None:
            shape_syntax.read_shapes(self.declaration, shapes)
        self._declare_dimensions()
        self.declaration.finish()
        self._declare_ranges()
        shape_syntax.read_where(self.declaration, where)

    def _interface(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Interface:
        by_position, by_keyword = from_spec(self._program.call_spec.in_spec).children
        count = len(by_position.children)
        signature = self._program.module_call_graph[0].signature
        recorded = getattr(signature, "forward_arg_names", None) or ()
        names = [*recorded[:count], *(f"arg_{n}" for n in range(len(recorded), count))]
        named = zip(
            [*names, *by_keyword.keys], by_position.children + by_keyword.children, strict=True
        )
        parameters = [Argument(*entry, at >= count, False) for at, entry in enumerate(named)]
        if not args and not kwargs:
            saved = internals.leaves_of(self._program.example_inputs or ())
            usable = len(saved) == len(self._fakes) and all(map(_is_real, saved))
            return Interface(
                parameters, saved if usable else [_made_up(x) for x in self._fakes], PYTORCH
            )
        given = dict(zip((p.name for p in parameters), args, strict=False)) | kwargs
        values = internals.leaves_of([given.get(parameter.name, ()) for parameter in parameters])
        if len(args) + len(kwargs) != len(parameters) or len(values) != len(self._fakes):
            raise InputError(
                "The example inputs are not nested as those of the exported program, which takes "
                f"{', '.join(p.name for p in parameters)}. It needs no example: leave them out."
            )
        interface = Interface(parameters, values, PYTORCH)
        for leaf, fake in zip(interface.leaves, self._fakes, strict=True):
            if _kind(leaf.value) != _kind(fake):
                raise InputError(
                    f"{leaf.name} is {_kind(leaf.value)} in the example, but {_kind(fake)} in the "
                    "exported program."
                )
        return interface

    def _declare_dimensions(self) -> None:
        """Says what each of PyTorch's symbols is, and names the dimensions that lack a name."""
        declaration = self.declaration
        dimensions = [
            (at, axis, size)
            for at, fake in enumerate(self._fakes)
            for axis, size in (enumerate(fake.shape) if torch.is_tensor(fake) else [(None, fake)])
            if axis is not None or isinstance(size, torch.SymInt) or at in declaration.numbers
        ]
        known = {(at, axis): self._named(at, axis, size) for at, axis, size in dimensions}
        for at, fake in enumerate(self._fakes):
            if torch.is_tensor(fake):
                declaration.shapes[at] = [0] * fake.dim()

        def order(entry: tuple[int, int | None, Any]) -> tuple[bool, bool, bool]:
            formula = internals.settled_formula(entry[2])
            return known[entry[:2]] is None, entry[1] is None, not isinstance(formula, sympy.Symbol)

        relations = []
        for at, axis, size in sorted(dimensions, key=order):
            formula, ours = internals.settled_formula(size), known[at, axis]
            if ours is None and axis is not None:
                ours = self._translate.attempt(formula)
            if ours is None:
                ours = declaration.invent(at, axis)
            relations.append((ours, formula))
            self._solve(formula, ours)
            if axis is not None:
                declaration.shapes[at][axis] = ours
            elif isinstance(ours, Expr):
                declaration.numbers[at] = ours
        for ours, formula in relations:
            theirs = self._translate.attempt(formula)
            if theirs is not None:
                declaration.require(expr.equal(theirs, ours), EXPORTED)

    def _named(self, at: int, axis: int | None, theirs: Any) -> Size | None:
        """What `shapes` calls a dimension, or else what its `Dim` did."""
        declaration = self.declaration
        leaf = declaration.interface.leaves[at]
        place = leaf.name if axis is None else f"{leaf.name}.shape[{axis}]"
        declared = declaration.shapes.get(at)
        ours = declaration.numbers.get(at) if axis is None else declared and declared[axis]
        formula = internals.settled_formula(theirs)
        if not getattr(formula, "free_symbols", None):
            if isinstance(ours, Expr):
                raise ShapeError(
                    f"{place} is declared as {ours}, but the exported program fixes it at "
                    f"{formula}. Export it with that dimension dynamic, or compile the module."
                )
            return None
        if isinstance(ours, Expr):
            return ours
        if declaration.shapes or axis is None or not (name := self._dim_names.get((at, axis))):
            return None
        return shape_syntax.read_size(declaration, name, "the exported program")

    @cached_property
    def _dim_names(self) -> dict[tuple[int | None, int], str]:
        sizes = (size for fake in self._fakes if torch.is_tensor(fake) for size in fake.shape)
        recorded = internals.dimension_names(next(s for s in sizes if isinstance(s, torch.SymInt)))
        parts = ((*path[:-1].rpartition(".size()[")[::2], name) for path, name in recorded.items())
        return {(self._leaf_at(leaf), int(axis)): name for leaf, axis, name in parts}

    def _solve(self, formula: Any, ours: Size) -> None:
        """Gives a meaning to the symbol of `slope*symbol + offset`, if that is new."""
        new = [s for s in getattr(formula, "free_symbols", ()) if s not in self._translate.values]
        if len(new) == 1:
            slope = formula.coeff(new[0])
            offset = self._translate.attempt(formula - slope * new[0])
            if slope.is_Integer and slope and offset is not None:
                self._translate.learn(new[0], (ours - offset) // int(slope))
                self.declaration.require(expr.equal((ours - offset) % int(slope), 0), EXPORTED)

    def _declare_ranges(self) -> None:
        for formula, limits in self._program.range_constraints.items():
            size = self._translate.attempt(formula)
            low, high = internals.finite(limits.lower), internals.finite(limits.upper)
            if size is not None and low is not None and low > _ASSUMED_MINIMUM:
                self.declaration.require(expr.at_most(low, size), EXPORTED)
            if size is not None and high is not None:
                self.declaration.require(expr.at_most(size, high), EXPORTED)

    def _leaf_at(self, path: str) -> int | None:
        """From a path such as `L['x'][0]`, which depends on how the program was traced."""
        interface = self.declaration.interface
        match = re.fullmatch(r"L\['(\w+)'\](.*)", path)
        if match is None:
            return None
        name, rest = match.groups()
        if (position := interface.position(name + rest)) is not None:
            return position
        if indexed := re.fullmatch(r"\[(\d+)\](.*)", rest):
            index = int(indexed[1])
            if name == "flat_args":
                return index
            collected = interface.position(f"{name}_{index}{indexed[2]}")
            if collected is None and index < len(interface.parameters):
                return interface.position(interface.parameters[index].name + indexed[2])
            return collected
        return interface.position(rest)  # among the `**kwargs`

    def _guard(self, code: str) -> Guard:
        sizes = shape_syntax.input_sizes(self.declaration, self._leaf_at)

        def resolve(node: ast.expr) -> Size | None:
            match node:
                case ast.Call(ast.Attribute(_, "storage_offset")):
                    return 0
                case ast.Subscript(
                    ast.Call(ast.Attribute(tensor, "stride")), ast.Constant(int(axis))
                ):
                    leaf = self._leaf_at(ast.unparse(tensor))
                    if leaf in self.declaration.shapes:  # inputs are made contiguous
                        return expr.product(self.declaration.shapes[leaf][axis + 1 :])
            return sizes(node)

        try:
            return Guard(parser.truth(parser.parse(code, resolve)), EXPORTED, required=True)
        except ParseError as error:
            raise CompileError(
                f"The exported program holds only where {code}, which cannot be enforced: "
                f"{error}. Compile the module instead."
            ) from None

    def export(self, sizes: Sizes, fixed: Collection[Expr]) -> Export:
        program = self._program
        codes = internals.guards_code(program)
        targets = internals.targets_of(program)
        if composite := [target for target in targets if is_only_composite(target)]:
            with quiet(), applied(Phase.EXPORT):
                table = torch.export.default_decompositions()
                program = program.run_decompositions({op: table[op] for op in composite})
            codes += [] if internals.was_loaded(self._program) else internals.guards_code(program)
        specs = program.graph_signature.input_specs
        names = [spec.arg.name for spec in specs if spec.kind is InputKind.USER_INPUT]
        ports = {names[port.leaf]: at for at, port in enumerate(self.declaration.ports)}
        guards = [self._guard(code) for code in dict.fromkeys(codes)]
        result = from_spec(program.call_spec.out_spec)
        return Export(program, ports, result, self._translate.values, guards)

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        args, kwargs = self._program.call_spec.in_spec.unflatten(self.leaves(inputs))
        return internals.leaves_of(self._callable(*args, **kwargs))

    @cached_property
    def _callable(self) -> torch.nn.Module:
        with quiet():
            return self._program.module()

    def buffers(self) -> list[torch.Tensor]:
        return list(self._program.buffers())

    def now_in_place_of(self, tensor: torch.Tensor) -> torch.Tensor | None:
        held = (*self._program.state_dict.values(), *self._program.constants.values())
        tensors = (x for x in held if isinstance(x, torch.Tensor))
        return next((x for x in tensors if identity(x) == identity(tensor)), None)

    @contextmanager
    def preserved(self) -> Iterator[None]:
        with torch.no_grad():
            yield


def _is_real(value: Any) -> bool:
    if torch.is_tensor(value):
        return has_values(value)
    return not isinstance(value, internals.SYMBOLIC_NUMBERS)


def _made_up(fake: Any) -> Any:
    """An example for a program that was saved without one. Its integers are valid as indices."""
    if not torch.is_tensor(fake):
        return internals.example_of(fake)
    shape = [internals.example_of(size) for size in fake.shape]
    if not fake.is_floating_point():
        return torch.zeros(shape, dtype=fake.dtype)
    return torch.rand(shape, generator=torch.Generator().manual_seed(0)).to(fake.dtype)


def _kind(value: Any) -> str:
    if torch.is_tensor(value):
        return f"{str(value.dtype).removeprefix('torch.')} of rank {value.dim()}"
    return "an integer" if isinstance(value, torch.SymInt) or type(value) is int else repr(value)
