import numpy as np
import pytest
import torch

from rushlight import InputError, Method
from rushlight.compiler.method import LimitedMethod
from rushlight.hub.refine import refine

IDS = torch.arange(26).reshape(2, 13)
DEFAULT = LimitedMethod(
    None,
    kwargs={"ids": IDS, "mask": torch.ones_like(IDS)},
    shapes={"ids": "batch, seq", "mask": "batch, seq"},
    limits={"ids.shape[1] <= 4096": "the model"},
)


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({}, (2, 13)),
        ({"where": "seq <= 8"}, (2, 8)),
        ({"where": ["seq % 64 == 0", "batch >= 5"]}, (5, 64)),
        ({"where": "seq >= 3001, seq % 8 == 0"}, (2, 3008)),
        ({"where": "batch == 1"}, (1, 13)),
        ({"where": "seq > 20*batch"}, (2, 41)),
        ({"shapes": {"ids": "1, 128"}}, (1, 128)),
        ({"shapes": {"mask": "n, 4*k"}, "where": "k >= 5"}, (2, 20)),
        ({"args": (np.zeros((3, 7), np.int64),)}, (3, 7)),
    ],
)
def test_examples_fit_what_the_user_asks_for(options, shape):
    refined = refine(DEFAULT, Method("hf:x", **options))
    assert [tuple(x.shape) for x in refined.kwargs.values()] == [shape, shape]
    assert refined.shapes["ids"] == refined.shapes["mask"]
    assert refined.limits == DEFAULT.limits


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": {"id": "1, n"}}, "Did you mean 'ids'"),
        ({"shapes": "1, n"}, "must map"),
        ({"where": "length <= 3"}, "not among the dynamic sizes: batch, seq"),
        ({"kwargs": {"pixels": IDS}}, "do not fit"),
        ({"args": ("a text",)}, "must be a tensor"),
        ({"dynamic_shapes": {}}, "not dynamic_shapes"),
    ],
)
def test_wrong_refinement_is_explained(options, message):
    with pytest.raises(InputError, match=message):
        refine(DEFAULT, Method("hf:x", **options))
