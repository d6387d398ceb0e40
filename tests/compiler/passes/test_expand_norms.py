from rushlight.compiler.graph import DType, ops
from rushlight.compiler.passes.expand_norms import expand_norms
from tests.compiler.passes.before_and_after import after, operators


def test_softmax_subtracts_the_maximum_and_divides_once_a_row():
    assert after(expand_norms, lambda g, n: g.add(ops.Softmax(1), g.input(2, n)), "n") == [
        "%1: float32[2, 1] = maximum(%0, axes=(1))",
        "%2: float32[2, n] = subtract(%0, %1)",
        "%3: float32[2, n] = exp(%2)",
        "%4: float32[2, 1] = sum(%3, axes=(1))",
        "%5: float32[] = full(value=1.0)",
        "%6: float32[2, 1] = divide(%5, %4)",
        "%7: float32[2, n] = multiply(%3, %6)",
        "return %7",
    ]


def test_half_precision_is_normalised_in_float32():
    def write(g, n):
        return g.add(ops.Normalize((1, 2), 1e-5), g.input(2, n, 5, dtype=DType.FLOAT16))

    *steps, last, _ = after(expand_norms, write, "n")
    assert all(": float32[" in line for line in steps)
    assert operators([steps[0], last]) == ["cast", "cast"]
