from rushlight.compiler.graph import build, ops
from rushlight.compiler.passes.fold_scales import fold_scales
from tests.compiler.passes.before_and_after import after, operators


def convolved(g):
    return g.add(ops.Conv((1,), ((0, 0),), (1,)), g.input(2, 3, 4), g.weight(4, 3, 1))


def test_batch_norm_moves_into_the_weights_and_the_bias():
    def write(g):
        return (convolved(g) + g.weight(1, 4, 1)) * g.weight(1, 4, 1) + g.weight(1, 4, 1)

    assert after(fold_scales, write) == [
        "%5: float32[4, 1, 1] = reshape(%2)",
        "%6: float32[4, 3, 1] = multiply(%0, %5)",
        "%7: float32[2, 4, 4] = conv(%4, %6, stride=(1), padding=((0, 0)), dilation=(1), groups=1)",
        "%8: float32[1, 4, 1] = multiply(%1, %2)",
        "%9: float32[1, 4, 1] = add(%8, %3)",
        "%10: float32[2, 4, 4] = add(%7, %9)",
        "return %10",
    ]


def test_a_scale_for_each_column_moves_into_a_matrix():
    def write(g):
        return build.matmul(g.input(4, 4), g.weight(4, 4)) * g.weight(1, 4)

    assert operators(after(fold_scales, write))[-2:] == ["multiply", "matmul"]


def test_a_scale_along_another_axis_stays():
    lines = after(fold_scales, lambda g: convolved(g) * g.weight(1, 1, 4))
    assert operators(lines) == ["conv", "multiply"]


def test_a_product_that_is_also_read_unscaled_is_not_computed_twice():
    def write(g):
        product = convolved(g)
        return product * g.weight(1, 4, 1), product

    assert operators(after(fold_scales, write)) == ["conv", "multiply"]
