"""Whether `reshape` and its kin copy depends on the sizes, and a later write can show which it did.

The graph follows the example. Where the difference can be seen, the sizes must make PyTorch choose
as it did there.
"""

import itertools
import operator
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from rushlight.compiler.frontends.torch import internals, schemas
from rushlight.compiler.frontends.torch.fx import mutation
from rushlight.compiler.graph import Shape
from rushlight.compiler.lowering.registry import UnsupportedError
from rushlight.compiler.symbolic import Condition, Facts, Size, expr

_RESHAPES = ("reshape", "reshape_as", "flatten")
_COMPACTIONS = ("contiguous", "ravel")
_ALWAYS_DENSE = (
    "linear",
    "mm",
    "bmm",
    "addmm",
    "embedding",
    "contiguous",
    "new_zeros",
    "new_empty",
)
_INLINED = ("wrap_with_set_grad_enabled", "wrap_with_autocast", "hints_wrapper", "invoke_subgraph")


class _Family(NamedTuple):
    choices: list[torch.fx.Node]  # among all the tensors that may share this one's memory
    behind: frozenset[torch.fx.Node]  # those of them that this tensor comes from


def _written(node: torch.fx.Node) -> list[torch.fx.Node]:
    if not schemas.name_of(node.target) or not internals.schema(node.target).is_mutable:
        return []
    arguments = schemas.named_arguments(node.target, node.args, node.kwargs)
    written = [arguments[name] for name in schemas.written_arguments(node.target)]
    return [x for x in internals.leaves_of(written) if x is not None]


def _converts_format(node: torch.fx.Node) -> bool:
    """Whether it is a `to` that copies only if its operand seems to be in another memory format."""
    if schemas.name_of(node.target) != "to" or not mutation.may_be_view(node):
        return False
    given = schemas.named_arguments(node.target, node.args, node.kwargs)
    keeps = given.get("memory_format") in (None, torch.preserve_format)
    return not keeps and not given.get("copy") and node.meta["val"].ndim in (4, 5)


def visible_choices(graph: torch.fx.Graph, assume_read: bool) -> set[torch.fx.Node]:
    """The nodes that may copy or not, and that are written on one side and read on the other.

    Where `contiguous` or `to` returns its operand, the trace does not show which side is read.
    """
    families: dict[torch.fx.Node, _Family] = defaultdict(lambda: _Family([], frozenset()))
    written_sides: set[tuple[torch.fx.Node, bool]] = set()
    visible: set[torch.fx.Node] = set()
    for node, origin in _inlined(graph):
        if origin is not None:
            families[node] = families[origin]
            continue
        # The caller and the next call see what is left in inputs and state.
        kept = graph.find_nodes(op="placeholder") if node.op == "output" else []
        for choices, behind in (families[x] for x in (*node.all_input_nodes, *kept)):
            visible.update(c for c in choices if (c, c not in behind) in written_sides)
        written = _written(node)
        for choices, behind in (families[x] for x in written):
            written_sides.update((choice, choice in behind) for choice in choices)
        if schemas.name_of(node.target) in _RESHAPES + _COMPACTIONS or _converts_format(node):
            choices, behind = families[node.all_input_nodes[0]]
            choices.append(node)
            families[node] = _Family(choices, behind | {node})
        elif written or mutation.may_be_view(node):
            families[node] = families[(written or node.all_input_nodes)[0]]
    conversions = (x for x, _ in written_sides if _converts_format(x))
    visible.update(x for x in conversions if mutation.viewed_operands(x)[0])
    hidden = {x for x, _ in written_sides if schemas.name_of(x.target) == "contiguous"}
    return visible | hidden if assume_read else visible


def _inlined(graph: torch.fx.Graph) -> Iterator[tuple[torch.fx.Node, torch.fx.Node | None]]:
    """The nodes in order, with the bodies of `enable_grad` and its like in their places.

    A node that only carries a tensor into or out of a body comes with the node that it stands for.
    """
    results: dict[torch.fx.Node, Sequence[Any]] = {}
    for node in graph.nodes:
        if getattr(node.target, "__name__", "") in _INLINED:
            name = next(x.target for x in node.all_input_nodes if x.op == "get_attr")
            body = getattr(graph.owning_module, name).graph
            placeholders = body.find_nodes(op="placeholder")
            for pair in zip(reversed(placeholders), reversed(node.args), strict=False):
                if isinstance(pair[1], torch.fx.Node):
                    yield pair
            *inner, (output, _) = _inlined(body)
            yield from inner
            results[node] = internals.leaves_of(output.args[0])
        elif node.target is operator.getitem and node.args[0] in results:
            yield node, results[node.args[0]][node.args[1]]
        else:
            yield node, None


