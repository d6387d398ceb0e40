"""Long graphs compile with work in proportion to their length, and without recursion."""

import cProfile
import itertools
import pstats

import numpy as np
import pytest

from rushlight.compiler import pipeline
from rushlight.compiler.graph import build
from rushlight.compiler.graph.fingerprint import fingerprint
from rushlight.compiler.graph.graph import Graph
from rushlight.compiler.graph.module import Case, Function, Module
from rushlight.compiler.graph.printer import format_graph
from rushlight.compiler.graph.types import DType, TensorType
from rushlight.compiler.program import Program
from rushlight.compiler.symbolic.expr import symbol


def running_sums(length):
    graph, values = Graph(), np.arange(length) % 7 - 2
    x = graph.add_input(TensorType(DType.INT64, (length,)))
    items = [build.item(build.narrow(x, 0, at, 1)) for at in range(length)]
    graph.outputs = [build.full(graph, (), s, DType.INT64) for s in itertools.accumulate(items)]
    return graph, values, values.cumsum()


def chain(length):
    graph, values = Graph(), np.arange(5)
    x, expected = graph.add_input(TensorType(DType.INT64, (symbol("n"),))), values
    for _ in range(length // 2):
        x, expected = x * 3 + 1, expected * 3 + 1
    graph.outputs = [x]
    return graph, values, [expected]


def compile_and_run(make, length, cache):
    """The report, the length of the printed graph, and the number of Python calls."""
    with cProfile.Profile() as profile:
        graph, values, expected = make(length)
        fingerprint(graph)
        text = format_graph(graph)
        names = tuple(f"output_{n}" for n in range(len(graph.outputs)))
        signature = {
            "parameters": [{"name": "x", "keyword_only": False, "tree": {"tensor": 0}}],
            "result": {"list": [{"tensor": n} for n in range(len(names))]},
        }
        cases = (Case(graph, (graph.inputs[0].shape,)),)
        module, report = Module((Function("forward", signature, ("x",), names, cases),), {}), {}
        executable, debug = pipeline.build(module, targets=None, cache=cache, report=report)
    np.testing.assert_array_equal(Program(executable, debug, [], report).load()(values), expected)
    return report, len(text), pstats.Stats(profile).total_calls


@pytest.mark.parametrize("make", [running_sums, chain])
@pytest.mark.parametrize("length", [120, pytest.param(2000, marks=pytest.mark.slow)])
def test_ten_times_the_length_is_about_ten_times_the_work(make, length, tmp_path):
    compile_and_run(make, length + 40, tmp_path)  # so that kernels count in neither
    _, short_text, short_calls = compile_and_run(make, length, tmp_path)
    report, long_text, long_calls = compile_and_run(make, 10 * length, tmp_path)
    assert long_calls < 15 * short_calls and long_text < 15 * short_text
    assert report["kernels_built"] + report["kernels_reused"] < 10
