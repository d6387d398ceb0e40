"""Packs sequences of several lengths step by step, longest first, and pads them again."""

from rushlight.compiler.graph import DType, Node, build
from rushlight.compiler.graph.build import cast
from rushlight.compiler.lowering.axes import require_at_most
from rushlight.compiler.lowering.matrices import fail_if_any
from rushlight.compiler.lowering.registry import rule
from rushlight.compiler.lowering.rules.data_dependent import run_numbers, size_from
from rushlight.compiler.lowering.rules.reductions import accumulate, scan
from rushlight.compiler.lowering.rules.views import select
from rushlight.compiler.symbolic import Scalar, Size


def _transposed(counts: Node, size: Size) -> Node:
    """How many of the counts exceed each number below `size`: lengths to batch sizes, or back."""
    return counts.shape[0] - run_numbers(counts, size)


def _places(batch_sizes: Node, total: Size) -> list[Node]:
    """The step and the sequence of each packed row."""
    ends = scan("add", batch_sizes, 0)
    steps = run_numbers(ends, total)
    return [steps, build.iota(ends.graph, total) - build.gather(ends - batch_sizes, 0, steps)]


@rule("_pack_padded_sequence")
def pack(x: Node, lengths: Node, batch_first: bool) -> list[Node]:
    facts, lengths = x.graph.facts, cast(lengths, DType.INT64)
    batch = facts.unify(x.shape[not batch_first], lengths.shape[0])
    require_at_most(facts, 1, batch)
    fail_if_any(lengths < 1, "the length of every sequence must be at least 1")
    fail_if_any(lengths > x.shape[batch_first], "a sequence is longer than the padded tensor")
    earlier, later = (build.take_range(lengths, 0, first, batch - 1) for first in (0, 1))
    fail_if_any(earlier < later, "the lengths must not rise, unless enforce_sorted is False")
    batch_sizes = _transposed(lengths, size_from(select(lengths, 0, 0)))
    places = _places(batch_sizes, size_from(accumulate("add", lengths, None)))
    return [build.gather(x, 0, *places[:: -1 if batch_first else 1]), batch_sizes]


@rule("_pad_packed_sequence")
def pad(
    data: Node, batch_sizes: Node, batch_first: bool, value: Scalar, length: Size
) -> list[Node]:
    if isinstance(length, int) and length <= 0:
        length = batch_sizes.shape[0]
    require_at_most(data.graph.facts, batch_sizes.shape[0], length)
    batch, order = size_from(select(batch_sizes, 0, 0)), -1 if batch_first else 1
    room = build.full(data.graph, (*[length, batch][::order], *data.shape[1:]), value, data.dtype)
    places = _places(batch_sizes, data.shape[0])[::order]
    return [build.scatter(room, 0, places, data, distinct=True), _transposed(batch_sizes, batch)]
