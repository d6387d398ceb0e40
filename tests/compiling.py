"""What the end-to-end tests share: a module from a function, and comparison with eager PyTorch."""

import numpy as np
import torch
from torch.utils import _pytree as pytree

import rushlight


class Function(torch.nn.Module):
    """A module whose `forward` is `function`, with that function's parameter names."""

    def __init__(self, function):
        super().__init__()
        self.forward = function


def compiled(source, *args, operators=None, **options):
    """A loaded model. `source` may be a plain function."""
    return program(source, *args, **options).load(operators=operators)


def program(source, *args, kwargs=None, **options):
    if callable(source) and not isinstance(source, torch.nn.Module | torch.export.ExportedProgram):
        source = Function(source)
    return rushlight.compile(source, args, kwargs, **{"cache": False, **options})


def described(model, method="forward"):
    return model.describe()["methods"][method]


def shapes_of(entries):
    return [entry["shape"] for entry in entries]


def as_numpy(value):
    return pytree.tree_map_only(torch.Tensor, lambda x: x.numpy(force=True).copy(), value)


def assert_close(actual, expected, tolerance=1e-5):
    actual, expected = pytree.tree_leaves(actual), pytree.tree_leaves(as_numpy(expected))
    assert len(actual) == len(expected)
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, strict=True)


def assert_matches(model, eager, *args, tolerance=1e-5, **kwargs):
    """Calls both with their own copies of the arguments."""
    actual = model(*as_numpy(args), **as_numpy(kwargs))
    with torch.no_grad():
        args, kwargs = pytree.tree_map_only(torch.Tensor, torch.clone, (args, kwargs))
        assert_close(actual, eager(*args, **kwargs), tolerance)


def rand(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))
