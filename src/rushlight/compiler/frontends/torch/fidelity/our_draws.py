"""Gives PyTorch the random numbers that a compiled model draws, so that the two can be compared."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch

from rushlight.compiler.frontends.torch import schemas
from rushlight.compiler.frontends.torch.capture.private_generator import PrivateGenerator
from rushlight.compiler.frontends.torch.fx import dispatch, mutation
from rushlight.compiler.frontends.torch.specialise.cases import TracedMethod
from rushlight.compiler.frontends.torch.tensors import dtype_of, to_numpy
from rushlight.compiler.graph import Array, Graph, TensorType, nested_graphs, ops
from rushlight.compiler.graph.evaluation import evaluate, random_keys
from rushlight.compiler.lowering.references import as_references, read


class OurDraws(PrivateGenerator):
    """Within, PyTorch's samplers give what they give in a model that has just been seeded.

    PyTorch still runs each, to check its arguments and to lay out its result. Whatever it builds
    from them, such as dropout, is its own work.
    """

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._keys = random_keys(seed)

    def draw(self, target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        graph, arrays = Graph(), list[Array]()

        def as_node(value: Any) -> Any:
            if not torch.is_tensor(value):
                return value
            arrays.append(to_numpy(value).copy())
            return graph.add_input(TensorType(dtype_of(value.dtype), tuple(value.shape)))

        given = schemas.named_arguments(target, args, kwargs)
        nodes = {name: as_node(value) for name, value in given.items()}
        result = super().draw(target, args, kwargs)
        written = schemas.written_arguments(target)
        if written:
            references = {name: as_references(value) for name, value in nodes.items()}
            returned, changed = mutation.mutate(
                target, references, lambda *call: dispatch.lower(graph, *call)
            )
            graph.outputs = read([returned, *changed])
        else:
            graph.outputs = [dispatch.lower(graph, target, (), nodes)]
        values = evaluate(graph, arrays, {}, {}, keys=self._keys)
        for tensor, value in zip([result, *(given[name] for name in written)], values, strict=True):
            assert (dtype_of(tensor.dtype).numpy, tensor.shape) == (value.dtype, value.shape), (
                target
            )
            wide = value.astype(np.float32) if tensor.dtype is torch.bfloat16 else value
            tensor.copy_(torch.from_numpy(np.array(wide)))
        return result


def our_draws(method: TracedMethod, seed: int = 0) -> AbstractContextManager[object]:
    """`OurDraws`, unless the method draws nothing."""
    graphs = (x for variant in method.variants for x in nested_graphs(variant.imported.graph))
    draws = any(isinstance(node.op, ops.RandomKey) for graph in graphs for node in graph.nodes)
    return OurDraws(seed) if draws else nullcontext()
