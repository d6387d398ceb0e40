"""What the tests of Python's own control flow share."""

import warnings

import pytest
import torch

import rushlight
from tests.compiling import as_numpy, assert_matches, compiled, rand

# Of several lengths, and with sums of either sign. The first is the example.
ROWS = [rand(n, 4) for n in (5, 1, 2, 8, 17, 40)] + [-rand(5, 4).abs(), rand(6, 4).abs()]


def right(source, inputs=ROWS, shape="n, 4", name="x", **options):
    """Compiles with no warning, and then matches eager on each input, or raises where that does."""
    source = source.eval() if isinstance(source, torch.nn.Module) else source
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The compiled model takes")
        model = compiled(source, inputs[0], shapes={name: shape}, **options)
    for x in inputs:
        try:
            source(x.clone())
        except Exception:
            with pytest.raises((rushlight.RunError, rushlight.ShapeError)):
                model(as_numpy(x))
        else:
            assert_matches(model, source, x, tolerance=1e-4)
    return model


def cases(namespace):
    """Runs a test on each function of a class, which only serves to group them."""
    functions = {name: x for name, x in vars(namespace).items() if not name.startswith("_")}
    return pytest.mark.parametrize("function", functions.values(), ids=functions.keys())
