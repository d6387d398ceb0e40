"""Compiling is safe beside other compiles and other users of PyTorch."""

import builtins
import gc
import logging
import math
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import nn

import rushlight
from tests.compiling import Function


def process_state():
    return (
        logging.root.manager.disable,
        logging.getLogger("any").isEnabledFor(logging.ERROR),
        list(warnings.filters),
        gc.get_threshold(),
        (builtins.max, builtins.min, math.sqrt, math.pow),
        (torch.backends.mha.get_fastpath_enabled(), torch.backends.mkldnn.enabled),
        (torch.compiler.is_compiling(), torch.compiler.is_exporting()),
        torch.get_rng_state().tolist(),
        dict(vars(nn.Module)),
    )


def while_compiling(work, *arguments, **options):
    """What `work` gives, call after call, as another thread compiles."""
    results = []
    with ThreadPoolExecutor(1) as pool:
        compiling = pool.submit(rushlight.compile, *arguments, **options)
        while not compiling.done():
            results.append(work())
        compiling.result()
    assert len(results) > 10
    return results


def test_an_exported_lstm_runs_while_another_is_compiled():
    x, lstm = torch.randn(4, 2, 3), nn.LSTM(3, 5).eval()
    exported = torch.export.export(lstm, (x,)).module()
    expected = exported(x)[0]
    results = while_compiling(
        lambda: exported(x)[0], nn.LSTM(3, 5), (x,), shapes={"input": "t 2 3"}
    )
    assert all(result.equal(expected) for result in results)


def test_a_model_runs_while_it_is_itself_compiled():
    class Cached(nn.Linear):
        def forward(self, x):
            self.last = super().forward(x)
            return self.last.relu()

    x, model = torch.randn(4, 3), Cached(3, 5)
    expected = model(x)
    results = while_compiling(lambda: model(x), model, (x,), shapes={"x": "n 3"})
    assert all(type(y) is torch.Tensor and y.equal(expected) for y in results)


def test_other_threads_see_nothing_of_a_compile():
    def observe():
        return (
            torch.compiler.is_compiling(),
            torch.backends.mha.get_fastpath_enabled(),
            torch.backends.mkldnn.enabled,
            logging.getLogger("any").isEnabledFor(logging.ERROR),
            max(torch.tensor(1), torch.tensor(2)).item(),
        )

    usual = observe()
    seen = while_compiling(observe, nn.Linear(3, 5), (torch.ones(4, 3),), shapes={"input": "n 3"})
    assert set(seen) == {usual}


def test_three_compiles_at_once_are_right_and_leave_nothing_changed():
    def function(x):
        return torch.trapezoid(x).exp()

    x, start = torch.rand(3, 7), threading.Barrier(3)

    def work(columns):
        start.wait()
        model = rushlight.compile(Function(function), (x[:, :columns],)).load()
        return model(x[:, :columns])

    rushlight.compile(Function(function), (x,))  # PyTorch sets itself up on first use
    before = process_state()
    with ThreadPoolExecutor(3) as pool:
        for columns, result in zip((4, 5, 6), pool.map(work, (4, 5, 6)), strict=True):
            np.testing.assert_allclose(result, function(x[:, :columns]), rtol=1e-5)
    assert process_state() == before
