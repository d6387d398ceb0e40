"""Puts a graph's work in a line of steps, and says which values share their memory."""

from __future__ import annotations

from dataclasses import dataclass, field

from rushlight.compiler.bytecode.sharing import share_kernels
from rushlight.compiler.graph import Graph, Node, TensorType, ops, subgraphs
from rushlight.compiler.kernels.fusion import is_runtime_concat, plan_buffers
from rushlight.compiler.kernels.kernel import Launch, extract
from rushlight.compiler.kernels.schedules import is_in_place


@dataclass(eq=False)
class Storage:
    """The memory of one value, or of several that take it over from each other."""

    type: TensorType
    source: Node | None = None  # the input, weight or state that it is, if it is not temporary
    writable: bool = True
    planned: bool = True  # whether its size is known before its step runs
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
    copies: list[tuple[Storage, Storage]] = field(default_factory=list)
    bodies: dict[str, ExecutionPlan] = field(default_factory=dict)


class ExecutionPlan:
    def __init__(self, graph: Graph, writable: set[Node] | None = None) -> None:
        """The memory of the `writable` inputs may be overwritten. By default: those it updates."""
        self.graph = graph
        # An `Append` has done its own writing, and the rows before it must stay as they are.
        self.overwrites = {
            target: value
            for target, value in graph.updates.items()
            if not isinstance(value.op, ops.Append)
        }
        writable = set(self.overwrites) if writable is None else writable
        self.steps: list[Step] = []
        self.storage: dict[Node, Storage] = {}
        stored = plan_buffers(graph)
        launches = share_kernels(
            {node: extract(node, stored) for node in stored if _needs_kernel(node, stored)}
        )
        self._last_read: dict[Node, int] = {}
        owners: dict[Node, Node] = {}  # a reshape of a buffer is that buffer
        for position, node in enumerate(stored):
            is_alias = isinstance(node.op, ops.Reshape) and node not in launches
            owners[node] = owners[node.operands[0]] if is_alias else node
            for operand in () if is_alias else _operands(node, launches.get(node)):
                self._last_read[owners[operand]] = position
        self._last_read |= {owners[node]: len(stored) for node in graph.results}
        self._owners = owners
        by_node: dict[Node, Step] = {}
        for position, node in enumerate(stored):
            if owners[node] is not node:
                self.storage[node] = self.storage[owners[node]]
            elif isinstance(node.op, ops.Input | ops.Parameter | ops.State):
                self.storage[node] = Storage(node.type, node, node in writable)
            elif isinstance(node.op, ops.Result):
                self.storage[node] = by_node[node.operands[0]].results[node.op.position]
            else:
                by_node[node] = self._add_step(node, launches.get(node), position)
                if isinstance(node.types, TensorType):
                    (self.storage[node],) = by_node[node].results
        for node in graph.results:
            self.storage[node].last = len(self.steps)

    def _add_step(self, node: Node, launch: Launch | None, position: int) -> Step:
        op, now = node.op, len(self.steps)
        operands = _operands(node, launch)
        step = Step(node, [self.storage[x] for x in operands], launch=launch)
        types = [node.types] if isinstance(node.types, TensorType) else list(node.types)
        planned = not isinstance(op, ops.Cond | ops.HostCall)
        updated: list[Node] = []  # the operands that the last results start from
        if is_in_place(op):
            updated = [node.operands[0]]
        elif isinstance(op, ops.While):
            updated = list(node.operands[1 : len(types) + 1])
        elif isinstance(op, ops.HostCall):
            updated = [node.operands[tensor.operand] for tensor in op.tensors if tensor.mutated]
        step.results = [
            Storage(type, planned=planned, first=now) for type in types[: len(types) - len(updated)]
        ]

        if isinstance(op, ops.Append):
            step.results = [Storage(node.type, node, writable=False, planned=False, first=now)]

        def is_free(operand: Node) -> bool:
            storage = self.storage[operand]
            is_last = self._last_read[self._owners[operand]] == position
            return is_last and storage.writable and step.reads.count(storage) == 1

        for operand in launch.overwritable() if launch and not updated else ():
            if is_free(operand) and self.storage[operand].source is None:
                step.results = [self.storage[operand]]
        for operand in updated:
            storage = self.storage[operand]
            if not is_free(operand):
                step.copies.append((Storage(operand.type, first=now), storage))
                storage = step.copies[-1][0]
            step.results.append(storage)
        for storage in (*step.reads, *step.results):
            storage.last = now
        for name, body in subgraphs(op).items():
            step.bodies[name] = ExecutionPlan(body, set(body.inputs[: len(updated)]))
        self.steps.append(step)
        return step

    def launches(self) -> list[Launch]:
        found = []
        for step in self.steps:
            found += [step.launch] if step.launch else []
            found += (launch for body in step.bodies.values() for launch in body.launches())
        return found


def _needs_kernel(node: Node, stored: dict[Node, str]) -> bool:
    if isinstance(node.op, ops.Reshape):
        return node.operands[0] not in stored
    is_source = isinstance(node.op, ops.Input | ops.Parameter | ops.State | ops.Result)
    is_copy = isinstance(node.op, ops.Append) or is_runtime_concat(node)
    return not (is_source or node.op.has_effect or is_copy)


def _operands(node: Node, launch: Launch | None) -> tuple[Node, ...]:
    if launch is None:
        return node.operands
    return (*launch.inputs, node.operands[0]) if is_in_place(node.op) else launch.inputs
