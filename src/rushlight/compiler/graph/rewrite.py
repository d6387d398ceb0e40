"""Copies a graph while rules replace its nodes, in one sweep that is linear in the graph."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from rushlight.compiler.graph.graph import Graph, Node, subgraphs
from rushlight.compiler.graph.operator import Operator
from rushlight.compiler.graph.types import Type

# A rule sees each new node, whose operands are already rewritten, and may give an equal one. What
# it builds goes through the rules too, so it must not build again what it matched.
Rule: TypeAlias = Callable[[Node], Node | None]

# For what needs a view of the whole graph: how to build the new nodes for some old ones, given the
# new graph and the copies so far, which are those of all earlier nodes and of all fixed ones.
Builder: TypeAlias = Callable[[Graph, Mapping[Node, Node]], Node]
Plan: TypeAlias = dict[Node, Builder]


class Rewriter(Graph):
    def __init__(self, source: Graph, rules: Sequence[Rule]) -> None:
        super().__init__(source.facts)
        self.rules = rules
        self.reader_counts: Counter[Node] = Counter()
        self._replacements: dict[Node, Node] = {}

    def append(self, op: Operator, operands: tuple[Node, ...], types: Type) -> Node:
        node = super().append(op, operands, types)
        if node not in self._replacements:
            self._replacements[node] = node
            for rule in self.rules:
                if (replacement := rule(node)) is not None and replacement is not node:
                    assert (replacement.dtype, replacement.rank) == (node.dtype, node.rank), rule
                    self._replacements[node] = replacement
                    break
        return self._replacements[node]


def has_one_reader(node: Node) -> bool:
    """Whether changing the node for its reader leaves no other in need of the old one."""
    assert isinstance(node.graph, Rewriter)
    return node.graph.reader_counts[node] <= 1


def rewrite(graph: Graph, *rules: Rule, plan: Callable[[Graph], Plan] | None = None) -> Graph:
    """The rules are tried in order, in branches and loop bodies too."""
    new = Rewriter(graph, rules)
    copies: dict[Node, Node] = {}
    planned = plan(graph) if plan else {}

    def copy(node: Node) -> Node:
        op = node.op.map_sizes(graph.facts.simplify)
        if inner := subgraphs(op):
            op = dataclasses.replace(
                op, **{k: rewrite(g, *rules, plan=plan) for k, g in inner.items()}
            )
        return new.append(op, tuple(map(copies.__getitem__, node.operands)), node.types)

    readers = graph.readers()
    with graph.facts.trusting(), new.at(graph.facts.site):
        for node in sorted(readers, key=lambda node: not node.is_fixed):
            new.facts.site = node.site
            made = copies[node] = planned[node](new, copies) if node in planned else copy(node)
            # A node that turned into its operand hands its readers over to it.
            forwarded = made in map(copies.__getitem__, node.operands)
            new.reader_counts[made] += len(readers[node]) - forwarded
    new.inputs = [copies[node] for node in graph.inputs]
    new.outputs = [copies[node] for node in graph.outputs]
    new.updates = {
        copies[a]: copies[b] for a, b in graph.updates.items() if copies[a] is not copies[b]
    }
    new.rules = ()
    return new
