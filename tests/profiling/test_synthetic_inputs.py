import pytest

from rushlight.format.executable.signature import Constant, Signature, TensorSpec
from rushlight.profiling.synthetic_inputs import typical_sizes


@pytest.mark.parametrize(
    ("constraints", "expected"),
    [
        (["side >= 5000", "side % 1000 == 0"], {"batch": 1, "side": 5000}),
        (["past + side <= 96"], {"batch": 1, "side": 96}),
        ([], {"batch": 1, "side": 128}),
        (["side % 48 == 0", "batch >= 3"], {"batch": 3, "side": 144}),
        (["side >= 300 or side == 1", "side != 1"], {"batch": 1, "side": 300}),
    ],
)
def test_typical_sizes_are_the_nearest_that_are_allowed(constraints, expected):
    inputs = (TensorSpec("x", "float32", ("batch", 3, "side")),)
    assert typical_sizes(Signature((), Constant(None), inputs, (), constraints), {}) == expected
