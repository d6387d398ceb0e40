"""Puts a graph's work in a line of steps, and says which values share their memory."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from rushlight.compiler.bytecode.sharing import share_kernels
from rushlight.compiler.graph import Graph, Node, TensorType, nested_graphs, ops
from rushlight.compiler.kernels.fusion import is_runtime_concat, plan_buffers
from rushlight.compiler.kernels.in_place import Origins, appends_rows, bodies_of
from rushlight.compiler.kernels.kernel import Launch, extract
from rushlight.compiler.kernels.schedules import is_in_place


@dataclass(eq=False)
class Storage:
    """The memory of one value, or of several that take it over from each other."""

    type: TensorType  # of the first of them
    source: Node | None = None  # the input, weight or state that it is, if it is not temporary
    writable: bool = True
    planned: bool = True  # whether its size is known before its step runs
    resizable: bool = False  # whether it has an arena to itself, and so can change its size
    first: int = 0
    last: int = 0
    output: int | None = None  # the output that it is allocated as


@dataclass
class Step:
    node: Node
    reads: list[Storage]
    results: list[Storage] = field(default_factory=list)
    launch: Launch | None = None
    # Results that start as a copy of an operand, because its own memory could not be taken over.
    copies: list[tuple[Storage, Node]] = field(default_factory=list)
    bodies: dict[str, ExecutionPlan] = field(default_factory=dict)
    unchanged: set[int] = field(default_factory=set)  # the results that are just an operand


class ExecutionPlan:
    def __init__(
        self, graph: Graph, lent: Mapping[Node, bool] | None = None, origins: Origins | None = None
    ) -> None:
        """A body may overwrite the inputs that are `lent` to it, and resize those marked True.

        The outermost graph may overwrite what it updates.
        """
        self.graph, self.is_body = graph, lent is not None
        # An `Append` has done its own writing, and the rows before it must stay as they are.
        self.overwrites = {
            target: value
            for target, value in graph.updates.items()
            if not isinstance(value.op, ops.Append)
        }
        if lent is None:
            lent = {x: False for x in self.overwrites if not isinstance(x.op, ops.ResizableState)}
        self.steps: list[Step] = []
        self.storage: dict[Node, Storage] = {}
        self._origins = origins or Origins()
        takeovers = self._takeovers(lent) if lent else {}
        stored = plan_buffers(graph, takeovers)
        launches = share_kernels(
            {
                node: extract(node, stored)
                for node in stored
                if _needs_kernel(node, stored, takeovers)
            }
        )
        self._last_read: dict[Node, int] = {}
        self._owners = owners = dict[Node, Node]()
        for position, node in enumerate(stored):
            same = None if node in launches else self._same_memory(node)
            owners[node] = owners[same] if same else node
            for operand in () if same else _operands(node, launches.get(node)):
                self._last_read[owners[operand]] = position
        self._last_read |= {owners[node]: len(stored) for node in graph.results}
        by_node: dict[Node, Step] = {}
        for position, node in enumerate(stored):
            if owners[node] is not node:
                self.storage[node] = self.storage[owners[node]]
            elif isinstance(node.op, ops.Input | ops.Parameter | ops.State):
                resizable = lent.get(node, False)
                self.storage[node] = Storage(node.type, node, node in lent, resizable=resizable)
            elif isinstance(node.op, ops.Result):
                self.storage[node] = by_node[node.operands[0]].results[node.op.position]
            else:
                by_node[node] = self._add_step(node, launches.get(node), position)
                if isinstance(node.types, TensorType):
                    (self.storage[node],) = by_node[node].results
        for node in graph.results:
            self.storage[node].last = len(self.steps)

    def _takeovers(self, lent: Mapping[Node, bool]) -> dict[Node, list[Node]]:
        """The nodes that would change what was lent in place, each with the operands that it is."""
        takeovers = {}
        for node in self.graph.live_nodes():
            targets = [x for x, changed in self._origins.of_results(node).values() if changed]
            if self.is_body and (is_in_place(node.op) or appends_rows(node)):
                targets = [node.operands[0]]
            starts = {x: self._origins.first(x).node for x in targets}
            needs_room = isinstance(node.op, ops.Concat)
            targets = [x for x, s in starts.items() if s in lent and (lent[s] or not needs_room)]
            if targets:
                takeovers[node] = targets
        return takeovers

    def _same_memory(self, node: Node) -> Node | None:
        """The buffer that a reshape is, or that a branch or a loop gives back unchanged."""
        if isinstance(node.op, ops.Result):
            origin = self._origins.of_results(node.operands[0]).get(node.op.position)
            return origin.node if origin and not origin.is_changed else None
        return node.operands[0] if isinstance(node.op, ops.Reshape) else None

    def _add_step(self, node: Node, launch: Launch | None, position: int) -> Step:
        op, now = node.op, len(self.steps)
        step = Step(node, [self.storage[x] for x in _operands(node, launch)], launch=launch)
        if isinstance(op, ops.Cond):
            self._plan_branches(step, op, position)
        elif isinstance(op, ops.While):
            self._plan_loop(step, op, position)
        elif isinstance(op, ops.HostCall):
            step.results = [Storage(type, planned=False, first=now) for type in op.types]
            mutated = (node.operands[tensor.operand] for tensor in op.tensors if tensor.mutated)
            step.results += (self._updated(step, operand, position) for operand in mutated)
        elif isinstance(op, ops.Append):
            step.results = [Storage(node.type, node, writable=False, planned=False, first=now)]
        elif is_in_place(op):
            step.results = [self._updated(step, node.operands[0], position)]
        elif not launch and appends_rows(node) and step.reads[0].resizable:
            step.results = [self._updated(step, node.operands[0], position, resized=True)]
        elif isinstance(node.types, TensorType):
            step.results = [Storage(node.type, first=now)]
            for operand in launch.overwritable() if launch else ():
                storage = self.storage[operand]
                if self._is_free(operand, position, step.reads) and storage.source is None:
                    step.results = [storage]
        for storage in (*step.reads, *step.results):
            storage.last = now
        self.steps.append(step)
        return step

    def _is_free(self, operand: Node, position: int, reads: Sequence[Storage]) -> bool:
        """Whether nothing needs its memory after this step, and no other of `reads` is in it."""
        storage = self.storage[operand]
        is_last = self._last_read[self._owners[operand]] == position
        return is_last and storage.writable and reads.count(storage) <= 1

    def _updated(self, step: Step, operand: Node, position: int, resized: bool = False) -> Storage:
        """Memory that holds the operand and that the step may change: its own, or else a copy."""
        storage = self.storage[operand]
        is_kept = isinstance(step.node.op, ops.While) and self._must_outlast_failure(storage)
        has_room = storage.resizable or not resized
        if has_room and not is_kept and self._is_free(operand, position, step.reads):
            return storage
        copy = Storage(operand.type, planned=not resized, resizable=resized, first=len(self.steps))
        step.copies.append((copy, operand))
        return copy

    def _must_outlast_failure(self, storage: Storage) -> bool:
        """A failed assertion must not leave a loop's or a branch's half-done work in the state."""
        return storage.source is not None and not self.is_body and self._has_assertions

    @cached_property
    def _has_assertions(self) -> bool:
        return any(
            any(c.message is not None for c in graph.facts.constraints)
            or any(isinstance(node.op, ops.Check) for node in graph.nodes)
            for graph in nested_graphs(self.graph)
        )

    def _plan_loop(self, step: Step, op: ops.While, position: int) -> None:
        resized, lent = {binding.result for binding in op.binds}, {}
        for n, (operand, is_changed) in self._origins.of_results(step.node).items():
            if is_changed:
                step.results.append(self._updated(step, operand, position, n in resized))
                lent[op.body.inputs[n]] = n in resized
            else:
                step.results.append(self.storage[operand])
                step.unchanged.add(n)
        step.bodies["body"] = ExecutionPlan(op.body, lent, self._origins)

    def _plan_branches(self, step: Step, op: ops.Cond, position: int) -> None:
        sides, origins = list(bodies_of(step.node)), self._origins.of_results(step.node)
        reads = [[self.storage[x] for x in operands] for _, _, operands in sides]
        taken: set[Storage] = set()
        for n, type in enumerate(op.types):
            result = Storage(type, planned=False, resizable=True, first=len(self.steps))
            if n in origins:
                operand, storage = origins[n].node, self.storage[origins[n].node]
                if not origins[n].is_changed:
                    result = storage
                    step.unchanged.add(n)
                elif (
                    storage not in taken
                    and all(self._is_free(operand, position, side) for side in reads)
                    and not self._must_outlast_failure(storage)
                    and (
                        storage.resizable
                        or self.graph.facts.proves_equal(type.bytes, operand.type.bytes)
                    )
                ):
                    taken.add(result := storage)
            step.results.append(result)
        for (name, body, _), side in zip(sides, reads, strict=True):
            lent = {x: s.resizable for x, s in zip(body.inputs, side, strict=True) if s in taken}
            step.bodies[name] = ExecutionPlan(body, lent, self._origins)

    def launches(self) -> list[Launch]:
        found = []
        for step in self.steps:
            found += [step.launch] if step.launch else []
            found += (launch for body in step.bodies.values() for launch in body.launches())
        return found


def _needs_kernel(node: Node, stored: Container[Node], takeovers: Container[Node]) -> bool:
    if isinstance(node.op, ops.Reshape):
        return node.operands[0] not in stored
    is_source = isinstance(node.op, ops.Input | ops.Parameter | ops.State | ops.Result)
    is_copy = isinstance(node.op, ops.Append) or is_runtime_concat(node)
    is_copy |= isinstance(node.op, ops.Concat) and node in takeovers
    return not (is_source or node.op.has_effect or is_copy)


def _operands(node: Node, launch: Launch | None) -> tuple[Node, ...]:
    if launch is None:
        return node.operands
    return (*launch.inputs, node.operands[0]) if is_in_place(node.op) else launch.inputs
