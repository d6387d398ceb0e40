"""Makes debug information in two halves, so that a cached program can take another model's sites.

The stages see each site with its position in the traced module, and what they leave is written
down by position. Modules with equal cache keys have equal positions.
"""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from rushlight.compiler.bytecode.method import WrittenMethod
from rushlight.compiler.bytecode.steps import Step
from rushlight.compiler.costs import PRODUCTS, kernel_costs
from rushlight.compiler.graph import operators as ops
from rushlight.compiler.graph.graph import Graph, subgraphs
from rushlight.compiler.graph.module import Function, Module
from rushlight.compiler.graph.types import TensorType
from rushlight.compiler.kernels.kernel import Kernel
from rushlight.compiler.site import NOWHERE, Site
from rushlight.compiler.symbolic import expr
from rushlight.compiler.symbolic.facts import Constraint
from rushlight.compiler.symbolic.printer import Printer, SizePrinter, format_size
from rushlight.format.program import Debug

_LONGEST_SIZE = 60  # characters; a longer part of a size is left out
_LONGEST_CONSTRAINT = 200


@dataclass(frozen=True)
class _Numbered(Site):
    position: int = 0


def _graphs(module: Module) -> Iterator[Graph]:
    return _within([case.graph for function in module.functions for case in function.cases])


def _within(pending: list[Graph]) -> Iterator[Graph]:
    while pending:
        graph = pending.pop()
        yield graph
        pending += (inner for node in graph.nodes for inner in subgraphs(node.op).values())


def _sites(module: Module) -> list[Site]:
    """Those of the live nodes and the constraints, by position. The first is `NOWHERE`."""
    sites = [NOWHERE]
    for graph in _graphs(module):
        sites += (node.site for node in graph.live_nodes())
        sites += (constraint.site for constraint in graph.facts.constraints)
    return sites


@contextmanager
def numbered(module: Module) -> Iterator[None]:
    """Within this, the module's sites carry their positions."""
    sites = _sites(module)
    _assign(
        module, [_Numbered(s.operator, s.file, s.line, s.module, n) for n, s in enumerate(sites)]
    )
    try:
        yield
    finally:
        _assign(module, sites)


def _assign(module: Module, sites: Sequence[Site]) -> None:
    remaining = iter(sites[1:])
    for graph in _graphs(module):
        for node in graph.live_nodes():
            node.site = next(remaining)
        constraints = graph.facts.constraints
        constraints[:] = [Constraint(each.condition, next(remaining)) for each in constraints]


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
        "operators": [kernel and _costs(kernel) for kernel in kernels],
    }


def _costs(kernel: Kernel) -> dict[str, Any]:
    """With "written", the bytes of its result, in which `s0` is its first size argument."""
    names = {size: expr.symbol(f"s{position}") for position, size in enumerate(kernel.sizes)}
    result = kernel.steps[-1].type
    assert isinstance(result, TensorType)
    return kernel_costs(kernel) | {"written": format_size(expr.substitute(result.bytes, names))}


def _describe(step: Step, print_size: SizePrinter) -> tuple[int, list[int], str]:
    nodes = step.launch.nodes if step.launch else (step.node,)
    main = next((node for node in nodes if isinstance(node.op, PRODUCTS)), step.node)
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
        "aliases": {path: list(names) for path, names in module.aliases.items()},
    }
    return Debug(tuple(texts), instruction_sites, details)


def _constraints(function: Function) -> Iterator[tuple[str, Site, str]]:
    """Each with its site, and with its case unless the general one has it too."""
    print_size = Printer(lambda text: "…" if len(text) > _LONGEST_CONSTRAINT else None)
    general: set[str] = set()
    names = ["", *function.signature.get("description", {}).get("cases", ())]
    for name, case in zip(names, reversed(function.cases), strict=False):
        constraints = (each for graph in _within([case.graph]) for each in graph.facts.constraints)
        found: dict[str, Site] = {}
        for constraint in constraints:
            found.setdefault(print_size(constraint.condition), constraint.site)
        yield from ((text, site, name) for text, site in found.items() if text not in general)
        general |= set() if name else found.keys()
