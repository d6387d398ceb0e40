"""Each rule is lowered once, and must then be eager's equal at every size, 0 and 1 included."""

import pytest
import torch
import torch.nn.functional as F

from rushlight.errors import ShapeError
from tests.compiler.lowering.symbolic_call import SymbolicCall, assert_agrees, cases

aten = torch.ops.aten


def _assign(x, rows):
    y = x.clone()
    y[:, 1::2] = rows[:, None]
    y[-1] *= 2
    return y


VIEWS = {
    "clamped slice": (lambda x: (aten.slice(x, 1, 2, 7).sum(1), aten.slice(x, 1, -4)), "B, T"),
    "stepped slice": (lambda x: aten.slice(x, 0, -7, -1, 3), "T"),
    "select": (lambda x: (x.select(0, 2), x.select(1, -2)), "B, T"),
    "narrow": (lambda x: x.narrow(0, -3, 2), "T"),
    "inferred size": (lambda x: x.reshape(x.shape[0], -1, 2), "B, T"),
    "flatten": (lambda x: x.flatten(1).unflatten(1, (3, -1)), "B, 3, T"),
    "first column broadcasts": (lambda x: aten.slice(x, 1, 0, 1) * x, "B, 4"),
    "repeat": (lambda x: (x.repeat(2, 1, 3), x.tile(2), x.repeat_interleave(2, 0)), "B, T"),
    "flip and roll": (lambda x: (x.flip(0, 1), x.roll((3, -1), (0, 1)), x.roll(2)), "B, T"),
    "unfold": (lambda x: x.unfold(0, 3, 2), "T, B"),
    "diagonal": (lambda x: (x.diagonal(2), x.diagonal(-1, 1, 0), x.diag_embed(-1, 0, 2)), "B, T"),
    "filled diagonal": (
        lambda x: [aten.fill_diagonal_(x.clone(), 7, wrap) for wrap in (False, True)],
        "B, T",
    ),
    "filled cube": (lambda x: aten.fill_diagonal_(x.clone(), 7), "T, T, T"),
    "triangles": (lambda x: (x.tril(-1), x.triu(2)), "B, T"),
    "cat": (lambda x, y: (torch.cat([x, y, x], 1), torch.stack([x, x], -1)), "B, S", "B, T"),
    "tensor_split": (lambda x: (x.tensor_split(3), x.tensor_split([2, 6])), "T"),
    "split_with_sizes": (lambda x: x.split_with_sizes([2, x.shape[0] - 2]), "T"),
    "pixel_unshuffle": (lambda x: F.pixel_shuffle(F.pixel_unshuffle(x, 2) + 1, 2), "2, 3, 4, 6"),
    "constant pad": (lambda x: F.pad(x, (2, 1, 0, 3), value=1.5), "B, T"),
    "reflect pad": (lambda x: F.pad(x, (2, 4), "reflect"), "B, 2, T"),
    "circular pad": (lambda x: F.pad(x, (3, 2), "circular"), "2, 2, T"),
    "replicate pad": (lambda x: F.pad(x, (2, 0, 1, 3), "replicate"), "1, 2, H, W"),
}

CREATION = {
    "arange": (lambda x: torch.arange(1, x.shape[0], 3), "T"),
    "falling arange": (lambda x: torch.arange(x.shape[0], 0, -2, dtype=torch.float32), "T"),
    "float arange": (lambda x: torch.arange(0, x.shape[0], 0.7), "T"),
    "arange of integers from floats": (
        lambda x: [torch.arange(0.5, 6.7, 1.5, dtype=t) + x for t in (torch.int64, torch.int32)],
        "B, 1",
    ),
    "eye": (lambda x: torch.eye(x.shape[0], x.shape[1]), "B, T"),
    "like": (lambda x: (torch.zeros_like(x, dtype=torch.int8), torch.full_like(x, 2.5)), "B, T"),
    "windows": (
        lambda x: [
            getattr(aten, f"{name}_window")(8, periodic) * x
            for name in ("hann", "hamming", "blackman", "bartlett")
            for periodic in (True, False)
        ],
        "B, 8",
    ),
    "size as a number": (lambda x: x * x.shape[0] + x.shape[1], "B, T"),
}

