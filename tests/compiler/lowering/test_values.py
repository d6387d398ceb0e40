"""Element types, and the values at which formulas tend to go wrong."""

import itertools

import pytest
import torch
import torch.nn.functional as F

from rushlight.compiler.frontends.torch.tensors import TORCH_DTYPES
from tests.compiler.lowering.symbolic_call import assert_matches

DTYPES = [dtype for dtype in TORCH_DTYPES.values() if not dtype.is_complex]  # those have no `<`
EDGES = torch.tensor(
    [0, -0.0, 1e-20, 1e-6, 0.3, 0.5, 0.999, 1, 2.5, 7, 19, 21, 30, 80, torch.inf, torch.nan]
)
EDGES = torch.cat([EDGES, -EDGES])


@pytest.mark.parametrize("first", DTYPES, ids=str)
def test_types_are_promoted_as_in_pytorch(first):
    def function(x, y, single):
        others = (y, single, 2, 2.5, True)
        mixed = [f(x, other) for other in others for f in (torch.add, torch.mul, torch.div)]
        return mixed, [x < other for other in others], torch.where(x > 1, x, single), x.sum()

    for second in DTYPES:
        x, y = torch.tensor([0, 1, 3]).to(first), torch.tensor([2, 1, 5]).to(second)
        assert_matches(function, x, y, y[0])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_is_rounded_once(dtype):
    x = torch.linspace(-3, 3, 64).to(dtype).view(2, 32)
    assert_matches(lambda x: (x * 1e-3, x / 70000, x == 0.1, (x * x).sum()), x, rtol=0, atol=0)
    assert_matches(lambda x: (F.silu(x), x.softmax(1), F.layer_norm(x, [32]), x.var(1)), x)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_number_is_rounded_to_half_precision_unless_it_scales(dtype):
    def function(x, single):
        functions = (torch.add, torch.sub, torch.remainder, torch.fmod, torch.mul, torch.div)
        return [f(x, number) for f in functions for number in (0.485, 257, single)], single % x

    x = torch.linspace(-300, 300, 64).to(dtype)
    assert_matches(function, torch.cat([x, x / 256]), torch.tensor(6.283), rtol=0, atol=0)
    assert_matches(lambda x: (0.485**x, torch.xlogy(x, 2)), x / 30)


def test_integers_are_clamped_as_integers():
    assert_matches(lambda x: F.hardtanh(x, 0.5, 1e12), torch.tensor([-1, 2**24 + 1, 2**40 + 1]))
    assert_matches(lambda x: x.clamp(-1, 1), torch.tensor([0, 1, 200], dtype=torch.uint8))


@pytest.mark.parametrize("count", [0, 1, 2, 5, 8, 64, 65])
@pytest.mark.parametrize("right", [False, True])
def test_search_among_boundaries_that_end_in_nan(count, right):
    for missing in range(3):
        boundaries = torch.arange(float(count))
        boundaries[max(count - missing, 0) :] = torch.nan
        assert_matches(lambda b, x: torch.searchsorted(b, x, right=right), boundaries, EDGES)


@pytest.mark.parametrize("count", [0, 1, 11, 64, 65])
@pytest.mark.parametrize("right", [False, True])
@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8, torch.float32])
def test_search_among_boundaries_out_of_order(count, right, dtype):
    """The check at compile time gives a model such boundaries, if they are an input."""
    generator = torch.Generator().manual_seed(0)
    boundaries = torch.randint(1, 20, (count,), generator=generator).to(dtype)
    values = torch.arange(21).to(dtype)
    assert_matches(lambda b, x: torch.searchsorted(b, x, right=right), boundaries, values)


@pytest.mark.parametrize("mode", range(3))
def test_negative_padding_row_of_a_bag_counts_from_the_end(mode):
    def function(table, rows, offsets):
        return torch.embedding_bag(table, rows, offsets, False, mode, False, None, False, -1)[0]

    table = torch.arange(10.0).view(5, 2)
    assert_matches(function, table, torch.tensor([4, 1, 4, 0, 2]), torch.tensor([0, 2]))


@pytest.mark.parametrize(
    "function",
    [
        *(F.relu, F.relu6, F.silu, F.mish, F.elu, F.selu, F.softplus, F.logsigmoid, F.leaky_relu),
        *(F.hardswish, F.hardsigmoid, torch.sign, torch.signbit, torch.isinf, torch.isfinite),
        *(torch.rsqrt, torch.frexp, torch.zeros_like, torch.nan_to_num, torch.erfinv),
        *(torch.digamma, torch.special.ndtri, torch.special.erfcx, torch.special.i0e),
        *(torch.special.i1e, torch.special.spherical_bessel_j0),
        lambda x: F.gelu(x, approximate="tanh"),
        lambda x: [x**n for n in (0, 2, 3, 4, 0.5, -0.5, -1, -2, 1.5)],
    ],
)
def test_function_of_one_operand_at_edge_values(function):
    assert_matches(function, EDGES)


@pytest.mark.parametrize(
    "function", [torch.nextafter, torch.fmax, torch.minimum, torch.copysign, torch.logaddexp]
)
def test_function_of_two_operands_at_edge_values(function):
    limits = {"rtol": 0, "atol": 0} if function is torch.nextafter else {}
    assert_matches(function, EDGES[:, None], EDGES, **limits)


def test_special_functions_are_accurate_in_float64():
    special = torch.special
    x = torch.linspace(0.01, 40, 200, dtype=torch.float64)
    assert_matches(
        lambda x: [
            *(special.digamma(x), special.polygamma(2, x), special.zeta(x + 1, x.flip(0))),
            *(special.i0(x), special.i1e(x), special.erfcx(x), special.ndtri((-x * 10).exp())),
        ],
        x,
        rtol=1e-11,
        atol=0,
    )


def test_signed_integer_division():
    a, b = torch.tensor(list(itertools.product([-9, 9, 0, 16777217], [4, -4, 1, 6]))).T
    assert_matches(
        lambda a, b: (a // b, a % b, a.div(b, rounding_mode="trunc"), a.fmod(b), a.gcd(b)), a, b
    )


def test_nan_is_the_greatest_in_order_statistics():
    x = torch.tensor([[3, torch.nan, 1, 2], [4, 0, -torch.inf, 7]])
    assert_matches(lambda x: (x.sort(), x.max(1), x.median(1), x.nanmedian(1), x.cummax(1)), x)


def test_product_scaled_by_zero_ignores_nan():
    a = torch.ones(2, 2)
    assert_matches(lambda x, a: torch.addmm(x, a, a, beta=0), a * torch.nan, a)
