"""Turns one export into a graph: its inputs and weights, its body, and what it returns."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import torch
from torch.export.graph_signature import InputKind, InputSpec, OutputKind

from rushlight.compiler.frontends.torch import internals
from rushlight.compiler.frontends.torch.capture.guards import Guard
from rushlight.compiler.frontends.torch.capture.source import Export
from rushlight.compiler.frontends.torch.fx.blocks import BlockWalker
from rushlight.compiler.frontends.torch.fx.walker import Walk, Walker
from rushlight.compiler.frontends.torch.sympy_translation import Translator
from rushlight.compiler.frontends.torch.tensors import TensorTable, dtype_of, has_values
from rushlight.compiler.graph import DType, Graph, Node, TensorType, build, nested_graphs, ops
from rushlight.compiler.lowering.complex.split import split_complex
from rushlight.compiler.lowering.references import Reference, UntrackedViewError, as_tensor, read
from rushlight.compiler.lowering.registry import UnsupportedError
from rushlight.compiler.signature import pytree
from rushlight.compiler.signature.declaration import Declaration, Port, Sizes
from rushlight.compiler.symbolic import Expr, expr, is_fresh
from rushlight.errors import CompileError
from rushlight.format.executable.signature import Constant, Flat, Tree

# A tensor that the model's code spells out becomes part of the program, up to this many elements.
_LARGEST_LITERAL = 64
_MUTATIONS = (
    OutputKind.BUFFER_MUTATION,
    OutputKind.PARAMETER_MUTATION,
    OutputKind.USER_INPUT_MUTATION,
)


class Imported(NamedTuple):
    graph: Graph
    guards: list[Guard]  # what the graph is right under, beyond its own constraints
    result: Tree
    output_names: tuple[str, ...]
    paths: set[str]  # of the tensors that it reads
    sees_strides: bool  # whether it holds only for contiguous inputs
    choices: list[Guard]  # those of its constraints that make an operator copy, or not


class Importer:
    def __init__(self, method: str, declaration: Declaration, table: TensorTable) -> None:
        self._method, self._declaration, self._table = method, declaration, table

    def __call__(
        self, export: Export, sizes: Sizes, fixed: Collection[Expr], known: Collection[Guard] = ()
    ) -> Imported:
        """The graph of an export, with `sizes` as its example and the `known` guards required."""
        program = export.program
        graph = Graph(self._declaration.facts(sizes, fixed))
        for guard in known:
            graph.facts.require(guard.condition, guard.site)
        declared = [(port, self._dtype_of(port)) for port in self._declaration.ports]
        sources = [graph.add_input(TensorType(_abi_dtype(t), port.shape)) for port, t in declared]
        ports = [_argument(*pair, x) for pair, x in zip(declared, sources, strict=True)]
        tensors = {
            x: port for x, port in zip(sources, ports, strict=True) if isinstance(port, Reference)
        }
        specs = program.graph_signature.input_specs
        placeholders = list(program.graph.find_nodes(op="placeholder"))
        values = [
            ports[export.ports[node.name]]
            if node.name in export.ports
            else self._lifted(graph, export, spec, node, tensors)
            for spec, node in zip(specs, placeholders, strict=True)
        ]
        walk = Walk(
            Translator(export.symbols),
            export.prefix,
            _writes(program),
            export.shapes_unguarded,
            self._literal,
            {node for node in placeholders if node.name not in export.ports},
            sees_strides=export.sees_strides,
        )
        table = export.events
        walker = Walker(walk, graph) if table is None else BlockWalker(walk, graph, table)
        returned = walker.run(program.graph_module, values)
        if walk.refusals:
            raise walk.refusals.error()
        try:
            inputs = dict(zip(map(_target, specs), values, strict=True))
            leaves = _results(program, read(returned), inputs)
        except UntrackedViewError as error:
            raise CompileError(f"A result of the model cannot be compiled: {error}.") from None
        _record_updates(graph, tensors)
        result, names = _outputs(graph, export.result, leaves)
        guards = [*export.guards, *_differences(graph, walk)]
        real = split_complex(graph)
        return Imported(real, guards, result, names, _paths(graph), walk.sees_strides, walk.choices)

    def _dtype_of(self, port: Port) -> DType:
        example = self._declaration.interface.leaves[port.leaf].value
        return _dtype(example.dtype, port.name) if port.number is None else DType.INT64

    def _lifted(
        self,
        graph: Graph,
        export: Export,
        spec: InputSpec,
        node: torch.fx.Node,
        tensors: dict[Node, Reference],
    ) -> Any:
        """The value of a placeholder that is not a port."""
        if spec.kind in (InputKind.USER_INPUT, InputKind.TOKEN) or spec.target is None:
            return getattr(spec.arg, "value", None)
        program = export.program
        tensor = program.state_dict.get(spec.target, program.constants.get(spec.target))
        name = spec.target.removeprefix(export.prefix)
        if not isinstance(tensor, torch.Tensor):
            raise CompileError(f"The model's {name} is an object that only PyTorch can use.")
        table = self._table
        readers = {user.target for user in node.users}
        if readers == {torch.ops.aten.lift_fresh_copy.default}:
            return Reference(self._literal(graph, tensor))
        # Before its use is looked at, so that tied tensors go by the first of their names.
        saved, copy = spec.target in program.state_dict, internals.was_loaded(program)
        path = table.path(tensor, name, self._method, saved=saved, copy=copy)
        if not readers and all(
            x.target != spec.target for x in program.graph_signature.output_specs
        ):
            return None
        if not has_values(tensor):
            raise CompileError(
                f"The model's {name} is not a dense tensor with values: it is sparse, quantised, "
                "or on the meta device."
            )
        kind = TensorType(_dtype(tensor.dtype, name), tuple(tensor.shape))
        source = graph.add(ops.Parameter(kind, path))
        return tensors.setdefault(source, Reference(source))

    def _literal(self, graph: Graph, tensor: torch.Tensor) -> Node:
        if not has_values(tensor):
            raise CompileError(
                f"The trace lost sight of a tensor in {graph.facts.site}. If that is an x.data, "
                "write x.detach()."
            )
        kind = TensorType(_dtype(tensor.dtype, "A constant in the model"), tuple(tensor.shape))
        if tensor.numel() <= 1:
            return build.full(graph, kind.shape, tensor.item() if tensor.numel() else 0, kind.dtype)
        if tensor.numel() <= _LARGEST_LITERAL:
            return graph.add(ops.Literal(kind, tuple(tensor.flatten().tolist())))
        return graph.add(ops.Parameter(kind, self._table.literal_path(tensor)))


def _differences(graph: Graph, walk: Walk) -> Iterator[Guard]:
    """That PyTorch's sizes are ours. Its 1 is kept even if it is required: see `larger_sizes`."""
    for (ours, theirs), site in walk.differences.items():
        if not any(is_fresh(symbol) for size in (ours, theirs) for symbol in expr.symbols_in(size)):
            condition = expr.equal(ours, theirs)
            is_required = graph.facts.proves(condition)
            if not is_required or theirs == 1:
                yield Guard(condition, site, is_required)


