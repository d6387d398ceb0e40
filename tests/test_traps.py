"""Small models of the kinds that other compilers have got wrong."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import rushlight
from rushlight import ptd
from tests.compiling import Function, assert_matches, compiled, program, rand


def test_signed_division_rounds_as_pytorch_does():
    a, b = torch.tensor([-9, 9, -9, 16777217]), torch.tensor([4, -4, -4, 1])
    model = compiled(lambda a, b: (a // b, a % b, torch.div(a, b, rounding_mode="trunc")), a, b)
    floor, remainder, truncated = model(a.numpy(), b.numpy())
    assert floor.tolist() == [-3, -3, 2, 16777217]
    assert remainder.tolist() == [3, -3, -1, 0]
    assert truncated.tolist() == [-2, -2, 2, 16777217]


def test_division_that_would_trap_wraps_or_raises():
    example = torch.tensor([5, 7], dtype=torch.int32)
    model = compiled(lambda x, d: (x - 1) // d, example, example)
    x = np.array([-(2**31) + 1, 7], np.int32)
    assert model(x, np.array([-1, 2], np.int32)).tolist() == [-(2**31), 3]
    with pytest.raises(rushlight.RunError, match="zero"):
        model(x, np.array([0, 2], np.int32))


def test_a_remainder_by_one_is_not_folded_for_floats():
    model = compiled(lambda x: x.cumsum(-1) % 1, torch.full((1, 3), 0.25), shapes={"x": "1, T"})
    assert model(np.full((1, 4), 0.75, np.float32)).tolist() == [[0.75, 0.5, 0.25, 0]]


def test_zeros_like_reads_only_the_shape():
    model = compiled(lambda x: torch.zeros_like(x), rand(5), shapes={"x": "N"})
    assert model(np.array([1, -np.inf, np.nan], np.float32)).tolist() == [0, 0, 0]


def test_a_fully_masked_row_of_attention_is_zero():
    def attend(x, mask):
        return F.scaled_dot_product_attention(x, x, x, mask)

    def inputs(length):
        return rand(1, 2, length, 4), (torch.arange(length) >= 2)[:, None].repeat(1, length)

    model = compiled(attend, *inputs(5), shapes={"x": "1, 2, T, 4", "mask": "T, T"})
    assert not model(*inputs(7))[:, :, :2].any()
    assert_matches(model, attend, *inputs(7))


def test_the_lowest_float_as_a_mask_gives_no_nan():
    def masked(s, keep):
        return (s + (1 - keep) * torch.finfo(torch.float32).min).softmax(-1)

    s, keep = torch.zeros(2, 4), torch.tensor([[1.0, 1, 0, 0], [0, 0, 0, 0]])
    assert compiled(masked, s, keep)(s, keep).tolist() == [[0.5, 0.5, 0, 0], [0.25] * 4]


def test_an_empty_dimension_leaves_nothing_from_an_earlier_call():
    class Net(nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            return y.reshape(2, y.shape[1], 2, 3), y.sum(1)

    net = Net(4, 6)
    model = compiled(net, rand(2, 3, 4), shapes={"x": "2, T, 4"})
    assert_matches(model, net, rand(2, 3, 4))
    reshaped, total = model(np.zeros((2, 0, 4), np.float32))
    assert reshaped.shape == (2, 0, 2, 3)
    assert total.tolist() == [[0] * 6] * 2


def test_slices_are_clamped_at_every_length():
    model = compiled(lambda x: (x[:, 2:7].sum(1), x[:, -4:]), rand(1, 9), shapes={"x": "1, T"})
    for length, total, tail in ((1, 0, [0]), (5, 9, [1, 2, 3, 4]), (9, 20, [5, 6, 7, 8])):
        sums, last = model(np.arange(length, dtype=np.float32)[None])
        assert (sums.tolist(), last.tolist()) == ([total], [tail])


@pytest.mark.parametrize("spelling", ["shapes", "dynamic_shapes", "exported"])
def test_declared_constraints_are_checked(spelling):
    module, example = Function(lambda x: F.avg_pool1d(x, 4)), rand(2, 1, 12)
    dims = ({0: torch.export.Dim("B", max=4), 2: 4 * torch.export.Dim("K", min=2, max=8)},)
    if spelling == "shapes":
        model = compiled(module, example, shapes={"x": "B, 1, 4*K"}, where=["B <= 4", "2<=K<=8"])
    elif spelling == "dynamic_shapes":
        model = compiled(module, example, dynamic_shapes=dims)
    else:
        model = compiled(torch.export.export(module, (example,), dynamic_shapes=dims))
    assert_matches(model, module, rand(4, 1, 32))
    for shape, message in (
        ((1, 1, 10), r"x\.shape\[2\].*\b4\b"),
        ((1, 1, 4), r"x\.shape\[2\].*at least"),
        ((8, 1, 8), r"x\.shape\[0\].*at most 4"),
    ):
        with pytest.raises(rushlight.ShapeError, match=message):
            model(np.zeros(shape, np.float32))


def test_a_branch_on_a_size_is_never_taken_wrongly():
    def by_parity(x):
        return x * 2 if x.shape[0] % 2 == 0 else x * 3

    model = compiled(by_parity, rand(4), shapes={"x": "N"})
    assert_matches(model, by_parity, rand(6))
    assert_matches(model, by_parity, rand(3))


def test_size_one_takes_its_own_path():
    model = compiled(lambda x: x - x.mean() if x.shape[0] > 1 else x, rand(4), shapes={"x": "N"})
    assert model(np.array([1], np.float32)).tolist() == [1]
    assert model(np.array([1, 3], np.float32)).tolist() == [-1, 1]


def test_state_is_not_folded_away():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("seen", torch.tensor(10))

        def forward(self, x):
            self.seen.add_(x.shape[0])
            return x * self.seen

    counter = program(Counter(), torch.ones(4), shapes={"x": "N"})
    for model in (counter.load(), counter.load()):
        results = [model(np.ones(size, np.float32)).tolist() for size in (2, 3, 1)]
        assert results == [[12, 12], [15, 15, 15], [16]]


def test_outputs_share_no_memory():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("table", torch.arange(1.0, 4))

        def forward(self, x):
            return x * 1.0, x - 0, self.table.clone()

    model, x = compiled(Net(), rand(3)), np.array([4, 5, 6], np.float32)
    expected = [[4, 5, 6], [4, 5, 6], [1, 2, 3]]
    outputs = model(x)
    for position, output in enumerate(outputs):
        assert output.tolist() == expected[position]
        output[:] = 0
    assert x.tolist() == [4, 5, 6]
    assert [output.tolist() for output in model(x)] == expected


def test_inputs_may_have_any_strides():
    permuted = torch.arange(8.0).view(1, 2, 2, 2).permute(0, 3, 1, 2)
    model = compiled(lambda x: x[:, 0] - x[:, 1], permuted)
    assert (model(permuted.numpy()) == -1).all()
    repeated = np.broadcast_to(np.array([5, 3], np.float32)[:, None, None], (1, 2, 2, 2))
    for x in (repeated, permuted.numpy()[:, ::-1, ::-1]):
        np.testing.assert_array_equal(model(x), x[:, 0] - x[:, 1])


def test_tied_weights_are_stored_once_and_equal_ones_keep_their_names(tmp_path):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding, self.head = nn.Embedding(4096, 8), nn.Linear(8, 4096, bias=False)
            self.head.weight = self.embedding.weight
            self.scale, self.shift = nn.Parameter(torch.ones(8)), nn.Parameter(torch.ones(8))

        def forward(self, ids):
            return self.head((self.embedding(ids) * self.scale + self.shift).tanh())

    net, ids = Net(), torch.tensor([[1, 4095, 7], [0, 9, 9]])
    program(net, ids, shapes={"ids": "B, T"}).save(tmp_path / "m.rush", tmp_path / "m.ptd")
    assert_matches(rushlight.load(tmp_path / "m.rush"), net, ids.T)
    assert (tmp_path / "m.ptd").stat().st_size < 1.5 * net.embedding.weight.nbytes
    with ptd.open(tmp_path / "m.ptd") as weights:
        assert weights["scale"].tolist() == weights["shift"].tolist() == [1] * 8


def test_booleans_are_summed_in_a_wide_type():
    def count(x):
        m = x > 0
        return m.cumsum(0), m.sum(), m + m

    running, total, either = compiled(count, torch.ones(300))(np.ones(300, np.float32))
    np.testing.assert_array_equal(running, np.arange(1, 301), strict=True)
    assert (total.dtype, total) == (np.int64, 300)
    assert either.dtype == bool and set(either.view(np.uint8)) == {1}
