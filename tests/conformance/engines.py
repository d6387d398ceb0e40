"""The two ways to run an exported program: compiled, or in the NumPy evaluator."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

import rushlight
from rushlight.compiler.graph.evaluation import evaluate
from rushlight.compiler.symbolic import expr
from rushlight.compiler.tracing import trace
from rushlight.runtime.pairs import as_pairs
from rushlight.runtime.trees import nested
from tests.conformance.outcome import FOLDER

# Takes each sample's arrays, and gives the outputs of all the samples in one flat list.
# Its random numbers are always those of the seed 0.
Runner = Callable[[list[list[np.ndarray]]], list[Any]]


def compiled(program: ExportedProgram) -> Runner:
    model = rushlight.compile(program, check=False, cache=FOLDER / "cache").load(threads=1)

    def run(groups: list[list[np.ndarray]]) -> list[Any]:
        model.seed(0)
        return pytree.tree_leaves(model(groups))

    return run


def evaluated(program: ExportedProgram) -> Runner:
    """Tells a fault in an operator's rule from one in the passes or the kernels."""
    module = trace(rushlight.Method(program)).module
    (case,), signature = module.functions[0].cases, module.functions[0].signature

    def run(groups: list[list[np.ndarray]]) -> list[Any]:
        arrays = [as_pairs(x) if np.iscomplexobj(x) else x for group in groups for x in group]
        pairs = [
            pair
            for shape, array in zip(case.declared, arrays, strict=True)
            for pair in zip(shape, array.shape, strict=True)
        ]
        sizes = {size: n for size, n in pairs if size in expr.symbols_in(size)}
        if any(expr.substitute(size, sizes) != n for size, n in pairs):
            raise rushlight.ShapeError("The inputs do not have the declared shapes.")
        results = evaluate(case.graph, arrays, sizes, module.tensors)
        count = len(case.graph.outputs)
        for target, value in zip(case.graph.updates, results[count:], strict=True):
            arrays[case.graph.inputs.index(target)][...] = value
        leaves = pytree.tree_leaves(nested(signature.result, results))
        return [x for x in leaves if x is not None]

    return run


ENGINES = {"runtime": compiled, "evaluator": evaluated}
