from rushlight.compiler.graph import build
from rushlight.compiler.passes.merge_projections import merge_projections
from tests.compiler.passes.before_and_after import after, operators


def projections(finish):
    def write(g, n):
        x = g.input(n, 5)
        biased, plain = (
            build.matmul(x, g.weight(5, 4)) + g.weight(4),
            build.matmul(x, g.weight(5, 6)),
        )
        return finish(biased), finish(plain)

    return after(merge_projections, write, "n")


def test_products_of_one_input_become_slices_of_one_product():
    lines = [line for line in projections(build.transpose) if "[n," in line or " n]" in line]
    assert operators(lines) == ["matmul", "add", "slice", "slice", "permute", "permute"]
    assert "float32[n, 10] = matmul" in lines[0]


def test_products_with_epilogues_stay_apart():
    assert operators(projections(lambda x: build.apply("tanh", x))).count("matmul") == 2
