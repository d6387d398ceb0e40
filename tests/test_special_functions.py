"""Bessel's functions, the incomplete gamma functions and polynomials, over their whole range."""

import math

import numpy as np
import pytest
import scipy.special
import torch

from tests.compiling import assert_matches, compiled

BESSEL = {
    **{f"bessel_{name}": name for name in ("j0", "j1", "y0", "y1")},
    **{f"modified_bessel_{name}": name for name in ("k0", "k1")},
    **{f"scaled_modified_bessel_{name}": f"{name}e" for name in ("k0", "k1")},
}


@pytest.mark.slow
def test_bessel_functions_match_scipy_in_float64():
    def function(x):
        return [getattr(torch.special, name)(x) for name in BESSEL]

    x = np.concatenate([np.linspace(-20, 40, 601), np.logspace(-30, 4, 50), [0, math.nan]])
    results = compiled(function, torch.from_numpy(x), check=False)(x)
    for ours, name in zip(results, BESSEL.values(), strict=True):
        theirs = getattr(scipy.special, name)(x)
        np.testing.assert_allclose(ours, theirs, rtol=1e-11, atol=1e-11 * (name[0] != "k"))


def test_incomplete_gamma_functions_match_pytorch():
    def function(a, x):
        return torch.igamma(a[:, None], x), torch.igammac(a[:, None], x)

    values = torch.tensor([-1, 0, 1e-3, 0.5, 1, 2, 7.5, 30, 990, 1e3, 1e5, math.inf]).double()
    assert_matches(compiled(function, values, values), function, values, values, tolerance=1e-8)


def test_polynomials_of_a_tensor_of_degrees_match_pytorch():
    def function(x, n):
        names = "shifted_chebyshev_polynomial_w", "legendre_polynomial_p", "laguerre_polynomial_l"
        return [getattr(torch.special, name)(x[:, None], n) for name in names]

    x = torch.linspace(-1.5, 1.5, 13).double()
    model = compiled(function, x, torch.arange(3), shapes={"x": "13", "n": "count"})
    assert_matches(model, function, x, torch.arange(-2, 20), tolerance=1e-9)
