"""The stages from a traced module to an executable, in order."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

from rushlight.compiler import origins
from rushlight.compiler import recipe as weight_recipe
from rushlight.compiler.bytecode.emit import Tables
from rushlight.compiler.bytecode.method import write_method
from rushlight.compiler.bytecode.steps import Schedule
from rushlight.compiler.codegen import machine
from rushlight.compiler.codegen.objects import build_kernel, link_image
from rushlight.compiler.codegen.targets import choose_targets
from rushlight.compiler.graph import operators as ops
from rushlight.compiler.graph.graph import Graph
from rushlight.compiler.graph.module import Module
from rushlight.compiler.passes.expand_norms import expand_norms
from rushlight.compiler.passes.extract_weights import extract_weights
from rushlight.compiler.passes.fold_scales import fold_scales
from rushlight.compiler.passes.lower_products import lower_products
from rushlight.compiler.passes.simplify import simplify
from rushlight.compiler.symbolic import expr
from rushlight.format.program import Debug, Executable, State

PASSES = (simplify, fold_scales, lower_products, expand_norms)


def optimise(graph: Graph) -> Graph:
    for run in PASSES:
        graph = run(graph)
    return graph


def build(
    module: Module,
    *,
    targets: Sequence[str] | str | None,
    cache: bool | str | os.PathLike[str],
    report: dict[str, Any],
) -> tuple[Executable, Debug]:
    @contextmanager
    def stage(name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        report.setdefault("seconds", {})[name] = time.perf_counter() - start

    chosen = choose_targets(targets, machine.host_features())
    recipe = weight_recipe.Recipe(module.unsaved)
    with stage("passes"), origins.numbered(module):
        graphs = [
            [extract_weights(optimise(case.graph), recipe) for case in f.cases]
            for f in module.functions
        ]
        nodes = (node for f in module.functions for case in f.cases for node in case.graph.nodes)
        initial = {
            n.op.path: recipe.add_tensor(n.op.path, n.type)
            for n in nodes
            if isinstance(n.op, ops.State)
        }
    with stage("fusion"):
        schedules = [[Schedule(graph) for graph in cases] for cases in graphs]
    with stage("kernels"):
        kernels = {
            launch.kernel.digest: launch.kernel
            for cases in schedules
            for s in cases
            for launch in s.launches()
        }
        built = {
            digest: [build_kernel(kernel, target) for target in chosen]
            for digest, kernel in kernels.items()
        }
    with stage("bytecode"), origins.numbered(module):
        weights = {weight.key: position for position, weight in enumerate(recipe.weights)}
        needs = {
            d: (b[0].tiling, reduce(expr.maximum, (x.scratch_bytes for x in b)))
            for d, b in built.items()
        }
        tables = Tables(weights, {path: position for position, path in enumerate(initial)}, needs)
        written = [
            write_method(f, cases, tables)
            for f, cases in zip(module.functions, schedules, strict=True)
        ]
        table = tables.operators
        images = tuple(
            link_image(
                target,
                len(table.operators),
                {n: built[d][t].piece for n, d in table.kernels.items()},
            )
            for t, target in enumerate(chosen)
        )
    encoded = recipe.encode()
    states = tuple(State(path, weights[key]) for path, key in initial.items())
    executable = Executable(
        tuple(w.method for w in written),
        tuple(table.operators),
        recipe.weights,
        states,
        images,
        encoded,
        weight_recipe.digest(encoded),
    )
    report.update(program_cached=False, kernels_built=len(kernels), kernels_reused=0)
    used = [kernels.get(table.kernels.get(n, b"")) for n in range(len(table.operators))]
    return executable, origins.resolve(origins.record(written, used), origins.sites_of(module))
