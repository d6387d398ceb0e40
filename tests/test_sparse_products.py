"""Products with a sparse matrix that the model holds or builds."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import rushlight
from tests.compiling import assert_matches, compiled, program, rand

pytestmark = pytest.mark.filterwarnings("ignore:.*[sS]parse")


def edges(nodes, count):
    """With repeats, and in no order."""
    return torch.randint(nodes, (2, count), generator=torch.Generator().manual_seed(count))


def adjacency(nodes, count):
    return torch.sparse_coo_tensor(edges(nodes, count), rand(count), (nodes, nodes))


class Holder(nn.Module):
    def __init__(self, function, matrix, kind="buffer"):
        super().__init__()
        self.function = function
        self.matrix = {"buffer": nn.Buffer, "parameter": nn.Parameter}.get(kind, lambda x: x)(
            matrix
        )

    def forward(self, x):
        return self.function(self.matrix, x)


def products(a, x):
    return (
        torch.sparse.mm(a, x),
        torch.spmm(a, x) if a.layout is not torch.strided else x,
        a @ x[:, 0],
        x.T @ a,
        a.t() @ x,
        torch.addmm(x, a, x, beta=0.5, alpha=2),
        F.linear(x.T, a),
        (a * 2).to_dense(),
    )


@pytest.mark.parametrize(
    ("convert", "kind"),
    [
        (torch.clone, "buffer"),
        pytest.param(torch.Tensor.to_sparse_csr, "buffer", marks=pytest.mark.slow),
        pytest.param(torch.Tensor.coalesce, "parameter", marks=pytest.mark.slow),
        pytest.param(torch.Tensor.coalesce, "attribute", marks=pytest.mark.slow),
    ],
)
def test_a_matrix_that_the_model_holds_is_multiplied(convert, kind):
    module = Holder(products, convert(adjacency(30, 100)), kind)
    model = compiled(module, rand(30, 4), shapes={"x": "30, width"})
    for width in (1, 19):
        assert_matches(model, module, rand(30, width))


def propagate(x, index, weights):
    a = torch.sparse_coo_tensor(index, weights, (x.size(0), x.size(0)))
    return torch.sparse.mm(a, x) if a.is_sparse else x


def normalise(x, index, weights):
    a = torch.sparse.FloatTensor(index, weights, torch.Size([x.size(0)] * 2))
    a = (a + a.t()).coalesce()
    degrees = torch.sparse.sum(a, 1).to_dense()
    return (a * degrees[:, None]) @ x, a.values(), a.indices(), a.to_sparse_csr() @ x


def by_rows(x, index, weights):
    rows, order = index[0].sort()
    starts = torch.searchsorted(rows, torch.arange(x.size(0) + 1))
    a = torch.sparse_csr_tensor(starts, index[1][order], weights[order], (x.size(0), x.size(0)))
    stack = torch.stack([x, -x]).relu()
    halved = (x.relu().to_sparse() / 2).double()
    return a @ x, halved @ x.T.double(), torch.bmm(stack.to_sparse(), stack.mT)


@pytest.mark.parametrize(
    "function",
    [propagate, *(pytest.param(x, marks=pytest.mark.slow) for x in (normalise, by_rows))],
)
def test_a_matrix_that_the_model_builds_is_multiplied(function):
    shapes = {"x": "nodes, 3", "index": "2, count", "weights": "count"}
    model = compiled(function, rand(6, 3), edges(6, 9), rand(9), shapes=shapes)
    for nodes, count in [(2, 1), (40, 150)]:
        assert_matches(model, function, rand(nodes, 3), edges(nodes, count), rand(count))
    with pytest.raises((rushlight.RunError, rushlight.ShapeError)):
        model(rand(3, 3), edges(40, 150), rand(150))


def test_the_dense_matrix_is_never_made():
    nodes = 300_000  # it would take 360 GB
    module = Holder(torch.sparse.mm, adjacency(nodes, 1000))
    assert_matches(compiled(module, rand(nodes, 2)), module, rand(nodes, 2))


def test_another_operation_on_a_sparse_tensor_is_refused_by_name():
    module = Holder(lambda a, x: torch.sparse.softmax(a, 1) @ x, adjacency(5, 9))
    with pytest.raises(rushlight.CompileError, match=r"softmax on a sparse tensor.*to_dense"):
        program(module, rand(5, 2))


def test_a_sparse_input_is_refused():
    with pytest.raises(rushlight.CompileError, match="indices and its values"):
        program(lambda a, x: a @ x, adjacency(5, 9), rand(5, 2))