REDUCTIONS = {
    "sums": (lambda x: (x.sum(1), x.prod(0), x.mean(), x.cumsum(1), x.cumprod(0)), "B, T"),
    "max": (lambda x: (x.max(1), x.amin(1, keepdim=True)), "B, T"),
    "argmax of all": (lambda x: (x.argmax(), x.min()), "B, T"),
    "truth": (lambda x: (x.any(1), x.all(), x.sum(0), x.cumsum(1)), "bool: B, T"),
    "variance": (lambda x: (x.var(1), torch.std_mean(x, 0, correction=0)), "B, T"),
    "norms": (lambda x: [torch.linalg.vector_norm(x, p, 1) for p in (0, 1, 2, 3.5)], "B, T"),
    "logsumexp": (lambda x: (x.logsumexp(1), x.logcumsumexp(1)), "B, T"),
    "softmax": (lambda x: (x.softmax(0), x.log_softmax(1)), "B, T"),
    "running extremes": (lambda x: (x.cummax(1), x.cummin(0)), "int64: B, T"),
    "sort": (lambda x: x.sort(dim=0, descending=True, stable=True), "int64: B, T"),
    "topk": (lambda x: x.topk(3), "B, T"),
    "median": (lambda x: (x.median(1), x.kthvalue(2, 1)), "B, T"),
    "searchsorted": (lambda x, y: torch.searchsorted(x.sort()[0], y), "B, S", "B, T"),
    "distances": (lambda x, y: (torch.cdist(x, y, 1), F.pdist(x)), "S, 3", "T, 3"),
}

PRODUCTS = {
    "linear": (F.linear, "B, T, K", "N, K", "N"),
    "matmul": (lambda a, b, v: (a @ b, a @ v, v @ b), "B, 1, M, K", "3, K, 2", "K"),
    "attention scores": (lambda a, b: torch.einsum("bthd,bshd->bhts", a, b), "B,T,2,D", "B,S,2,D"),
    "einsum with an ellipsis": (lambda a, b: torch.einsum("...ii,...j", a, b), "B,T,T", "1,S"),
    "einsum of three": (lambda a, b: torch.einsum("ij,jk,kl->li", a, b, b), "B, T", "T, T"),
    "tensordot": (lambda a, b: torch.tensordot(a, b, ([0, 2], [1, 0])), "B, T, 2", "2, B, S"),
    "experts": (
        lambda x, w, n: aten._grouped_mm(x, w, torch.cat([n.cumsum(0), n[:1] * 0 + 8]).int()),
        *("8, 4", "4, 4, 8", "int64: 3"),
    ),
    "fake quantisation": (
        lambda x, scale, zero: (
            torch.fake_quantize_per_tensor_affine(x, 0.1, 3, -8, 7),
            torch.fake_quantize_per_channel_affine(x, scale.abs(), zero, 1, 0, 15),
        ),
        *("B, 3", "3", "int32: 3"),
    ),
    "layer_norm": (lambda x, w: F.layer_norm(x, [4], w, w), "B, T, 4", "4"),
    "rms_norm": (lambda x, w: F.rms_norm(x, [4], w), "B, T, 4", "4"),
    "group_norm": (lambda x, w: torch.group_norm(x, 2, w, w), "B, 6, 3", "6"),
    "batch_norm": (lambda x, w: F.batch_norm(x, w, w * w + 1, w, w), "B, 3, T", "3"),
    "causal attention": (
        lambda q, k: F.scaled_dot_product_attention(q, k, k, is_causal=True, enable_gqa=True),
        *("B, 4, T, 8", "B, 2, S, 8"),
    ),
    "masked attention": (
        lambda q, k, mask: F.scaled_dot_product_attention(q, k, k, mask),
        *("B, T, 4", "B, S, 4", "bool: T, S"),
    ),
}

