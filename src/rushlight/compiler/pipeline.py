"""The stages from a traced module to an executable, in order."""

import os
from collections.abc import Callable, Sequence
from functools import partial, reduce
from pathlib import Path
from typing import Any

from rushlight.compiler import origins
from rushlight.compiler import recipe as weight_recipe
from rushlight.compiler.bytecode.emit import Tables
from rushlight.compiler.bytecode.method import write_method
from rushlight.compiler.bytecode.steps import Schedule
from rushlight.compiler.cache.kernels import provide_kernels
from rushlight.compiler.cache.keys import program_key
from rushlight.compiler.cache.programs import Compiled, decode_compiled, encode_compiled
from rushlight.compiler.cache.store import Level, Store, open_store
from rushlight.compiler.codegen import machine
from rushlight.compiler.codegen.objects import Built, link_image
from rushlight.compiler.codegen.targets import Target, choose_targets
from rushlight.compiler.dump import Dump
from rushlight.compiler.graph import operators as ops
from rushlight.compiler.graph.graph import Graph
from rushlight.compiler.graph.module import Function, Module
from rushlight.compiler.kernels.kernel import Kernel
from rushlight.compiler.passes.expand_norms import expand_norms
from rushlight.compiler.passes.extract_weights import extract_weights
from rushlight.compiler.passes.fold_scales import fold_scales
from rushlight.compiler.passes.group_heads import group_heads
from rushlight.compiler.passes.lower_products import lower_products
from rushlight.compiler.passes.merge_projections import merge_projections
from rushlight.compiler.passes.recognise_attention import recognise_attention
from rushlight.compiler.passes.simplify import simplify
from rushlight.compiler.passes.store_weights import store_weights
from rushlight.compiler.progress import Progress, Watcher
from rushlight.compiler.symbolic import expr
from rushlight.format.program import Debug, Executable, OperatorKind, State
from rushlight.format.weight_form import WeightForm


def passes(
    form: WeightForm | None = None, exact: frozenset[str] = frozenset()
) -> list[tuple[Any, ...]]:
    """Each in order, with the operators that it acts on, and then its arguments after the graph.

    A pass must not read `facts.examples`: the example's sizes are no part of a program's cache key.
    """
    return [
        (simplify, object),
        (recognise_attention, ops.Softmax),
        (group_heads, ops.Attention),
        (fold_scales, ops.Conv | ops.Matmul),
        (merge_projections, ops.Matmul),
        (lower_products, ops.Conv | ops.Matmul | ops.Pool | ops.Permute, form),
        (store_weights, ops.Contract | ops.Gather, form, exact),
        (expand_norms, ops.Softmax | ops.Normalize),
    ]


def optimise(
    graph: Graph,
    dump: Dump | None = None,
    form: WeightForm | None = None,
    exact: frozenset[str] = frozenset(),
) -> Graph:
    """With weights in the given form, but for the tensors whose paths are in `exact`."""
    for run, operators, *arguments in passes(form, exact):
        if any(isinstance(node.op, operators | ops.Cond | ops.While) for node in graph.nodes):
            graph = run(graph, *arguments)
        if dump:
            dump.graph(run.__name__, graph)
    return graph


def build(
    module: Module,
    *,
    targets: Sequence[str] | str | None,
    cache: bool | str | os.PathLike[str],
    report: dict[str, Any],
    form: WeightForm | None = None,
    watcher: Watcher | None = None,
    dump_folder: Path | None = None,
) -> tuple[Executable, Debug]:
    """The program, from the cache if it is there and no stage is to be dumped."""
    chosen = choose_targets(targets, machine.host_features(), bool(form and form.bits))
    store = open_store(cache)
    progress, dump = Progress(report, watcher), Dump(dump_folder) if dump_folder else None
    compiled, built = None, 0
    if store:
        with progress.stage("cache"):
            key = program_key(module, chosen, form)
            if not dump and (entry := store.get(Level.PROGRAMS, key)):
                compiled = decode_compiled(entry)
    report["program_cached"] = compiled is not None
    if compiled is None:
        with origins.numbered(module):
            compiled, built = _compile(module, chosen, form, store, progress, dump)
        if store:
            with progress.stage("cache"):
                store.put(Level.PROGRAMS, key, encode_compiled(compiled))
    executable = compiled.executable
    kernels = sum(operator.kind is OperatorKind.KERNEL for operator in executable.operators)
    report.update(kernels_built=built, kernels_reused=kernels - built)
    debug = origins.resolve(compiled.origins, module)
    if dump:
        dump.bytecode(executable, debug)
    return executable, debug


