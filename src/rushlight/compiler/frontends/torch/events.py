"""How a trace records branches and loops.

PyTorch's graph stays one flat list. Each node is tagged with the *block* that it belongs to: the
method itself, a side of a branch, or the body of a loop. A node that calls `EVENT` stands for a
branch, a loop or a check, and names the blocks that it runs. Blocks that nothing names never run.
"""

import operator
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from rushlight.compiler.frontends.torch import internals, schemas
from rushlight.compiler.signature.declaration import Sizes
from rushlight.compiler.site import Site

_LIBRARY = torch.library.Library("rushlight", "FRAGMENT")
_LIBRARY.define("event(int number, Tensor[] operands) -> Tensor[]")  # numbers are operands too
EVENT = torch.ops.rushlight.event.default

BLOCK, AUTOCAST = "rushlight_block", "rushlight_autocast"  # keys of a node's `meta`
METHOD, NEVER = 0, -1  # blocks
_SIZE_QUERIES = ("sym_size", "sym_numel", "sym_stride", "sym_storage_offset")


@dataclass(frozen=True)
class Event:
    site: Site
    # By position, the operands that are numbers for which the graph has no node.
    formulas: Mapping[int, Any] = field(default_factory=dict, kw_only=True)
    # Whether PyTorch's own results may have other strides than the trace's, which are contiguous.
    hides_strides: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class Branch(Event):
    """Operands: the condition, what the first side gives, and what the second gives."""

    sides: tuple[int, int]
    examples: tuple[Sizes, Sizes]  # sizes of the inputs at which each side was traced


@dataclass(frozen=True)
class Check(Event):
    """Operands: the condition, and the numbers that go between the `texts` of the message.

    It is a branch of which one side only raises. With no `texts`, it is what an operator requires.
    """

    texts: tuple[str, ...] = ()
    expected: bool = True
    passing: int = NEVER  # the other side, whose values stay in use
    failing: int = NEVER  # it may compute the numbers of the message
    example: Sizes | None = None  # at which `passing` was traced


@dataclass(frozen=True)
class Entry(Event):
    """The first node of a loop's body. Results: the counter, and the carried values."""


@dataclass(frozen=True)
class Loop(Event):
    """Operands: the most iterations or None, whether to go on after one, the carried values at the
    start, and their values after an iteration. Results: their last values.
    """

    body: int
    example: Sizes  # at which it was traced
    varying: frozenset[tuple[int, int]]  # the carried value and the axis of each size that changes
    natural: frozenset[int]  # the carried integers that are never negative


def operands_of(node: torch.fx.Node, event: Event) -> list[Any]:
    given: Any = node.args[1]
    return [event.formulas.get(at, operand) for at, operand in enumerate(given)]


def is_number(node: torch.fx.Node) -> bool:
    """Such a node is made where its value is first used, and then serves every block."""
    target = node.target
    if internals.is_operator(target):
        return schemas.name_of(target) in _SIZE_QUERIES
    is_function = node.op == "call_function" and not internals.is_higher_order(target)
    return is_function and target is not operator.getitem


def blocks_of(graph: torch.fx.Graph) -> dict[int, list[torch.fx.Node]]:
    """The nodes that each block runs, in order. Numbers are worked out when they are needed."""
    blocks = defaultdict(list)
    for node in graph.nodes:
        if node.op == "call_function" and not is_number(node):
            blocks[node.meta.get(BLOCK, METHOD)].append(node)
    return blocks
