"""A model that depends on the order of a dict or on strides says so, and no other does."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import rushlight
from rushlight import InputError
from tests.test_python import Holder, X, unchecked


class OfDict(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body

    def forward(self, d):
        return self.body(d)


PARTS = {"a": X, "b": X + 1, "c": X * 2}
ORDERS = [{key: PARTS[key].numpy() for key in keys} for keys in itertools.permutations(PARTS)]


@pytest.mark.parametrize(
    "body",
    [
        lambda d: torch.cat(list(d.values())),
        lambda d: list(d.values())[1],
        lambda d: (d["a"], next(iter(d))),
    ],
)
def test_a_dict_whose_order_matters_must_keep_it(body):
    model = rushlight.compile(OfDict(body), (PARTS,)).load()
    np.testing.assert_array_equal(model(ORDERS[0])[0], body(PARTS)[0])
    for other in ORDERS[1:]:
        with pytest.raises(InputError, match=r"in the order \['a', 'b', 'c'\]"):
            model(other)


@pytest.mark.parametrize(
    "body",
    [
        lambda d: {"b": (lambda a, b, c: a - b * c)(**d)},
        lambda d: {key: value * 2 for key, value in d.items()},
    ],
)
def test_a_dict_whose_order_does_not_matter_may_have_any(body):
    model = rushlight.compile(OfDict(body), (PARTS,)).load()
    for given in ORDERS:
        np.testing.assert_allclose(model(given)["b"], body(PARTS)["b"], atol=1e-6)


def test_keywords_whose_order_matters_must_keep_it():
    class Joined(nn.Module):
        def forward(self, **parts):
            return torch.cat(list(parts.values()))

    model = rushlight.compile(Joined(), (), PARTS).load()
    np.testing.assert_array_equal(model(**ORDERS[0]), Joined()(**PARTS))
    with pytest.raises(InputError, match="order of its keywords, which must be a, b, c"):
        model(**ORDERS[1])


def across_enable_grad(_, x):
    y = x * 1
    with torch.enable_grad():
        y.reshape(-1).add_(1)
    return y


GRID = torch.arange(9.0).reshape(3, 3)


@pytest.mark.parametrize(
    "body",
    [
        lambda _, x: x.contiguous().mul_(2),
        lambda _, x: x * (2 if x.is_contiguous() else 3),
        lambda _, x: x * (2 if (x + 1).t().is_contiguous() else 3),
        lambda _, x: x * x.stride(0),
        lambda _, x: x.as_strided((2,), (1,)) + 0,
        across_enable_grad,
    ],
)
def test_a_model_that_sees_strides_refuses_strided_inputs(body):
    model = unchecked(Holder(body), GRID.clone(), "n 3")
    np.testing.assert_array_equal(model(GRID.clone()), body(None, GRID.clone()))
    given = GRID.clone().t()
    for strided in (given, given.numpy()):
        with pytest.raises(InputError, match="x is not contiguous"):
            model(strided)
    assert given.equal(GRID.t())


@pytest.mark.parametrize(
    "body",
    [
        lambda _, x: (x if x.is_contiguous() else x.contiguous()).view(-1) * 2,
        lambda _, x: (x + 1).contiguous().mul_(2),
        lambda _, x: x.mul_(2) + 1,
    ],
)
def test_any_other_model_takes_strided_inputs(body):
    ours, theirs = GRID.clone().t(), GRID.clone().t()
    model = unchecked(Holder(body), GRID.clone(), "n 3")
    np.testing.assert_array_equal(model(ours), body(None, theirs))
    assert ours.equal(theirs)


@pytest.mark.parametrize(
    "body",
    [
        lambda _, x: x * (2 if x.t().is_contiguous() else 3),
        lambda _, x: across_enable_grad(_, x.t()),
    ],
)
def test_strides_that_change_at_size_one_are_followed_or_refused(body):
    model = unchecked(Holder(body), GRID, "n 3")
    np.testing.assert_array_equal(model(GRID), body(None, GRID))
    try:
        result = model(GRID[:1])
    except rushlight.ShapeError:
        return
    np.testing.assert_array_equal(result, body(None, GRID[:1]))


def test_resizing_that_pytorch_does_by_strides_takes_only_contiguous_images():
    image = torch.randn(1, 4, 6, 6)
    module = Holder(lambda _, x: F.interpolate(x, scale_factor=1.1))
    model = unchecked(module, image, "1 4 h w")
    np.testing.assert_array_equal(model(image), module(image))
    with pytest.raises(InputError, match="not contiguous"):
        model(image.contiguous(memory_format=torch.channels_last))


def test_a_strided_bfloat16_tensor_is_refused_too():
    x = GRID.bfloat16()
    model = unchecked(Holder(lambda _, x: x * (2 if x.is_contiguous() else 3)), x, "n 3")
    np.testing.assert_array_equal(model(x), GRID * 2)
    with pytest.raises(InputError, match="x is not contiguous"):
        model(x.t())