def _record_updates(graph: Graph, tensors: dict[Node, Reference]) -> None:
    for source, tensor in tensors.items():
        if tensor.writes and tensor.read() is not source:
            with graph.at(tensor.read().site):
                value = build.reshape(tensor.read(), source.shape)
            graph.updates[source] = build.cast(value, source.dtype)


def _paths(graph: Graph) -> set[str]:
    nodes = (node for each in nested_graphs(graph) for node in each.nodes)
    return {node.op.path for node in nodes if isinstance(node.op, ops.Parameter)}


def _dtype(dtype: torch.dtype, name: str) -> DType:
    try:
        return dtype_of(dtype)
    except UnsupportedError as error:
        raise CompileError(f"{name} is of type {dtype}, and {error}.") from None


def _abi_dtype(dtype: DType) -> DType:
    """NumPy has no bfloat16."""
    return DType.FLOAT32 if dtype is DType.BFLOAT16 else dtype


def _argument(port: Port, dtype: DType, source: Node) -> Reference | Expr:
    if port.number is None:
        return Reference(build.cast(source, dtype))
    source.graph.append(ops.Item(port.number), (source,), ())
    return port.number


def _target(spec: InputSpec) -> str:
    """How an output that mutates this input names it."""
    return spec.target or spec.arg.name


def _writes(program: torch.export.ExportedProgram) -> bool:
    targets = internals.targets_of(program)
    targets.discard(torch.ops.aten.detach_.default)  # it follows every `torch.tensor(...)`
    return any(internals.is_operator(t) and internals.schema(t).is_mutable for t in targets)


def _results(
    program: torch.export.ExportedProgram, returned: list[Any], inputs: dict[str, Any]
) -> list[Any]:
    """The user's among a program's outputs. The others are written to the inputs that they name."""
    leaves = []
    for spec, value in zip(program.graph_signature.output_specs, returned, strict=True):
        if spec.kind in _MUTATIONS and spec.target is not None:
            tensor = inputs[spec.target]
            tensor.write(build.cast(build.expand(value, tensor.read().shape), tensor.read().dtype))
        elif spec.kind is OutputKind.USER_OUTPUT:
            leaves.append(value)
    return leaves


def _outputs(
    graph: Graph, tree: pytree.TreeSpec, leaves: list[Any]
) -> tuple[Tree, tuple[str, ...]]:
    """Sets the graph's outputs, and gives their tree and their names."""
    entries: list[Tree] = []
    names: dict[str, None] = {}  # an ordered set
    for path, leaf in zip(tree.paths(), leaves, strict=True):
        if leaf is None or isinstance(leaf, str):
            entries.append(Constant(leaf))
            continue
        is_complex = isinstance(leaf, Node) and leaf.dtype.is_complex
        entries.append(Flat(len(names), not isinstance(leaf, Node), is_complex))
        by_key = bool(path) and isinstance(path[0], str)
        name = pytree.leaf_name(path[0], path[1:]) if by_key else pytree.leaf_name("output", path)
        while name in names:
            name += f"[{len(names)}]"
        names[name] = None
        output = as_tensor(graph, leaf)
        graph.outputs.append(build.cast(output, _abi_dtype(output.dtype)))
    return tree.to_tree(iter(entries)), tuple(names)
