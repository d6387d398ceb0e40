"""The module that the frontend hands on, evaluated in NumPy."""

import itertools
import math
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import rushlight
from rushlight.compiler import tracing
from rushlight.compiler.graph.evaluation import evaluate
from rushlight.compiler.symbolic import expr
from tests.compiling import Function, assert_close, rand


def trace(*arguments, **options):
    return tracing.trace(rushlight.Method(*arguments, **options)).module


def run(module, *inputs):
    """For a module whose dimensions are all plain names or numbers."""
    case = next(
        case
        for case in module.functions[0].cases
        if all(inputs[at].shape[axis] == size for at, axis, size in case.when)
    )
    pairs = zip(itertools.chain(*case.declared), (n for x in inputs for n in x.shape), strict=True)
    sizes = {symbol: size for symbol, size in pairs if isinstance(symbol, expr.Expr)}
    return evaluate(case.graph, [x.numpy() for x in inputs], sizes, module.tensors)


def reads_a_clamped_size(x):
    return x[:3] * x[:3, 1:].shape[0] + x[:, 1:].shape[1]


def asks_of_a_pooled_size(x):
    y = F.avg_pool1d(x, 2, 3, 1, ceil_mode=True)
    return y * y.shape[1] if y.shape[1] > 1 else -y


def asks_of_a_sum(x):
    a, b = x.shape
    return x.T.contiguous().flatten() + (1 if a + b > 2 else 2 if a else 3)


def compares_sizes(x):
    a, b = x.shape
    return x.sum(0) * (2 if a >= b else 3) + (a == 1 or b == 1)


@pytest.mark.parametrize(
    "function", [reads_a_clamped_size, asks_of_a_pooled_size, asks_of_a_sum, compares_sizes]
)
def test_every_size_gives_the_answer_of_eager_or_is_refused(function):
    module = trace(Function(function), (rand(5, 4),), shapes={"x": "a, b"})
    accepted = 0
    for shape in itertools.product(range(1, 8), repeat=2):
        try:
            actual = run(module, rand(*shape))
        except rushlight.ShapeError:
            continue
        assert_close(actual, function(rand(*shape)))
        accepted += 1
    assert accepted >= 15


def test_a_chain_of_views_deeper_than_the_stack_is_written_through():
    def net(x):
        view = y = x.clone()
        for _ in range(sys.getrecursionlimit() // 2 + 1):
            view = view.t().t()
        view[0] = 7
        return y, view

    assert_close(run(trace(Function(net), (rand(2, 3),)), rand(2, 3)), net(rand(2, 3)))


def test_tensors_are_views_under_the_first_of_their_names():
    net = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    net[1].weight = net[0].weight
    del net[1].bias
    net[1].register_buffer("bias", torch.ones(2), persistent=False)
    module = trace(net, (rand(2),))
    assert (sorted(module.tensors), module.unsaved) == (
        ["0.bias", "0.weight", "1.bias"],
        {"1.bias"},
    )
    assert np.shares_memory(module.tensors["0.weight"], net[0].weight.detach().numpy())


def test_pytorch_is_as_it_was_after_a_trace_that_fails():
    def globals_in_use():
        fused = torch.backends.mha.get_fastpath_enabled()
        return math.sqrt, F.scaled_dot_product_attention, fused, torch.is_grad_enabled()

    before = globals_in_use()
    with pytest.raises(rushlight.CompileError):
        trace(Function(lambda x: x.no_such_method()), (rand(2),))
    assert globals_in_use() == before


def test_a_model_made_only_of_pytorchs_layers_names_their_lines():
    (graph,) = trace(nn.Sequential(nn.Linear(2, 2), nn.ReLU()), (rand(2),)).graphs
    assert {node.site.file for node in graph.live_nodes()} == {"", "linear.py", "activation.py"}
