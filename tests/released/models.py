"""The modules that the released files were compiled from, and calls to try on them.

A released file is never written again, so a module here must never change what it computes.
"""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import nn


def draw(seed, *shape):
    """Of NumPy's generators, only `RandomState` promises the same numbers in every version."""
    return torch.tensor(np.random.RandomState(seed).standard_normal(shape), dtype=torch.float32)


def filled(module, tuning=0):
    """The module, with weights that follow from their names and `tuning`."""
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point():
            values = draw(zlib.crc32(name.encode()) ^ tuning, *tensor.shape)
            values /= math.sqrt(math.prod(tensor.shape[1:]))
            tensor.copy_(values.abs() + 0.5 if name.endswith("running_var") else values)
    return module.eval().requires_grad_(False)


class Encoder(nn.Module):
    """A dict in and a dict out, and two methods that share a table."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(12, 16)
        self.qkv = nn.Linear(16, 48)
        self.norm = nn.LayerNorm(16)

    def embed(self, ids):
        return self.table(ids)

    def forward(self, batch):
        x = self.embed(batch["ids"])
        q, k, v = self.qkv(x).unflatten(2, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, batch["mask"][:, None, None])
        hidden = self.norm(x + mixed.transpose(1, 2).flatten(2))
        return {"hidden": hidden, "best": hidden[:, 0].argmax(-1)}


def tokens(batch, seq):
    ids = torch.arange(batch * seq).reshape(batch, seq) * 5 % 12
    return {"ids": ids, "mask": (torch.arange(seq) == 0) | (ids % 3 > 0)}


class Tracker(nn.Module):
    """State, a branch, a loop, a size from data, a write to an input and a variadic operator."""

    def __init__(self):
        super().__init__()
        self.register_buffer("level", torch.zeros(3))
        self.register_buffer("seen", torch.tensor(10))

    def forward(self, x):
        self.level.mul_(0.5).add_(x.mean(0))
        self.seen.add_(x.shape[0])
        y = torch.cond(x.sum() > 0, torch.atan, torch.neg, (x + self.level,))
        return y / math.sqrt(x.shape[0]), self.seen * 2

    def shrink(self, x):
        start = torch.zeros((), dtype=torch.int64)
        return torch.while_loop(
            lambda _, y: y.amax() > 0.1, lambda n, y: (n + 1, y / 2), (start, x)
        )

    def select(self, x):
        x.mul_(2)
        return x[x > 0], torch.cat([x[x.shape[0] // 2 :]] * 5 + [x] * 4)


@torch.library.custom_op("released::above", mutates_args=())
def above(x: torch.Tensor, limit: float) -> torch.Tensor:
    return x[x > limit]


@above.register_fake
def _(x, limit):
    return x.new_empty(torch.library.get_ctx().new_dynamic_size())


class Filter(nn.Module):
    def forward(self, x):
        return above(x, 0.25) * 2


def convolution():
    """The smallest that Winograd's method serves. Its recipe folds, transforms and packs."""
    return nn.Sequential(nn.Conv2d(32, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU())


def projection():
    return nn.Linear(64, 40)


@dataclass(frozen=True)
class Case:
    build: Callable[[], nn.Module]
    shapes: dict[str, dict[str, str]]  # by method
    calls: list[tuple[str, object]]  # a method and its argument; the first of each is the example
    targets: tuple[str, ...] = ("x86-64-v2", "aarch64")
    weights: str | None = None
    has_weights_file: bool = False
    operators: dict[str, Callable] = field(default_factory=dict)


def narrowed(weights, *targets):
    calls = [("forward", draw(rows, rows, 64)) for rows in (5, 1, 37)]
    return Case(projection, {"forward": {"input": "rows, 64"}}, calls, targets, weights)


CASES = {
    "encoder": Case(
        Encoder,
        {
            "forward": {"batch.ids": "batch, seq", "batch.mask": "batch, seq"},
            "embed": {"ids": "n"},
        },
        [
            *(("forward", tokens(*sizes)) for sizes in [(2, 5), (1, 1), (3, 37)]),
            *(("embed", torch.arange(n)) for n in (4, 12)),
        ],
        has_weights_file=True,
    ),
    "tracker": Case(
        Tracker,
        {method: {"x": "n, 3"} for method in ("forward", "shrink", "select")},
        [
            (method, x)
            for x in (draw(0, 4, 3), draw(1, 1, 3).abs() + 9, -draw(2, 19, 3).abs() - 9)
            for method in ("forward", "shrink", "select")
        ],
    ),
    "custom-operator": Case(
        Filter,
        {"forward": {"x": "n"}},
        [("forward", draw(n, n)) for n in (4, 1, 33)],
        targets=("all",),
        operators={"released::above": lambda x, limit: x[x > limit]},
    ),
    "winograd": Case(
        convolution,
        {"forward": {"input": "batch, 32, height, width"}},
        [("forward", draw(h, n, 32, h, w)) for n, h, w in [(2, 12, 13), (1, 1, 1), (1, 21, 6)]],
    ),
    "float16": narrowed("float16", "x86-64-v2", "aarch64"),
    "int8": narrowed("int8", "x86-64-v3", "x86-64-v2", "aarch64+dotprod", "aarch64"),
    "int4": narrowed("int4", "x86-64-v2", "aarch64"),
}

# What `tensors.ptd` holds. It belongs to no program.
TENSORS = {
    "matrix": np.arange(6, dtype=np.float32).reshape(2, 3),
    "transposed": np.arange(6, dtype=np.int16).reshape(2, 3).T,
    "scalar": np.array(True),
    "empty": np.zeros((0, 4), np.float16),
    "note": b"any bytes",
}
