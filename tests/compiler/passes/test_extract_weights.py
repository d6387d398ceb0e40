import numpy as np
import pytest

from rushlight import FormatError
from rushlight.compiler.graph import DType, build
from rushlight.compiler.graph.printer import format_graph
from rushlight.compiler.passes.extract_weights import extract_weights
from rushlight.compiler.weights import recipe as weight_recipe
from tests.compiler.sketch import sketch


def extracted(write):
    graph, recipe = sketch(write), weight_recipe.Recipe()
    return graph, format_graph(extract_weights(graph, recipe)).splitlines(), recipe


def test_what_comes_from_weights_alone_is_computed_when_they_are_written():
    def write(g):
        scale = build.apply("minimum", build.apply("exp", g.weight(3)) * -2.0, -np.inf)
        return g.input(3) * scale + g.weight(3)

    graph, lines, recipe = extracted(write)
    assert lines == [
        "%0: float32[3] = parameter(path='w0:folded')",
        "%1: float32[3] = parameter(path='w1')",
        "%2: float32[3] = input(position=0)",
        "%3: float32[3] = multiply(%2, %0)",
        "%4: float32[3] = add(%3, %1)",
        "return %4",
    ]
    folded, plain = weight_recipe.evaluate(recipe.encode(), graph.tensors)
    assert folded.tolist() == [-np.inf] * 3
    np.testing.assert_array_equal(plain, graph.tensors["w1"])


def test_a_value_far_larger_than_its_sources_is_not_stored():
    def write(g):
        return g.input(1, 1) + g.weight(2000, 1) * g.weight(1, 2000)

    assert [weight.key for weight in extracted(write)[2].weights] == ["w0", "w1"]


def test_positions_and_masks_are_not_stored():
    def write(g):
        return build.where(build.iota(g, 9, 0, 2) < build.iota(g, 9, 1, 2), g.input(9, 9), 0)

    assert extracted(write)[2].weights == ()


def test_state_is_never_folded():
    def write(g):
        return g.state(3) * build.cast(g.weight(3, dtype=DType.INT8), DType.FLOAT32)

    _, lines, recipe = extracted(write)
    assert "%1: float32[3] = state(path='s0')" in lines
    assert [weight.key for weight in recipe.weights] == ["w1:folded"]


def test_the_program_does_not_depend_on_the_values_of_weights():
    def write(g):
        return build.matmul(g.input(2, 3), g.weight(3, 4)) * g.weight(4)

    first, second = sketch(write), sketch(write)
    second.tensors = {path: np.ones_like(value) for path, value in second.tensors.items()}
    assert first.build()[0] == second.build()[0]


def test_the_tensors_of_another_model_are_refused_by_name():
    _, _, recipe = extracted(lambda g: g.input(3) * g.weight(3) + g.weight(3))
    with pytest.raises(FormatError, match=r"(?s)w0 is float32\[4\].*w1 .* is missing"):
        weight_recipe.evaluate(recipe.encode(), {"w0": np.ones(4, np.float32)})
