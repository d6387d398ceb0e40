"""The values of each type that are easy to get wrong, and how results on them are compared."""

import numpy as np

from rushlight.compiler.graph import DType

NEAR = [0.0, 1e-45, 1e-40, 6e-8, 1e-5, 0.3, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 7.0, 20.0, 88.0, 100.0]
FAR = [65504.0, 65520.0, 2.0**24 + 2, 1e10, 3e38, 1e300, np.inf]
STEPS = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 2.0**-21, "float64": 2.0**-49}
LEAST = {"float16": 2.0**-24, "bfloat16": 2.0**-133, "float32": 2.0**-147, "float64": 1e-320}


def corners(dtype):
    if dtype is DType.BOOL:
        return np.array([False, True])
    if dtype.is_float:
        values = [sign * x for x in NEAR + FAR for sign in (1, -1)]
        with np.errstate(over="ignore"):
            return np.array([*values, np.nan]).astype(dtype.numpy)
    low, high = dtype.lowest, dtype.highest
    values = [0, 1, -1, 2, -2, 3, -9, 7, 8, 15, 16, 31, 32, 63, 64, low, low + 1, high - 1, high]
    return np.array(values).astype(dtype.numpy)


def assert_same(actual, expected, label, exact=True, floor=0.0):
    """NaN is equal to NaN. Where the result is exact, the two zeros differ."""
    name = expected.dtype.name
    if name not in STEPS:
        np.testing.assert_array_equal(actual, expected, err_msg=label, strict=True)
        return
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    tolerances = (0, 0) if exact else (STEPS[name], LEAST[name] + floor)
    np.testing.assert_allclose(actual, expected, *tolerances, err_msg=label)
    if exact:
        zeros = expected == 0
        np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]), label)
