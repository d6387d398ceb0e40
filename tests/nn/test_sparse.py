"""`rushlight.nn.sparse_attention`, in eager PyTorch and compiled."""

import pytest
import torch

import rushlight
from rushlight.nn import sparse_attention
from tests.compiling import Function, assert_close, compiled, described, rand, shapes_of

SHAPES = {
    "q": "batch, heads, seq, dim",
    "k": "a, b, c, d",
    "v": "e, f, g, h",
    "offset": "i, j, length",
    "columns": "l, m, nnz",
    "keys": "n, o",
    "pairs": "p, r",
}


def attend(q, k, v, offset, columns, keys, pairs):
    return sparse_attention(q, k, v, offset, columns, keys, pairs, return_intermediates=True)


@pytest.fixture(scope="module")
def model():
    return compiled(attend, *problem(2, 3, 5, 4)[0], shapes=SHAPES)


def problem(batch, heads, seq, dim):
    """The arguments, with a pattern of its own for each head, and the dense results."""
    generator = torch.Generator().manual_seed(seq)
    nnz = seq * seq // 3
    chosen = (
        torch.rand(batch, heads, seq * seq, generator=generator).topk(nnz).indices.sort().values
    )
    pattern = (
        torch.zeros(batch, heads, seq * seq).scatter(2, chosen, 1).view(batch, heads, seq, seq)
    )
    offset = torch.nn.functional.pad(pattern.sum(3).cumsum(2), (1, 0)).int()
    q, k, v = torch.randn(3, batch, heads, seq, dim, generator=generator)
    keys = (torch.rand(batch, seq, generator=generator) > 0.2).float()
    pairs = (torch.rand(seq, seq, generator=generator) > 0.2).float()
    scores = q @ k.mT / dim**0.5
    allowed = pattern * keys[:, None, None] * pairs
    weights = scores.masked_fill(allowed == 0, -torch.inf).softmax(3).nan_to_num()
    dense = weights @ v, scores.flatten(2).gather(2, chosen), weights.flatten(2).gather(2, chosen)
    return (q, k, v, offset, (chosen % seq).int(), keys, pairs), dense


@pytest.mark.parametrize("sizes", [(1, 1, 1, 1), (2, 1, 3, 2), (2, 3, 17, 19)])
def test_it_is_dense_attention_under_the_pattern(model, sizes):
    arguments, dense = problem(*sizes)
    assert_close([x.numpy() for x in attend(*arguments)], dense)
    assert_close(model(*arguments), dense)


def test_unrelated_names_are_unified(model):
    whole = ["batch", "heads", "seq", "dim"]
    entries = ["batch", "heads", "nnz"]
    inputs = [
        *[whole] * 3,
        ["batch", "heads", "seq + 1"],
        entries,
        ["batch", "seq"],
        ["seq", "seq"],
    ]
    assert shapes_of(described(model)["inputs"]) == inputs
    assert shapes_of(described(model)["outputs"]) == [whole, entries, entries]


def test_the_example_that_paddlepaddle_documents(tmp_path):
    x = torch.tensor([[[[0.0, 1], [2, 3], [0, 1], [2, 3]]]])
    arguments = x, torch.tensor([[[0, 2, 4, 6, 8]]]), torch.tensor([[[0, 1, 0, 1, 2, 3, 2, 3]]])
    net = Function(lambda x, offset, columns: sparse_attention(x, x, x, offset, columns))
    torch.export.save(torch.export.export(net, arguments), tmp_path / "model.pt2")
    expected = torch.tensor([[[[1.608859, 2.608860], [1.998303, 2.998303]] * 2]])
    assert_close(net(*arguments).numpy(), expected)
    assert_close(compiled(tmp_path / "model.pt2")(*arguments), expected)


@pytest.mark.parametrize(("position", "value"), [(3, -1), (3, 99), (4, -1), (4, 5)])
def test_bad_offsets_and_columns_are_run_errors(model, position, value):
    arguments = problem(2, 3, 5, 4)[0]
    arguments[position][1, 2, 3] = value
    for function in (attend, model):
        with pytest.raises(rushlight.RunError):
            function(*arguments)


def test_shapes_that_do_not_fit_are_refused(model):
    q, _, *rest = problem(2, 3, 5, 4)[0]
    for function in (attend, model):
        with pytest.raises(rushlight.ShapeError):
            function(q, rand(2, 3, 6, 4), *rest)
    with pytest.raises(rushlight.ShapeError, match="key has rank 3"):
        compiled(attend, q, rand(3, 5, 4), *rest)