INDEXING = {
    "embedding": (F.embedding, "int64: B, T", "V, 4"),
    "separated indices": (lambda x, i: aten.index(x, [i, None, -i - 1]), "3, B, 3", "int64: S, T"),
    "gather": (lambda x, i: x.gather(1, i), "B, 3", "int64: B, T"),
    "mask": (lambda x, m: (aten.index(x, [m]), x.masked_select(m[:, None])), "B, T", "bool: B"),
    "one mask, one size": (lambda x, m: aten.index(x, [m]) * aten.index(-x, [m]), "T", "bool: T"),
    "nonzero": (torch.nonzero, "int64: B, T, 2"),
    "unique": (lambda x: aten._unique2(x, True, True, True), "int64: T"),
    "unique rows": (lambda x: aten.unique_dim(x, 1, True, True, True), "int64: 2, T"),
    "repeat_interleave": (lambda x, n: x.repeat_interleave(n, 0), "T, 2", "int64: T"),
    "bincount": (torch.bincount, "int64: T"),
    "scatter_add": (lambda x, i, v: x.scatter_add(1, i, v), "B, 3", "int64: B, T", "B, T"),
    "scatter_reduce": (
        lambda x, i, v: [
            x.scatter_reduce(0, i, v, how, include_self=old)
            for how in ("mean", "prod", "amax")
            for old in (True, False)
        ],
        *("3, B", "int64: T, B", "T, B"),
    ),
    "repeated indices": (
        lambda x, i, v: (x.index_put([i], v), x.index_put([i], v, True), x.index_add(0, i, v)),
        *("3, B", "int64: T", "T, B"),
    ),
    "masked_scatter": (lambda x, m, v: x.masked_scatter(m, v), "B, 2", "bool: B, 1", "T, 2"),
    "slice_scatter": (lambda x: x.slice_scatter(aten.slice(-x, 0, 1, 6, 2), 0, 1, 6, 2), "T, B"),
    "select_scatter": (lambda x, row: x.select_scatter(row, 0, -2), "B, T", "T"),
}

DECOMPOSED = {
    "losses": (lambda x, y: (F.huber_loss(x, y), F.mse_loss(x, y)), "B, T", "B, T"),
    "cross_entropy": (F.cross_entropy, "B, 3", "int64: B"),
    "normalize": (lambda x: (F.normalize(x), F.cosine_similarity(x, x + 1)), "B, 4"),
    "addcmul": (lambda x, y: torch.addcmul(x, y, x, value=2), "B, T", "T"),
    "meshgrid": (lambda x, y: torch.meshgrid(x, y, indexing="xy"), "S", "T"),
    "movedim": (lambda x: x.movedim(0, -1).nan_to_num(), "B, T, 2"),
    "writes through views": (_assign, "3, 6", "3"),
}


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@cases(VIEWS | CREATION | REDUCTIONS | PRODUCTS | INDEXING | DECOMPOSED)
def test_result_is_eagers_or_both_raise(case):
    assert_agrees(*case)


@pytest.mark.parametrize(
    "function", [lambda x: x.chunk(3), lambda x: x.split(5), lambda x: x.squeeze(0)]
)
def test_size_that_would_change_the_results_structure_is_refused(function):
    call = SymbolicCall(function, "T")
    call.assert_matches(torch.arange(11.0))
    with pytest.raises(ShapeError):
        call(torch.ones(1))


def test_question_that_a_decomposition_asks_becomes_a_constraint():
    call = SymbolicCall(lambda x: x * 2 if x.shape[0] % 2 == 0 else x * 3, "T")
    call.assert_matches(torch.ones(4))
    with pytest.raises(ShapeError):
        call(torch.ones(3))


def test_check_that_a_decomposition_makes_becomes_a_constraint():
    def function(x):
        torch._check(x.shape[0] >= 5)
        return x

    with pytest.raises(ShapeError):
        SymbolicCall(function, "T")(torch.ones(4))


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize(
    ("name", "gates"), [("lstm", 4), ("gru", 3), ("rnn_tanh", 1), ("rnn_relu", 1)]
)
def test_recurrent_layers_run_at_any_length(name, gates, batch_first):
    def function(x, state, *weights):
        initial = [state, state * 2] if name == "lstm" else state
        scaled = [weight * 0.3 for weight in weights]
        return getattr(torch, name)(x, initial, scaled, True, 2, 0.0, False, True, batch_first)

    rows = 3 * gates
    weights = [
        shape
        for width in (2, 2, 6, 6)
        for shape in (f"{rows},{width}", f"{rows},3", *[f"{rows}"] * 2)
    ]
    x = "B, T, 2" if batch_first else "T, B, 2"
    assert_agrees(function, x, "4, B, 3", *weights, sizes=(1, 4))


def test_lstm_projects_its_hidden_state():
    def function(x, hidden, cell, *weights):
        return torch.lstm(x, [hidden, cell], weights, False, 1, 0.0, False, False, False)

    assert_agrees(function, "T, 2, 5", "1, 2, 3", "1, 2, 4", "16, 5", "16, 3", "3, 4")