def stride_sources(node: torch.fx.Node, held: Collection[torch.fx.Node]) -> Iterator[torch.fx.Node]:
    """The nodes whose strides those of the node's operand may depend on."""
    pending, seen = node.all_input_nodes[:1], set(held)
    while pending:
        if (source := pending.pop()) in seen or schemas.name_of(source.target) in _ALWAYS_DENSE:
            continue
        seen.add(source)
        if not isinstance(source.meta.get("val"), (int, float, *internals.SYMBOLIC_NUMBERS)):
            yield source
            pending += source.all_input_nodes


def require_same_choice(
    facts: Facts, node: torch.fx.Node, shape: Shape, strides: Sequence[Size], result: Shape
) -> None:
    """`shape` and `strides` are those of the node's operand in PyTorch."""
    empty = facts.simplify(expr.equal(expr.product(shape), 0))
    if empty is True:
        return
    if _converts_format(node):  # the guess then turns on the stride of a dimension of size 1
        operand = node.all_input_nodes[0].meta["val"]
        is_plain = isinstance(shape[0], int) or internals.is_contiguous(operand)
        if 1 in shape[1:]:
            raise UnsupportedError(
                "strides decide whether it copies an image with a dimension of size 1, and a later "
                "write shows which it did; pass copy=True"
            )
        for size in shape[1:] if is_plain else shape:
            facts.require(expr.unequal(size, 1))
        return
    filled = facts.fork()
    for size in shape:
        filled.assume(expr.at_most(1, size))
    if schemas.name_of(node.target) in _COMPACTIONS:
        order = list(range(len(shape)))
        if node.kwargs.get("memory_format", torch.contiguous_format) != torch.contiguous_format:
            order.append(order.pop(1))
        copies = _has_gap([shape[a] for a in order], [strides[a] for a in order])
    else:
        copies = _joins_across_gap(filled, shape, strides, result)
    if isinstance(copies := filled.simplify(copies), expr.Expr):
        in_example = facts.examples(copies)
        facts.decide(expr.either(empty, expr.negate(copies) if in_example is False else copies))


def resizes_by_layout(node: torch.fx.Node) -> bool:
    """With a factor such as 1.1 that leaves a size as it is, or 2.1 that doubles it, PyTorch picks
    other nearest neighbours for a channels-last image.
    """
    factors = internals.leaves_of(node.args[2:])
    is_nearest = schemas.name_of(node.target).startswith("upsample_nearest")  # not "-exact"
    return is_nearest and any(
        isinstance(x, torch.fx.Node) or (isinstance(x, float) and 1 < x < 3 and not x.is_integer())
        for x in factors
    )


def require_same_resizing(facts: Facts, node: torch.fx.Node, old: Shape, new: Shape) -> None:
    """Our rule follows PyTorch's kernel for contiguous images."""
    if not internals.is_contiguous(node.all_input_nodes[0].meta["val"]):
        for before, after in zip(old[2:], new[2:], strict=True):
            apart = expr.both(expr.unequal(after, before), expr.unequal(after, 2 * before))
            facts.require(expr.either(expr.at_most(before, 1), apart))


def _has_gap(shape: Sequence[Size], strides: Sequence[Size]) -> Condition:
    gap: Condition = False
    for axis, (size, stride) in enumerate(zip(shape, strides, strict=True)):
        dense = expr.product(shape[axis + 1 :])
        gap = expr.either(gap, expr.both(expr.less(1, size), expr.unequal(stride, dense)))
    return gap


def _joins_across_gap(
    facts: Facts, shape: Shape, strides: Sequence[Size], result: Shape
) -> Condition:
    """Whether two dimensions that are not one run in memory fall in one dimension of the result."""

    def follows(outer: int, inner: int) -> Condition:
        return expr.equal(strides[outer], strides[inner] * shape[inner])

    joins: Condition = False
    for outer, inner in itertools.combinations(range(len(shape)), 2):
        if all(facts.proves(follows(axis, axis + 1)) for axis in range(outer, inner)):
            continue
        boundary = expr.product(shape[inner:])
        conditions = [
            *(expr.less(1, shape[axis]) for axis in (outer, inner)),
            *(expr.equal(size, 1) for size in shape[outer + 1 : inner]),
            expr.negate(follows(outer, inner)),
            *(expr.unequal(boundary, expr.product(result[a:])) for a in range(1, len(result))),
        ]
        joins = expr.either(joins, expr.every(conditions))
    return joins
