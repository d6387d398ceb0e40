"""Turns a graph that takes its state as inputs, and returns the new state, into one that keeps it.

    new = concat(past, rows); return f(x, new), new      ->      return f(x, append(state, rows))

Any other new value takes the place of the old one when the call returns.
"""

import copy
from collections.abc import Mapping
from functools import partial

from rushlight.compiler.graph import Graph, Node, Resizable, TensorType, build, ops
from rushlight.compiler.graph.rewrite import Plan, rewrite
from rushlight.compiler.symbolic import Size


def appended_axis(old: Node, new: Node) -> int | None:
    """The axis along which `new` is `old` and then more, if it is."""
    return new.op.axis if isinstance(new.op, ops.Concat) and new.operands[0] is old else None


def keep_state(
    graph: Graph,
    inputs: int,
    outputs: int,
    before: Mapping[str, Node],
    after: Mapping[str, Node],
    resizable: Mapping[str, Resizable],
) -> Graph:
    """The first `inputs` and `outputs` remain. A state that is not `resizable` must only grow.

    `before` and `after` have the value of each state that is not None at that time.
    """
    states: dict[str, Node] = {}
    appended: dict[str, Node] = {}

    def outermost(name: str, rank: int) -> int:
        """The axis that comes first in memory, so that more along it goes at the end."""
        return resizable[name].axis if name in resizable and resizable[name].axis < rank else 0

    def stored(name: str, x: Node) -> Node:
        return build.move_axis(x, outermost(name, x.rank), 0) if x.rank else x

    def shown(name: str, x: Node) -> Node:
        return build.move_axis(x, 0, outermost(name, x.rank)) if x.rank else x

    def state(name: str, shape: list[Size], into: Graph) -> Node:
        if shape:
            shape.insert(0, shape.pop(outermost(name, len(shape))))
        if kind := resizable.get(name):
            op = ops.ResizableState(TensorType(kind.initial.dtype, tuple(shape)), name, kind.axis)
            states[name] = into.add(op)
        else:
            states[name] = into.add(ops.State(before[name].type, name))
        return states[name]

    def read(name: str, into: Graph, copies: Mapping[Node, Node]) -> Node:
        old = before[name]
        value = shown(name, state(name, [*old.shape], into))
        # Only a tensor with no elements has another type than its state.
        return value if value.dtype is old.dtype else build.full(into, old.shape, 0, old.dtype)

    def append(name: str, into: Graph, copies: Mapping[Node, Node]) -> Node:
        rows = build.concat([stored(name, copies[x]) for x in after[name].operands[1:]], 0)
        appended[name] = into.add(ops.Append(), states[name], rows)
        return shown(name, appended[name])

    plan: Plan = {old: partial(read, name) for name, old in before.items()}
    for name, old in before.items():
        new = after.get(name, old)
        is_own_type = name not in resizable or resizable[name].initial.dtype is old.dtype
        if is_own_type and appended_axis(old, new) == outermost(name, old.rank):
            plan[new] = partial(append, name)
    whole = copy.copy(graph)
    whole.outputs = [*graph.outputs[:outputs], *after.values(), *before.values()]
    # What the model wrote in place to a tensor of its state is in `after`.
    whole.updates = {x: new for x, new in graph.updates.items() if x not in graph.inputs[inputs:]}
    kept = rewrite(whole, plan=lambda _: plan)
    with kept.facts.trusting():
        for (name, new), value in zip(after.items(), kept.outputs[outputs:], strict=False):
            with kept.at(value.site):
                if name in appended:
                    kept.updates[states[name]] = appended[name]
                elif new is not before.get(name):
                    target = states.get(name) or state(name, [0], kept)
                    kept.updates[target] = build.cast(stored(name, value), target.dtype)
    kept.inputs, kept.outputs = kept.inputs[:inputs], kept.outputs[:outputs]
    return kept
