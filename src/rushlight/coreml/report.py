"""Describes an exported program: its interface, and what may keep it off an accelerator."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from rushlight.compiler.graph import DType, Graph
from rushlight.compiler.symbolic import Expr
from rushlight.coreml.decompose import LONGEST_STABLE_SORT
from rushlight.coreml.interface import Feature
from rushlight.coreml.operators import UnstableSort
from rushlight.coreml.program import MilProgram, Var
from rushlight.coreml.ranges import Ranges


def describe(
    graph: Graph,
    program: MilProgram,
    inputs: Sequence[Feature],
    outputs: Sequence[Feature],
    ranges: Ranges,
    precision: DType,
) -> dict[str, Any]:
    steps = [value for value in program.live_values() if value.kind not in ("const", "input")]
    wide = (x for x in steps if x.dtype is DType.FLOAT32 and x.kind != "cast")
    return {
        "inputs": [_feature(feature) for feature in inputs],
        "outputs": [_feature(feature) for feature in outputs],
        "ranges": {
            str(size): {"min": low, "max": high, "default": default}
            for size, (low, high, default) in ranges.dimensions.items()
        },
        "narrowed": [requirement._asdict() for requirement in ranges.narrowed],
        "unenforced": [requirement._asdict() for requirement in ranges.unenforced],
        "runtime_shapes": _by_source(_on_runtime_shapes(steps)),
        "float32": _by_source(wide if precision is DType.FLOAT16 else ()),
        "unstable_sorts": _unstable_sorts(graph),
        "operators": dict(Counter(value.kind for value in steps).most_common()),
    }


def _feature(feature: Feature) -> dict[str, Any]:
    return {
        "name": feature.name,
        "dtype": feature.dtype.value,
        "shape": [str(size) if isinstance(size, Expr) else size for size in feature.shape],
        "model_name": feature.model_name,
        "model_dtype": feature.model_dtype.value,
    }


def _on_runtime_shapes(steps: Sequence[Var]) -> list[Var]:
    """Each `shape`, and each step on tensors that reads a number computed from one."""
    numbers: set[Var] = set()
    found = []
    for step in steps:
        operands = [x for x in step.operands if x.kind != "const"]
        reads_size = not numbers.isdisjoint(operands)
        is_arithmetic = reads_size and numbers.issuperset(operands) and step.kind != "range_1d"
        if step.kind == "shape" or is_arithmetic:
            numbers.add(step)
        if step.kind == "shape" or (reads_size and not is_arithmetic):
            found.append(step)
    return found


def _by_source(steps: Iterable[Var]) -> list[dict[str, Any]]:
    """One entry for each source line, however many layers run it."""
    lines: dict[str, Counter[str]] = {}
    for step in steps:
        lines.setdefault(str(replace(step.site, module="")), Counter())[step.kind] += 1
    return [{"source": source, "operators": dict(counts)} for source, counts in lines.items()]


def _unstable_sorts(graph: Graph) -> list[str]:
    sorts = (node for node in graph.live_nodes() if isinstance(node.op, UnstableSort))
    long = (x for x in sorts if graph.facts.bounds(x.shape[-1]).high > LONGEST_STABLE_SORT)
    return list(dict.fromkeys(str(node.site) for node in long))
