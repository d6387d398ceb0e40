"""PyTorch's OpInfo entries, and seeded samples of each as functions of tensors alone."""

import copy
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

DTYPES = {"float32": torch.float32, "int64": torch.int64, "bool": torch.bool}
SAMPLES_PER_ENTRY = {"float32": 8, "int64": 4, "bool": 4}
SEED = 0

OPERATORS = {".".join(filter(None, (op.name, op.variant_test_name))): op for op in op_db}


@dataclass(frozen=True)
class Entry:
    name: str
    dtype: str

    @property
    def info(self) -> Any:
        return OPERATORS[self.name]

    def __str__(self) -> str:
        return f"{self.name}-{self.dtype}"


ENTRIES = [
    Entry(name, dtype)
    for dtype in DTYPES
    for name, op in OPERATORS.items()
    if DTYPES[dtype] in op.supported_dtypes("cpu")
]


@dataclass(frozen=True)
class Sample:
    operator: Callable[..., Any]
    leaves: list[Any]
    nesting: Any

    @property
    def tensors(self) -> list[torch.Tensor]:
        return [leaf for leaf in self.leaves if isinstance(leaf, torch.Tensor)]

    def arguments(self, tensors: Sequence[torch.Tensor]) -> tuple[Any, Any]:
        given = iter(tensors)
        leaves = [next(given) if isinstance(x, torch.Tensor) else x for x in self.leaves]
        return pytree.tree_unflatten(leaves, self.nesting)

    def __call__(self, tensors: Sequence[torch.Tensor]) -> list[Any]:
        args, kwargs = self.arguments(tensors)
        return [x for x in pytree.tree_leaves(self.operator(*args, **kwargs)) if x is not None]

    def __str__(self) -> str:
        args, kwargs = pytree.tree_map_only(
            torch.Tensor,
            lambda x: f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}",
            self.arguments(self.tensors),
        )
        return ", ".join([*map(str, args), *(f"{key}={value}" for key, value in kwargs.items())])


def copied(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Copies with the same strides and offsets, which share nothing."""
    return [copy.deepcopy(x.detach()) if x.layout is torch.strided else x.clone() for x in tensors]


def samples_of(entry: Entry) -> list[Sample]:
    torch.manual_seed(SEED)
    found = list(entry.info.sample_inputs("cpu", DTYPES[entry.dtype]))
    chosen = random.Random(f"{SEED} {entry}").sample(
        range(len(found)), min(len(found), SAMPLES_PER_ENTRY[entry.dtype])
    )
    samples = []
    for given in (found[index] for index in sorted(chosen)):
        leaves, nesting = pytree.tree_flatten(
            ((given.input, *given.args), given.kwargs), is_leaf=lambda x: isinstance(x, torch.Size)
        )
        samples.append(Sample(entry.info.op, leaves, nesting))
    return samples


def tolerances(entry: Entry, dtype: torch.dtype) -> dict[str, float]:
    """`torch.testing`'s defaults, or what the entry itself declares for the CPU."""
    rtol, atol = torch.testing._comparison.default_tolerances(dtype)
    dtype = dtype.to_real()  # what holds for floats holds for the parts of a complex result
    for item in entry.info.decorators:
        applies = getattr(item, "device_type", None) in (None, "cpu")
        if not applies or getattr(item, "active_if", True) is False:
            continue
        for decorator in getattr(item, "decorators", [item]):
            declared = getattr(decorator, "d", {}).get(dtype)
            if declared is not None and dtype.is_floating_point:
                atol = max(atol, getattr(declared, "atol", declared))
                rtol = max(rtol, getattr(declared, "rtol", 0))
    return {"rtol": rtol, "atol": atol}
