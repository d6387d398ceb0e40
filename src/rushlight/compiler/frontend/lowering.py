"""Turns one export into a graph: its inputs, weights and state, its body, and what it returns."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import torch
from torch.export.graph_signature import InputKind, InputSpec, OutputKind

from rushlight.compiler.frontend import aten, internals, trees
from rushlight.compiler.frontend.declaration import Declaration, Port, Sizes
from rushlight.compiler.frontend.guards import Guard
from rushlight.compiler.frontend.references import Reference, UntrackedViewError, as_tensor, read
from rushlight.compiler.frontend.sizes import Translator
from rushlight.compiler.frontend.source import Export
from rushlight.compiler.frontend.walker import Walk, Walker
from rushlight.compiler.frontend.weights import Weights, has_values
from rushlight.compiler.graph import build
from rushlight.compiler.graph import operators as ops
from rushlight.compiler.graph.graph import Graph, Node, subgraphs
from rushlight.compiler.graph.types import DType, TensorType
from rushlight.compiler.symbolic import expr
from rushlight.compiler.symbolic.expr import Expr
from rushlight.compiler.symbolic.facts import is_fresh
from rushlight.errors import CompileError

# A tensor that the model's code spells out becomes part of the program, up to this many elements.
_LARGEST_LITERAL = 64
_MUTATIONS = (
    OutputKind.BUFFER_MUTATION,
    OutputKind.PARAMETER_MUTATION,
    OutputKind.USER_INPUT_MUTATION,
)


@dataclass(frozen=True)
class Lowered:
    graph: Graph
    guards: list[Guard]  # what the graph is right under, beyond its own constraints
    result: dict[str, Any]  # as the signature spells it
    output_names: tuple[str, ...]
    paths: set[str]  # of the tensors that it reads
    sees_strides: bool  # whether it holds only for contiguous inputs


class Lowering:
    def __init__(self, method: str, declaration: Declaration, weights: Weights) -> None:
        self._method, self._declaration, self._weights = method, declaration, weights

    def __call__(
        self, export: Export, sizes: Sizes, fixed: Collection[Expr], known: Collection[Guard] = ()
    ) -> Lowered:
        """The graph of an export, with `sizes` as its example and the `known` guards required."""
        program = export.program
        graph = Graph(self._declaration.facts(sizes, fixed))
        for guard in known:
            graph.facts.require(guard.condition, guard.site)
        sources = [self._input(graph, port) for port in self._declaration.ports]
        ports = [_argument(*pair) for pair in zip(self._declaration.ports, sources, strict=True)]
        tensors = {
            node: port
            for node, port in zip(sources, ports, strict=True)
            if isinstance(port, Reference)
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
        )
        returned = Walker(walk, graph).run(program.graph_module, values)
        if walk.refusals:
            raise walk.refusals.error()
        try:
            inputs = dict(zip(map(_target, specs), values, strict=True))
            leaves = _results(program, read(returned), inputs)
        except UntrackedViewError as error:
            raise CompileError(f"A result of the model cannot be compiled: {error}.") from None
        self._record_updates(graph, tensors)
        result, names = _outputs(graph, export.result, leaves)
        differences = [
            Guard(expr.equal(*pair), site, required=False)
            for pair, site in walk.differences.items()
            if not any(is_fresh(symbol) for size in pair for symbol in expr.symbols_in(size))
        ]
        guards = [*export.guards, *(g for g in differences if not graph.facts.proves(g.condition))]
        return Lowered(graph, guards, result, names, _paths(graph), walk.sees_strides)

    def _input(self, graph: Graph, port: Port) -> Node:
        dtype = _dtype(port.dtype, port.name)
        return graph.add_input(TensorType(_crossing(dtype), port.shape))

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
        weights = self._weights
        readers = {user.target for user in node.users}
        if readers == {torch.ops.aten.lift_fresh_copy.default}:
            return Reference(self._literal(graph, tensor))
        # Before its use is looked at, so that tied tensors go by the first of their names.
        saved, copy = spec.target in program.state_dict, internals.was_loaded(program)
        path = weights.path(tensor, name, self._method, saved=saved, copy=copy)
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
        source = graph.add((ops.State if path in weights.state else ops.Parameter)(kind, path))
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
        return graph.add(ops.Parameter(kind, self._weights.literal_path(tensor)))

    def _record_updates(self, graph: Graph, tensors: dict[Node, Reference]) -> None:
        for source, tensor in tensors.items():
            if tensor.writes and tensor.read() is not source:
                if isinstance(source.op, ops.Parameter):
                    self._weights.state.add(source.op.path)
                with graph.at(tensor.read().site):
                    value = build.reshape(tensor.read(), source.shape)
                graph.updates[source] = build.cast(value, source.dtype)


def _paths(graph: Graph) -> set[str]:
    own = {node.op.path for node in graph.nodes if isinstance(node.op, ops.Parameter | ops.State)}
    return own.union(*(_paths(body) for x in graph.nodes for body in subgraphs(x.op).values()))


def _dtype(dtype: torch.dtype, name: str) -> DType:
    try:
        return aten.dtype_of(dtype)
    except aten.UnsupportedError as error:
        raise CompileError(f"{name} is of type {dtype}, and {error}.") from None


def _crossing(dtype: DType) -> DType:
    """NumPy has no bfloat16."""
    return DType.FLOAT32 if dtype is DType.BFLOAT16 else dtype


def _argument(port: Port, source: Node) -> Reference | Expr:
    if port.number is None:
        return Reference(build.cast(source, aten.dtype_of(port.dtype)))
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
    graph: Graph, tree: trees.Tree, leaves: list[Any]
) -> tuple[dict[str, Any], tuple[str, ...]]:
    """Sets the graph's outputs, and gives their tree and their names."""
    entries: list[dict[str, Any]] = []
    names: dict[str, None] = {}  # an ordered set
    for path, leaf in zip(tree.paths(), leaves, strict=True):
        if leaf is None or isinstance(leaf, str):
            entries.append({"constant": leaf})
            continue
        entries.append({"tensor" if isinstance(leaf, Node) else "number": len(names)})
        by_key = bool(path) and isinstance(path[0], str)
        name = trees.spell(path[0], path[1:]) if by_key else trees.spell("output", path)
        while name in names:
            name += f"[{len(names)}]"
        names[name] = None
        output = as_tensor(graph, leaf)
        graph.outputs.append(build.cast(output, _crossing(output.dtype)))
    return tree.to_json(iter(entries)), tuple(names)
