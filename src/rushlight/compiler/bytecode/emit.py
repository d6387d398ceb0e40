"""Writes the instructions of an execution plan.

Steps come in regions. Each begins by computing all its sizes and placing its buffers, and ends
where a size comes from data.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rushlight.compiler.bytecode.assembler import Assembler, Slot
from rushlight.compiler.bytecode.execution_plan import ExecutionPlan, Step, Storage
from rushlight.compiler.bytecode.memory_plan import plan_memory
from rushlight.compiler.bytecode.operator_table import OperatorTable
from rushlight.compiler.bytecode.prologue import Prologue
from rushlight.compiler.graph import Node, TensorType, divides_integers, ops
from rushlight.compiler.kernels.elementwise.index_functions import Tiling
from rushlight.compiler.site import NOWHERE
from rushlight.compiler.symbolic import Kind, Size, expr
from rushlight.format.executable.abi import ALIGNMENT
from rushlight.format.executable.opcodes import Opcode
from rushlight.format.executable.program import (
    VARIADIC,
    ArgumentKind,
    Failure,
    HostArgument,
    HostCall,
    HostResult,
)

_NUMBER_KINDS = {
    Kind.BOOLEAN: ArgumentKind.BOOLEAN,
    Kind.INTEGER: ArgumentKind.INTEGER,
    Kind.FLOAT: ArgumentKind.FLOAT,
}


@dataclass
class Tables:
    """What the methods of a program share."""

    weights: Mapping[str, int]
    states: Mapping[str, int]
    kernels: Mapping[bytes, tuple[Tiling, Size]]  # each one's tiling and scratch bytes
    operators: OperatorTable = field(default_factory=OperatorTable)


@dataclass
class MethodWriter:
    tables: Tables
    code: Assembler
    prologue: Prologue
    output_dimensions: list[list[Slot]]
    host_calls: list[HostCall] = field(default_factory=list)
    placed: dict[int, Step] = field(default_factory=dict)  # the step of each operator's instruction
    # Each value in an arena, with the fields of a `Placement`, whose numbers are not yet known.
    placements: list[tuple[int | Slot, ...]] = field(default_factory=list)


class Emitter:
    def __init__(self, writer: MethodWriter, plan: ExecutionPlan, inputs: Sequence[int]) -> None:
        self.writer, self.code, self.tables = writer, writer.code, writer.tables
        self.plan, self.graph, self.facts = plan, plan.graph, plan.graph.facts
        self.unchecked = list(self.facts.constraints)
        self.buffers: dict[Storage, int] = {}
        self._homes: dict[Storage, tuple[int, Slot, Slot]] = {}  # an arena, its size and an offset
        # The place after each step. The last is after whatever reads the graph's results.
        self.ends = [Slot() for _ in range(len(plan.steps) + 1)]
        for storage in plan.storage.values():
            match storage.source.op if storage.source and storage not in self.buffers else None:
                case ops.Input(position=position):
                    self.buffers[storage] = inputs[position]
                case ops.Parameter(path=path):
                    self.buffers[storage] = self.tables.weights[path]
                case ops.State(path=path):
                    self.buffers[storage] = self.code.buffer_from(
                        Opcode.STATE, self.tables.states[path]
                    )

    def size(self, value: expr.Scalar) -> Slot:
        return self.code.scalar(self.facts.simplify(value))

    def check_ready(self, failure: Failure = Failure.SHAPE) -> None:
        self.unchecked = self.writer.prologue.check_ready(self.unchecked, failure)

    def run(self) -> None:
        self.check_ready()
        steps, start = self.plan.steps, 0
        for end, step in enumerate(steps, 1):
            if end == len(steps) or any(
                s not in self.code.known for s in step.node.op.bound_symbols
            ):
                self._region(start, end)
                start = end
        assert not self.unchecked, self.unchecked

    def _region(self, start: int, end: int) -> None:
        code, steps = self.code, self.plan.steps[start:end]
        code.site = NOWHERE
        fresh = dict.fromkeys(
            s for step in steps for s in step.results if s.planned and s not in self.buffers
        )
        fresh = {storage: None for storage in fresh if storage.first >= start}
        self._place([storage for storage in fresh if storage.output is None])
        for storage in fresh:
            if storage.output is not None:
                self.buffers[storage] = self.new_output(storage.output)
        launches = {id(step): self._launch_sizes(step) for step in steps if step.launch}
        scratch: Size = 0
        for size in dict.fromkeys(sizes[-1] for sizes in launches.values()):
            scratch = expr.maximum(scratch, size)
        if scratch != 0:
            code.emit(Opcode.SCRATCH, code.scalar(scratch))
        for step, label in zip(steps, self.ends[start:], strict=False):
            code.site = step.node.site
            for target, source in step.copies:
                self._record_write(target)
                code.emit(
                    Opcode.COPY,
                    self.buffers[target],
                    self.buffers[source],
                    self.size(source.type.bytes),
                )
            match step.node.op:
                case ops.Item(symbol):
                    if symbol not in code.known:
                        code.known[symbol] = code.result_of(
                            Opcode.LOAD, self.buffers[step.reads[0]]
                        )
                case ops.Cond() as op:
                    self._cond(step, op)
                case ops.While():
                    self._while(step)
                case ops.HostCall() as op:
                    self._host_call(step, op)
                case ops.Append():
                    self._append(step)
                case ops.Concat(axis) if not step.launch:
                    self._concatenate(step, axis)
                case _:
                    self._launch(step, *launches[id(step)][:-1])
            code.place(label)
        self.check_ready()

    def _record_write(self, storage: Storage) -> None:
        """Notes for the report that the next instruction writes a value."""
        if storage in self._homes:
            lifetime = len(self.code.code), self.ends[storage.last]
            self.writer.placements.append((*self._homes[storage], *lifetime))

    def _place(self, storages: list[Storage]) -> None:
        code, offsets, total = self.code, [], 0
        slots = plan_memory(storages, self.facts)
        for slot in slots:
            offsets.append(code.scalar(total))
            total += self.facts.simplify(expr.ceil_divide(slot.bytes, ALIGNMENT) * ALIGNMENT)
        if slots:
            number, size = code.new_arena(), code.scalar(total)
            arena = code.buffer_from(Opcode.RESERVE, number, size)
            for slot, offset in zip(slots, offsets, strict=True):
                address = (
                    arena if slot is slots[0] else code.buffer_from(Opcode.OFFSET, arena, offset)
                )
                self.buffers |= dict.fromkeys(slot.storages, address)
                self._homes |= dict.fromkeys(slot.storages, (number, size, offset))

    def new_output(self, position: int) -> int:
        for register, size in zip(
            self.writer.output_dimensions[position], self.graph.outputs[position].shape, strict=True
        ):
            self.code.emit(Opcode.MOVE, register, self.size(size))
        return self.code.buffer_from(Opcode.OUTPUT, position)

    def _launch_sizes(self, step: Step) -> tuple[Any, ...]:
        """The registers of the tiles, the grain and the sizes, and then the bytes of scratch."""
        assert step.launch is not None
        tiling, scratch = self.tables.kernels[step.launch.kernel.digest]
        given = expr.Substitution(
            dict(zip(step.launch.kernel.sizes, step.launch.sizes, strict=True))
        )
        registers = map(self.code.scalar, (*map(given, tiling), *step.launch.sizes))
        return (*registers, given(scratch))

    def _emit_operator(self, step: Step, opcode: Opcode, *operands: int) -> None:
        self.writer.placed[len(self.code.code)] = step
        for storage in () if isinstance(step.node.op, ops.HostCall) else step.results:
            self._record_write(storage)
        self.code.emit(opcode, *operands)

    def _launch(self, step: Step, tiles: Slot, grain: Slot, *sizes: Slot) -> None:
        assert step.launch is not None
        buffers = [self.buffers[s] for s in (*step.reads[: len(step.launch.inputs)], *step.results)]
        # What can fail in a kernel is the likeliest thing for its site to be asked about.
        checked = [
            n for n in step.launch.nodes if isinstance(n.op, ops.Gather) or divides_integers(n)
        ]
        self.code.site = (checked[0] if checked else step.node).site
        arguments = self.code.add_arguments([tiles, grain, *buffers, *sizes])
        self._emit_operator(
            step, Opcode.OP, self.tables.operators.kernel(step.launch.kernel), arguments
        )

    def _concatenate(self, step: Step, axis: int) -> None:
        registers = [self.buffers[step.results[0]], self.size(expr.product(step.node.shape[:axis]))]
        for operand, storage in zip(step.node.operands, step.reads, strict=True):
            registers += (
                self.buffers[storage],
                self.size(operand.type.with_shape(*operand.shape[axis:]).bytes),
            )
        operator = self.tables.operators.concatenate()
        self._emit_operator(
            step, Opcode.OPN, operator, len(step.reads), self.code.add_arguments(registers)
        )

    def _append(self, step: Step) -> None:
        code, (state, rows) = self.code, step.node.operands
        assert isinstance(state.op, ops.State)
        # The state may move, so its own register takes the new address.
        buffer = self.buffers[step.results[0]] = self.buffer_of(state)
        length = self.size(step.node.shape[0])
        code.emit(Opcode.GROW, buffer, self.tables.states[state.op.path], length)
        tail = code.buffer_from(Opcode.OFFSET, buffer, self.size(state.type.bytes))
        code.emit(Opcode.COPY, tail, self.buffer_of(rows), self.size(rows.type.bytes))

    def _cond(self, step: Step, op: ops.Cond) -> None:
        code, otherwise, end = self.code, Slot(), Slot()
        targets = [(code.new_buffer(), code.new_arena()) for _ in step.results]
        bound = {binding: code.new_scalar() for binding in op.binds}
        operands, split = [self.buffers[storage] for storage in step.reads], len(op.then.inputs)
        code.emit(Opcode.JUMP_UNLESS, code.scalar(op.condition), otherwise)
        for name, inputs, label in (
            ("then", operands[:split], otherwise),
            ("otherwise", operands[split:], end),
        ):
            with code.branch():
                inner = Emitter(self.writer, step.bodies[name], inputs)
                inner.run()
                outputs = inner.graph.outputs
                for (buffer, arena), node, result in zip(
                    targets, outputs, step.results, strict=True
                ):
                    size = inner.size(node.type.bytes)
                    code.emit(Opcode.RESERVE, buffer, arena, size)
                    self._homes[result] = arena, size, code.scalar(0)
                    self._record_write(result)
                    code.emit(Opcode.COPY, buffer, inner.buffer_of(node), size)
                code.place(inner.ends[-1])
                for binding, register in bound.items():
                    code.emit(
                        Opcode.MOVE,
                        register,
                        inner.size(outputs[binding.result].shape[binding.axis]),
                    )
            if label is otherwise:
                code.emit(Opcode.JUMP, end)
            code.place(label)
        code.known |= {binding.symbol: register for binding, register in bound.items()}
        self.buffers |= {
            storage: buffer for storage, (buffer, _) in zip(step.results, targets, strict=True)
        }

    def _while(self, step: Step) -> None:
        code, top, end = self.code, Slot(), Slot()
        carried = [self.buffers[storage] for storage in step.results]
        captured = [self.buffers[storage] for storage in step.reads[len(carried) + 1 :]]
        again = code.result_of(Opcode.LOAD, self.buffers[step.reads[0]])
        code.place(top)
        code.emit(Opcode.JUMP_UNLESS, again, end)
        with code.branch():
            inner = Emitter(self.writer, step.bodies["body"], [*carried, *captured])
            inner.run()
            flag, *updated = inner.graph.outputs
            code.emit(Opcode.LOAD, again, inner.buffer_of(flag))
            inner.write_back(dict(zip(inner.graph.inputs, updated, strict=False)))
        code.emit(Opcode.JUMP, top)
        code.place(end)

    def buffer_of(self, node: Node) -> int:
        return self.buffers[self.plan.storage[node]]

    def write_back(self, updates: Mapping[Node, Node]) -> None:
        """Copies new values over old ones, as if all at once."""
        code, storage = self.code, self.plan.storage
        moves = {
            target: value
            for target, value in updates.items()
            if storage[target] is not storage[value]
        }
        overwritten = {storage[target] for target in moves}
        copies = []
        for target, value in moves.items():
            source, size = self.buffer_of(value), self.size(value.type.bytes)
            if storage[value] in overwritten:
                held = code.buffer_from(Opcode.RESERVE, arena := code.new_arena(), size)
                home = arena, size, code.scalar(0)
                self.writer.placements.append((*home, len(code.code), self.ends[-1]))
                code.emit(Opcode.COPY, held, source, size)
                source = held
            copies.append((self.buffer_of(target), source, size))
        for copy in copies:
            code.emit(Opcode.COPY, *copy)
        code.place(self.ends[-1])

    def _host_call(self, step: Step, op: ops.HostCall) -> None:
        code = self.code
        mutated = iter(step.results[len(op.types) :])

        def describe(argument: Any) -> Iterator[HostArgument]:
            if isinstance(argument, ops.HostTensor):
                type = step.node.operands[argument.operand].type
                storage = next(mutated) if argument.mutated else step.reads[argument.operand]
                dimensions: Any = tuple(map(self.size, type.shape))
                yield HostArgument(
                    ArgumentKind.TENSOR,
                    self.buffers[storage],
                    type.dtype.value,
                    dimensions,
                    argument.mutated,
                )
            elif isinstance(argument, tuple):
                yield HostArgument(ArgumentKind.LIST, len(argument))
                yield from (item for part in argument for item in describe(part))
            elif argument is None or isinstance(argument, str):
                yield HostArgument(
                    ArgumentKind.NONE if argument is None else ArgumentKind.STRING,
                    text=argument or "",
                )
            else:
                yield HostArgument(_NUMBER_KINDS[expr.kind_of(argument)], self.size(argument))  # type: ignore[arg-type]

        def registers(type: TensorType) -> Any:
            """Slots, which become the numbers that the format wants once all are counted."""
            return tuple(code.new_scalar() for _ in type.shape)

        arguments = tuple(item for argument in op.arguments for item in describe(argument))
        results: list[Any] = [
            HostResult(type.dtype.value, code.new_arena(), code.new_buffer(), registers(type))
            for type in op.types
        ]
        self.writer.host_calls.append(HostCall(arguments, tuple(results)))
        call, count = len(self.writer.host_calls) - 1, len(op.tensors)
        if any(
            type(a) is tuple and any(isinstance(item, ops.HostTensor) for item in a)
            for a in op.arguments
        ):
            self._emit_operator(
                step, Opcode.OPN, self.tables.operators.host(op.operator, VARIADIC), count, call
            )
        else:
            self._emit_operator(
                step, Opcode.OP, self.tables.operators.host(op.operator, count), call
            )
        code.known |= {
            symbol: results[result].dimensions[axis] for symbol, result, axis in op.binds
        }
        self.check_ready(Failure.RUN)
        code.site = step.node.site
        for position, (storage, result) in enumerate(zip(step.results, results, strict=False)):
            self.buffers[storage] = result.buffer
            for axis, (given, size) in enumerate(
                zip(result.dimensions, storage.type.shape, strict=True)
            ):
                said = (
                    f"Result {position} of {op.operator} has size ",
                    given,
                    f" in dimension {axis}",
                )
                same = code.result_of(Opcode.EQUAL, given, self.size(size))
                code.check(
                    same,
                    Failure.RUN,
                    *said,
                    ", but its fake implementation says ",
                    self.size(size),
                    ".",
                )
