"""Lowers a function of tensors once, with symbolic sizes, and holds it to eager at many sizes.

The function is run as a decomposition is, which is far faster than exporting it.
"""

import itertools
import random
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import pytest
import torch
from torch.utils import _pytree as pytree

from rushlight.compiler.frontends.torch.fx import dispatch
from rushlight.compiler.frontends.torch.fx.decomposition import Decomposition
from rushlight.compiler.frontends.torch.tensors import dtype_of
from rushlight.compiler.graph import Graph, TensorType
from rushlight.compiler.graph.evaluation import evaluate
from rushlight.compiler.symbolic import expr
from rushlight.errors import RunError, ShapeError

SIZES = (0, 1, 2, 3, 5, 8, 11)
_MOST_CALLS = 24


def _random(shape: list[int], dtype: torch.dtype, generator: torch.Generator) -> torch.Tensor:
    if dtype.is_floating_point:
        return torch.randn(shape, generator=generator).to(dtype)
    return torch.randint(0, 2 if dtype is torch.bool else 3, shape, generator=generator).to(dtype)


def _to_array(x: torch.Tensor) -> Any:
    wide = x.float() if x.dtype is torch.bfloat16 else x
    return wide.numpy().astype(dtype_of(x.dtype).numpy)


def _to_tensor(array: Any) -> torch.Tensor:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.astype("float32")).bfloat16()
    return torch.from_numpy(array.copy())


class SymbolicCall:
    """Each input is described as "B, 4" or "int64: B, 4". A capital letter is a dynamic size."""

    def __init__(self, function: Callable[..., Any], *inputs: str, example: int = 12) -> None:
        self.function, self.graph = function, Graph()
        self.inputs = []
        for text in inputs:
            dtype, _, shape = text.rpartition(":")
            sizes = [int(n) if n.isdigit() else n for n in shape.replace(",", " ").split()]
            self.inputs.append((getattr(torch, dtype or "float32"), sizes))
        names = sorted({n for _, shape in self.inputs for n in shape if isinstance(n, str)})
        self.symbols = {
            name: self.graph.facts.declare(expr.symbol(name), example) for name in names
        }
        nodes = [
            self.graph.add_input(
                TensorType(dtype_of(dtype), tuple(self.symbols.get(n, n) for n in shape))
            )
            for dtype, shape in self.inputs
        ]
        result = Decomposition(self.graph, partial(dispatch.lower, self.graph)).run(
            function, nodes, {}
        )
        self.graph.outputs = pytree.tree_leaves(result)

    def __call__(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        sizes = {
            self.symbols[name]: size
            for (_, shape), x in zip(self.inputs, tensors, strict=True)
            for name, size in zip(shape, x.shape, strict=True)
            if name in self.symbols
        }
        return [*map(_to_tensor, evaluate(self.graph, [*map(_to_array, tensors)], sizes, {}))]

    def tensors(self, sizes: Mapping[str, int]) -> list[torch.Tensor]:
        generator = torch.Generator().manual_seed(0)
        return [
            _random([sizes.get(n, n) for n in shape], dtype, generator)
            for dtype, shape in self.inputs
        ]

    def assert_matches(self, *tensors: torch.Tensor, **tolerances: float) -> None:
        expected = pytree.tree_leaves(self.function(*(x.clone() for x in tensors)))
        torch.testing.assert_close(self(*tensors), expected, equal_nan=True, **tolerances)


def assert_agrees(
    function: Callable[..., Any],
    *inputs: str,
    sizes: Iterable[int] = SIZES,
    lenient: bool = False,
    **tolerances: float,
) -> None:
    """At every size, the result is eager's, or both raise. If `lenient`, only eager need raise."""
    call = SymbolicCall(function, *inputs)
    choices = list(itertools.product(sizes, repeat=len(call.symbols)))
    chosen = random.Random(0).sample(choices, min(len(choices), _MOST_CALLS))
    for choice in [(12,) * len(call.symbols), *chosen]:
        named = dict(zip(call.symbols, choice, strict=True))
        tensors = call.tensors(named)
        try:
            try:
                function(*(x.clone() for x in tensors))
            except (RuntimeError, IndexError, ValueError):
                assert 12 not in choice, "eager rejects the example"
                if not lenient:
                    with pytest.raises((ShapeError, RunError)):
                        call(*tensors)
                continue
            call.assert_matches(*tensors, **tolerances)
        except BaseException as error:
            error.add_note(f"with the sizes {named}")
            raise


def assert_matches(function: Callable[..., Any], *tensors: torch.Tensor, **limits: float) -> None:
    """For particular values, with static sizes."""
    described = (f"{str(x.dtype)[len('torch.') :]}:{','.join(map(str, x.shape))}" for x in tensors)
    SymbolicCall(function, *described).assert_matches(*tensors, **limits)


def cases(table: Mapping[str, tuple[Any, ...]]) -> Any:
    """Parametrises a test by `case`: a function followed by the descriptions of its inputs."""
    return pytest.mark.parametrize("case", table.values(), ids=table)
