"""Long graphs compile with work in proportion to their length, and without recursion."""

import cProfile
import itertools
import pstats

import numpy as np
import pytest

from rushlight.compiler import pipeline
from rushlight.compiler.graph import DType, Graph, TensorType, build
from rushlight.compiler.graph.fingerprint import fingerprint
from rushlight.compiler.graph.printer import format_graph
from rushlight.compiler.program import Program
from rushlight.compiler.progress import Progress
from rushlight.compiler.symbolic.expr import symbol
from tests.compiler.sketch import module_of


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
        module, progress = module_of(graph, [graph.inputs[0].shape]), Progress()
        executable, debug = pipeline.build(
            module, pipeline.Options.of(None, None, False, cache), progress
        )
    report = progress.report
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
