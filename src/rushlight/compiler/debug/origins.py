"""Makes debug information in two halves, so that a cached program can take another model's sites.

The stages see each site with its position in the traced module, and what they leave is written
down by position. Modules with equal cache keys have equal positions.
"""

import copy
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rushlight.compiler.bytecode.execution_plan import Step
from rushlight.compiler.bytecode.method import WrittenMethod
from rushlight.compiler.debug.costs import kernel_costs
from rushlight.compiler.graph import (
    Function,
    Graph,
    Module,
    Node,
    TensorType,
    nested_graphs,
    ops,
    subgraphs,
)
from rushlight.compiler.kernels.kernel import Kernel
from rushlight.compiler.kernels.schedules import is_product
from rushlight.compiler.site import NOWHERE, Site
from rushlight.compiler.symbolic.printer import Printer, SizePrinter
from rushlight.format.executable.program import Debug

_LONGEST_SIZE = 60  # characters; a longer part of a size is left out
_LONGEST_CONSTRAINT = 200


@dataclass(frozen=True)
class _Numbered(Site):
    position: int = 0


def _sites(module: Module) -> list[Site]:
    """Those of the live nodes and the constraints, by position. The first is `NOWHERE`."""
    sites = [NOWHERE]
    for graph in (inner for outer in module.graphs for inner in nested_graphs(outer)):
        sites += (node.site for node in graph.live_nodes())
        sites += (constraint.site for constraint in graph.facts.constraints)
    return sites


def numbered(module: Module) -> Module:
    """A copy whose sites carry their positions."""
    sites = (_Numbered(**vars(site), position=n) for n, site in enumerate(_sites(module)) if n)

    def renumber(graph: Graph) -> Graph:
        new, copies = Graph(copy.copy(graph.facts)), dict[Node, Node]()
        own = {node: next(sites) for node in graph.live_nodes()}
        new.facts.constraints = [replace(c, site=next(sites)) for c in graph.facts.constraints]
        for node in graph.nodes:
            bodies = {name: renumber(body) for name, body in subgraphs(node.op).items()}
            op = replace(node.op, **bodies) if bodies else node.op
            copies[node] = Node(new, op, tuple(copies[x] for x in node.operands), node.types)
            copies[node].site = own.get(node, NOWHERE)
        new.nodes = list(copies.values())
        new.inputs, new.outputs = ([copies[x] for x in xs] for xs in (graph.inputs, graph.outputs))
        new.updates = {copies[target]: copies[value] for target, value in graph.updates.items()}
        return new

    return module.with_graphs(renumber)


def _position(site: Site) -> int:
    return site.position if isinstance(site, _Numbered) else 0


def record(methods: Sequence[WrittenMethod], kernels: Sequence[Kernel | None]) -> dict[str, Any]:
    """JSON with no site in it. `kernels` has an item for each entry of the operator table."""
    print_size = Printer(lambda text: "…" if len(text) > _LONGEST_SIZE else None)
    return {
        "instructions": [[_position(site) for site in method.sites] for method in methods],
        "steps": [
            [[place, *_describe(step, print_size)] for place, step in method.steps.items()]
            for method in methods
        ],
        "memory": [method.placements for method in methods],
        "operators": [kernel and kernel_costs(kernel) for kernel in kernels],
    }


def _describe(step: Step, print_size: SizePrinter) -> tuple[int, list[int], str]:
    nodes = step.launch.nodes if step.launch else (step.node,)
    main = next((node for node in nodes if is_product(node.op)), step.node)
    working = [node for node in nodes if not isinstance(node.op, ops.View | ops.Full)] or nodes
    types = step.node.types
    result = ", ".join(
        f"{type.dtype.value}[{', '.join(map(print_size, type.shape))}]"
        for type in ([types] if isinstance(types, TensorType) else types)
    )
    return _position(main.site), list(dict.fromkeys(_position(n.site) for n in working)), result


def resolve(recorded: dict[str, Any], module: Module) -> Debug:
    """The module's own debug information. docs/command-line.md describes its details."""
    sites, texts = _sites(module), {"": 0}

    @functools.cache
    def number(site: Site) -> int:
        return texts.setdefault("" if site == NOWHERE else str(site), len(texts))

    def step(place: int, main: int, fused: list[int], result: str) -> dict[str, Any]:
        site = sites[main]
        return {
            "instruction": place,
            "module": site.module,
            "line": f"{site.file}:{site.line}" if site.file else "",
            "fused": list(dict.fromkeys(sites[n].operator for n in fused if sites[n].operator)),
            "result": result,
        }

    instruction_sites = tuple(
        tuple(number(sites[position]) for position in each) for each in recorded["instructions"]
    )
    details = {
        "steps": [[step(*each) for each in method] for method in recorded["steps"]],
        "constraints": [
            [[text, number(site), case] for text, site, case in _constraints(function)]
            for function in module.functions
        ],
        "operators": recorded["operators"],
        "memory": recorded["memory"],
        "aliases": {path: list(names) for path, names in module.aliases.items()},
    }
    return Debug(tuple(texts), instruction_sites, details)


def _constraints(function: Function) -> Iterator[tuple[str, Site, str]]:
    """Each with its site, and with its case unless the general one has it too."""
    print_size = Printer(lambda text: "…" if len(text) > _LONGEST_CONSTRAINT else None)
    general: set[str] = set()
    names = ["", *function.signature.cases]
    for name, case in zip(names, reversed(function.cases), strict=False):
        constraints = (
            each for graph in nested_graphs(case.graph) for each in graph.facts.constraints
        )
        found: dict[str, Site] = {}
        for constraint in constraints:
            found.setdefault(print_size(constraint.condition), constraint.site)
        yield from ((text, site, name) for text, site in found.items() if text not in general)
        general |= set() if name else found.keys()
