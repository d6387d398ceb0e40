"""Padding, with a constant or with a tensor's own edges."""

from collections.abc import Sequence
from functools import partial

from rushlight.compiler.graph import Node, build
from rushlight.compiler.graph.build import apply
from rushlight.compiler.lowering.axes import require_at_most
from rushlight.compiler.lowering.registry import rule
from rushlight.compiler.symbolic import Scalar, Size, expr


def _widths(x: Node, pad: Sequence[Size]) -> list[tuple[Size, Size]]:
    pairs = list(zip(pad[::2], pad[1::2], strict=True))
    return [*[(0, 0)] * (x.rank - len(pairs)), *reversed(pairs)]


@rule("constant_pad_nd")
def pad_with_constant(x: Node, pad: Sequence[Size], value: Scalar) -> Node:
    return build.pad(x, _widths(x, pad), value)


def _pad_from_input(mode: str, x: Node, pad: Sequence[Size]) -> Node:
    facts = x.graph.facts
    for axis, (before, after) in enumerate(_widths(x, pad)):
        if (before, after) == (0, 0):
            continue
        size = x.shape[axis]
        index = build.iota(x.graph, size + before + after) - before
        require_at_most(facts, 1, size)
        if mode == "replicate":
            index = apply("minimum", apply("maximum", index, 0), size - 1)
        elif mode == "reflect":
            require_at_most(facts, expr.maximum(before, after), size - 1)
            index = size - 1 - apply("abs", size - 1 - apply("abs", index))
        else:
            # A negative width crops first, and what remains is what wraps around.
            first, end = expr.maximum(-before, 0), size - expr.maximum(-after, 0)
            require_at_most(facts, expr.maximum(before, after), end - first)
            index = build.where(index < first, index + (end - first), index)
            index = build.where(index >= end, index - (end - first), index)
        x = build.gather(x, axis, index)
    return x


rule("reflection_pad1d reflection_pad2d reflection_pad3d")(partial(_pad_from_input, "reflect"))
rule("replication_pad1d replication_pad2d replication_pad3d")(partial(_pad_from_input, "replicate"))
rule("_pad_circular")(partial(_pad_from_input, "circular"))


@rule("pad")
def pad_in_mode(x: Node, pad: Sequence[Size], mode: str, value: Scalar | None) -> Node:
    if mode == "constant":
        return pad_with_constant(x, pad, 0 if value is None else value)
    return _pad_from_input(mode, x, pad)