def _compile(
    module: Module,
    targets: Sequence[Target],
    form: WeightForm | None,
    store: Store | None,
    progress: Progress,
    dump: Dump | None,
) -> tuple[Compiled, int]:
    """The program, and the number of its kernels that were not in the cache."""
    recipe = weight_recipe.Recipe(module.unsaved)
    with progress.stage("passes"):
        run = partial(optimise, dump=dump, form=form, exact=module.unsaved)
        graphs = [_optimise_cases(function, run, recipe, dump) for function in module.functions]
    with progress.stage("fusion"):
        schedules = [[Schedule(graph) for graph in cases] for cases in graphs]
        launches = (launch for cases in schedules for case in cases for launch in case.launches())
        kernels = {launch.kernel.digest: launch.kernel for launch in launches}
    with progress.stage("kernels") as advance:
        if dump:
            dump.kernels(kernels.values(), targets)
        built, count = provide_kernels(kernels.values(), targets, store, advance)
    with progress.stage("bytecode"):
        return _assemble(module, schedules, recipe, kernels, built, targets), count


def _optimise_cases(
    function: Function,
    run: Callable[[Graph], Graph],
    recipe: weight_recipe.Recipe,
    dump: Dump | None,
) -> list[Graph]:
    graphs = []
    for number, case in enumerate(function.cases):
        if dump:
            dump.start_case(function.name, number)
            dump.graph("traced", case.graph)
        graphs.append(extract_weights(run(case.graph), recipe))
        if dump:
            dump.fusion(graphs[-1])
    return graphs


def _assemble(
    module: Module,
    schedules: Sequence[Sequence[Schedule]],
    recipe: weight_recipe.Recipe,
    kernels: dict[bytes, Kernel],
    built: dict[bytes, list[Built]],
    targets: Sequence[Target],
) -> Compiled:
    graphs = (case.graph for function in module.functions for case in function.cases)
    growing = {path for function in module.functions for path in function.growing}
    initial = {
        node.op.path: recipe.add_tensor(
            node.op.path, node.type.with_size(0, 0) if node.op.path in growing else node.type
        )
        for graph in graphs
        for node in graph.nodes
        if isinstance(node.op, ops.State)
    }
    weights = {weight.key: position for position, weight in enumerate(recipe.weights)}
    needs = {
        digest: (each[0].tiling, reduce(expr.maximum, (x.scratch_bytes for x in each)))
        for digest, each in built.items()
    }
    tables = Tables(weights, {path: position for position, path in enumerate(initial)}, needs)
    written = [
        write_method(function, cases, tables)
        for function, cases in zip(module.functions, schedules, strict=True)
    ]
    operators, digests = tables.operators.operators, tables.operators.kernels
    images = tuple(
        link_image(target, len(operators), {n: built[d][t].piece for n, d in digests.items()})
        for t, target in enumerate(targets)
    )
    encoded = recipe.encode()
    executable = Executable(
        tuple(each.method for each in written),
        tuple(operators),
        recipe.weights,
        tuple(State(path, weights[key], path in growing) for path, key in initial.items()),
        images,
        encoded,
        weight_recipe.digest(encoded),
    )
    used = [kernels[digests[n]] if n in digests else None for n in range(len(operators))]
    return Compiled(executable, origins.record(written, used))
