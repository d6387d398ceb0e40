"""What overflows or vanishes in float16, unless it is lowered with care."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests.coreml.exporting import assert_matches, export

LOWEST = torch.finfo(torch.float32).min


def test_the_evaluator_rounds_between_operators(tmp_path):
    package, _ = export(tmp_path, lambda x: (x + 2048 - 2048, x * 300 * 300 / 300), torch.ones(1))
    assert [result.item() for result in package(torch.ones(1))] == [0, math.inf]


def test_masks_give_no_nan_and_leave_the_softmax_in_float16(tmp_path):
    def function(x, keep):
        s = x * 2  # an input that goes straight into the sum might itself be the mask
        return (
            (s + (1 - keep) * LOWEST).softmax(-1),
            (s + (1 - keep) * -10000.0).softmax(-1),
            s.masked_fill(keep == 0, LOWEST).softmax(-1),
            s.masked_fill(keep == 0, -1e9).softmax(-1),
        )

    keep = torch.tensor([[1, 1, 0, 0], [0, 0, 0, 0]])
    package, _ = export(tmp_path, function, torch.zeros(2, 4), keep)
    assert package(torch.zeros(2, 4), keep)[0].tolist() == [[0.5, 0.5, 0, 0], [0.25] * 4]
    scores = torch.tensor([[-40.0, -41, 900, 3], [-100, -101, -99, -300]])
    assert_matches(package, function, scores, keep, tolerance=2e-3)
    softmaxes = [op for op in package.function.operations if op.op_type == "softmax"]
    assert {op.x.dtype.__name__ for op in softmaxes} == {"fp16"}


def test_a_mask_that_is_an_input_may_hold_the_lowest_float32(tmp_path):
    def function(x, mask):
        return (x @ x.T + mask).softmax(-1), F.scaled_dot_product_attention(x, x, x, mask)

    inputs = torch.eye(2), torch.tensor([[0, LOWEST], [LOWEST, LOWEST]])
    package, _ = export(tmp_path, function, *inputs)
    assert_matches(package, function, *inputs, tolerance=2e-3)


def test_norms_neither_overflow_nor_divide_by_zero(tmp_path):
    def function(x):
        written_out = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
        by_moments = (x - x.mean(-1, keepdim=True)) / (x.var(-1, keepdim=True) + 1e-5).sqrt()
        layer_norms = F.layer_norm(x, [512], eps=1e-12), F.layer_norm(x, [512])
        return *layer_norms, F.rms_norm(x, [512]), written_out, by_moments, F.normalize(x)

    torch.manual_seed(0)
    x = (torch.randn(4, 512) * torch.tensor([[0], [1e-3], [1], [1e4]])).half().float()
    package, _ = export(tmp_path, function, x)
    assert_matches(package, function, x, tolerance=5e-3)


def test_layer_norm_and_rms_norm_need_no_float32(tmp_path):
    def function(x):
        return F.layer_norm(x, [8]), x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)

    assert export(tmp_path, function, torch.randn(2, 8))[1]["float32"] == []


def test_extreme_constants_sums_and_positions_stay_in_float32(tmp_path):
    def function(x):
        angles = torch.arange(x.shape[0]) * 0.37
        pooled = (x * 0).sum() / (x * 0).sum().clamp(min=1e-9)
        sums = x.sum() / 1000, x.mean(), x.cumsum(0) / 1000, pooled
        return x * 1e6 / 1e7, x * angles.cos(), F.mish(x), x.log_softmax(0), *sums

    options = {"shapes": {"x": "n"}, "where": "n <= 5000"}
    package, report = export(tmp_path, function, torch.ones(4), **options)
    assert_matches(package, function, torch.full([5000], 30.0), tolerance=1e-2)
    assert any("test_float16.py" in entry["source"] for entry in report["float32"])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_models_in_other_float_types_export(tmp_path, dtype):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.LayerNorm(8)).to(dtype)
    x = torch.randn(3, 8, dtype=dtype)
    package, _ = export(tmp_path, model, x)
    np.testing.assert_allclose(package(x.float())[0], model(x).detach().float(), atol=3e-2)
