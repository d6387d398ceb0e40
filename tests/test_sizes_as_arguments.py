"""A dynamic size stays dynamic as an operator's argument, and as a tensor's data."""

import pytest
import torch
import torch.nn.functional as F

from tests.compiling import assert_matches, compiled, rand

# Each takes an image, its height and its width. The first few are the quick tests.
CALLS = {
    "linspace": lambda x, h, w: x + torch.linspace(-1, 1, w),
    "whole_image_pool": lambda x, h, w: F.avg_pool2d(x, x.size()[2:]).view(-1, 2),
    "affine_grid": lambda x, h, w: F.affine_grid(x[:, :, 0, :3], x.size()),
    "Tensor": lambda x, h, w: (torch.Tensor([w, h]), torch.Tensor(h, 2).fill_(1)),
    "LongTensor": lambda x, h, w: (torch.LongTensor([h]), x.type(torch.IntTensor)),
    "new_tensor": lambda x, h, w: x.new_tensor([[w, h], [1, h / 2]]),
    "as_tensor": lambda x, h, w: (torch.as_tensor([w, h]), torch.as_tensor(w / 2)),
    "max_pool2d": lambda x, h, w: F.max_pool2d(x, (h // 2, w // 3), return_indices=True),
    "tensor_of_shape": lambda x, h, w: (torch.tensor(x.shape), torch.tensor(h > 6)),
    "tensor_of_tensors": lambda x, h, w: torch.tensor([[x.sum(), h], [2.5, x[0, 0, 0, 0]]]),
    "new": lambda x, h, w: (
        x.new([h, w]),
        x.new(h, w).zero_(),
        torch.FloatTensor(x.size()).zero_(),
    ),
    "logspace": lambda x, h, w: torch.logspace(0, h / 10, steps=w, base=h, dtype=torch.float64),
    "linspace_ends": lambda x, h, w: torch.linspace(0.5, h - 0.5, h, device=x.device),
    "max_pool1d": lambda x, h, w: F.max_pool1d(x[0], x.size(3)).squeeze(2),
    "max_pool3d": lambda x, h, w: F.max_pool3d(x, (1, h, 2), stride=(1, 1, w // 2)),
    "avg_pool1d": lambda x, h, w: F.avg_pool1d(x[0], kernel_size=w // 2, padding=1, ceil_mode=True),
    "avg_pool3d": lambda x, h, w: F.avg_pool3d(x, (1, h - 1, w - 1), 1, divisor_override=w),
    "pool_module": lambda x, h, w: torch.nn.MaxPool2d(kernel_size=(h, 1))(x),
    "lp_pool": lambda x, h, w: F.lp_pool2d(x, 2, (h, w)),
    "adaptive_avg_pool1d": lambda x, h, w: F.adaptive_avg_pool1d(x[0], h),
    "adaptive_avg_pool2d": lambda x, h, w: F.adaptive_avg_pool2d(x, (h // 2, w // 2)),
    "adaptive_avg_pool3d": lambda x, h, w: F.adaptive_avg_pool3d(x, (1, w, h)),
    "adaptive_max_pool2d": lambda x, h, w: F.adaptive_max_pool2d(x, (w, None)),
    "area": lambda x, h, w: F.interpolate(x, size=(h // 2, w - 1), mode="area"),
    "eye": lambda x, h, w: (torch.eye(h), torch.eye(h, w)),
    "tril": lambda x, h, w: (x.tril(h - w), torch.triu(x, diagonal=w // 2), (x + 1).triu_(h - 6)),
    "diagonal": lambda x, h, w: (x.diagonal(w - h, 2, 3), torch.diag_embed(x[0, 0], h - 6)),
    "diag": lambda x, h, w: torch.diag(x[0, 0], w - h),
    "roll": lambda x, h, w: torch.roll(x, (h // 2, -w // 3), (2, 3)),
    "unfold": lambda x, h, w: x.unfold(3, w // 2, h // 3),
    "im2col": lambda x, h, w: F.unfold(x, (h // 2, w // 2), stride=(h // 2, 1)),
    "fold": lambda x, h, w: F.fold(F.unfold(x, (h - 1, 2)), (h, w), (h - 1, 2)),
    "topk": lambda x, h, w: (x.topk(w // 2).values, x.kthvalue(w - 1).values),
    "one_hot": lambda x, h, w: F.one_hot(x.argmax(3), w),
    "windows": lambda x, h, w: (torch.hann_window(w), torch.hamming_window(h, periodic=False)),
    "hamming_with_coefficients": lambda x, h, w: torch.hamming_window(h, True, 0.5, 0.4),
    "kaiser_window": lambda x, h, w: torch.kaiser_window(w, True, h / 2) + torch.kaiser_window(w),
    "layer_norm": lambda x, h, w: (F.layer_norm(x, x.shape[1:]), F.rms_norm(x, (h, w))),
    "group_norm": lambda x, h, w: F.group_norm(x.transpose(1, 2), h),
    "tril_indices": lambda x, h, w: (torch.tril_indices(h, w, -1), torch.triu_indices(w, w, h - 6)),
    "repeat_interleave": lambda x, h, w: x.repeat_interleave(h, dim=3),
    "alpha": lambda x, h, w: (torch.add(x, x, alpha=h), F.leaky_relu(x, 1 / w), x.clamp(max=h / 9)),
    "softplus": lambda x, h, w: (F.softplus(x, beta=h), F.hardtanh(x, -1 / h), F.elu(x, w)),
    "attention": lambda x, h, w: F.scaled_dot_product_attention(x, x, x, scale=h**-0.5),
    "bilinear": lambda x, h, w: F.interpolate(x, scale_factor=12 / h, mode="bilinear"),
    "nearest": lambda x, h, w: F.interpolate(x, scale_factor=(w / h, h // 2)),
    "antialias": lambda x, h, w: F.interpolate(x, None, 4 / h, "bicubic", antialias=True),
    "pad_value": lambda x, h, w: F.pad(x, (1, h), value=w),
    "histc": lambda x, h, w: torch.histc(x, bins=w, min=-1, max=1),
    "bincount": lambda x, h, w: torch.bincount(x.argmax(3).flatten(), minlength=w + 2),
    "quantile": lambda x, h, w: x.quantile(1 / h, dim=3),
    "normalize": lambda x, h, w: F.normalize(x, dim=3, eps=w / 2),
    "nan_to_num": lambda x, h, w: x.log().nan_to_num(nan=h / 2),
    "vander": lambda x, h, w: torch.linalg.vander(x[0, 0, 0].tanh(), N=h),
    "variance": lambda x, h, w: x.var(3, correction=w // 2),
    "tensor_as_count": lambda x, h, w: torch.linspace(0, 1, (x > 0).sum()),
    "diagflat": lambda x, h, w: torch.diagflat(x[0, 0], w - h),
    "groups": lambda x, h, w: F.conv2d(
        x.view(1, -1, h, w), x[:, :, :3, :3].repeat(3, 1, 1, 1), groups=x.size(0)
    ),
    "depthwise_groups": lambda x, h, w: F.conv1d(x[0], x[0, 0, :, None, :3], padding=1, groups=h),
    "transposed_groups": lambda x, h, w: F.conv_transpose2d(
        x.view(1, -1, h, w), x.view(-1, 1, h, w)[..., :3, :3], stride=2, groups=x.size(0)
    ),
    "tensorinv": lambda x, h, w: torch.linalg.tensorinv(torch.eye(h * 2).view(h, 2, h * 2) * w),
}
QUICK = 8


@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=[pytest.mark.slow] * (at >= QUICK)) for at, x in enumerate(CALLS)],
)
def test_a_size_stays_dynamic(name):
    def function(x):
        return CALLS[name](x, *x.shape[2:])

    model = compiled(
        function, rand(3, 2, 6, 8), shapes={"x": "batch, 2, h, w"}, where=["h >= 4", "w >= 4"]
    )
    for shape in [(2, 2, 9, 5), (1, 2, 4, 13)]:
        assert_matches(model, function, rand(*shape))
