"""Writes the instructions of an execution plan.

Steps come in regions. Each begins by computing all its sizes and placing its buffers, and ends
where a size comes from data, or at a check that later sizes may rely on.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rushlight.compiler.bytecode.assembler import NUMBER_KINDS, Assembler, Slot
from rushlight.compiler.bytecode.execution_plan import ExecutionPlan, Step, Storage
from rushlight.compiler.bytecode.memory_plan import plan_memory
from rushlight.compiler.bytecode.operator_table import OperatorTable
from rushlight.compiler.bytecode.prologue import ASSERTION_FAILED, Prologue
from rushlight.compiler.graph import Node, TensorType, divides_integers, ops
from rushlight.compiler.kernels.elementwise.index_functions import Tiling
from rushlight.compiler.site import NOWHERE
from rushlight.compiler.symbolic import Size, expr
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
    arenas: dict[int, int] = field(default_factory=dict)  # of each resizable buffer's register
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
        self.unchecked = self.writer.prologue.check_ready(
            self.unchecked, failure, self.plan.is_body
        )

    def run(self) -> None:
        self.check_ready()
        steps, start = self.plan.steps, 0
        for end, step in enumerate(steps, 1):
            op = step.node.op
            is_sized = any(symbol not in self.code.known for symbol in op.bound_symbols)
            if end == len(steps) or is_sized or isinstance(op, ops.Check):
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
            for result in step.results:
                if result.resizable and result not in self.buffers:
                    self.buffers[result] = code.new_buffer()
                    self.writer.arenas[self.buffers[result]] = code.new_arena()
            for target, source in step.copies:
                length = self.size(source.type.bytes)
                if target.resizable:
                    self._resize(Opcode.RESERVE, target, length)
                self._record_write(target)
                code.emit(Opcode.COPY, self.buffers[target], self.buffer_of(source), length)
            match step.node.op:
                case ops.Item(symbol):
                    if symbol not in code.known:
                        code.known[symbol] = code.result_of(
                            Opcode.LOAD, self.buffers[step.reads[0]]
                        )
                case ops.Cond() as op:
                    self._cond(step, op)
                case ops.While() as op:
                    self._while(step, op)
                case ops.Check(condition, message):
                    code.check(condition, Failure.RUN, *(message or [ASSERTION_FAILED]))
                case ops.RandomKey(elements):
                    code.emit(Opcode.JUMP_UNLESS, self.size(elements), label)
                    self._record_write(step.results[0])
                    code.emit(Opcode.RANDOM_KEY, self.buffers[step.results[0]])
                case ops.HostCall() as op:
                    self._host_call(step, op)
                case ops.Append():
                    self._append(step)
                case ops.Concat() if not step.launch and step.results[0].resizable:
                    self._append_rows(step)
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
        is_flat = isinstance(state.op, ops.ResizableState)
        length = self.size(step.node.type.elements if is_flat else step.node.shape[0])
        code.emit(Opcode.GROW, buffer, self.tables.states[state.op.path], length)
        tail = code.buffer_from(Opcode.OFFSET, buffer, self.size(state.type.bytes))
        code.emit(Opcode.COPY, tail, self.buffer_of(rows), self.size(rows.type.bytes))

    def _append_rows(self, step: Step) -> None:
        """The result's memory already holds the first operand."""
        code, (result,), (first, *rest) = self.code, step.results, step.node.operands
        buffer, filled = self.buffers[result], first.type.bytes
        self._resize(Opcode.EXTEND, result, self.size(step.node.type.bytes))
        for rows in rest:
            tail = code.buffer_from(Opcode.OFFSET, buffer, self.size(filled))
            code.emit(Opcode.COPY, tail, self.buffer_of(rows), self.size(rows.type.bytes))
            filled += rows.type.bytes

    def _resize(self, opcode: Opcode, storage: Storage, size: Slot) -> None:
        """Its memory may move, so every name for it shares one register."""
        buffer = self.buffers[storage]
        arena = self.writer.arenas[buffer]
        self.code.emit(opcode, buffer, arena, size)
        self._homes[storage] = arena, size, self.code.scalar(0)

    def _body(self, plan: ExecutionPlan, inputs: Sequence[int]) -> "Emitter":
        inner = Emitter(self.writer, plan, inputs)
        inner.run()
        return inner

    def _cond(self, step: Step, op: ops.Cond) -> None:
        code, otherwise, end = self.code, Slot(), Slot()
        bound = {binding: code.new_scalar() for binding in op.binds}
        operands, split = [self.buffers[storage] for storage in step.reads], len(op.then.inputs)
        code.emit(Opcode.JUMP_UNLESS, code.scalar(op.condition), otherwise)
        for name, inputs, label in (
            ("then", operands[:split], otherwise),
            ("otherwise", operands[split:], end),
        ):
            with code.branch():
                inner = self._body(step.bodies[name], inputs)
                outputs = inner.graph.outputs
                inner.store(self, _changed(step, outputs))
                for (_, result, axis), register in bound.items():
                    code.emit(Opcode.MOVE, register, inner.size(outputs[result].shape[axis]))
            if label is otherwise:
                code.emit(Opcode.JUMP, end)
            code.place(label)
        code.known |= {binding.symbol: register for binding, register in bound.items()}

    def _while(self, step: Step, op: ops.While) -> None:
        code, top, end = self.code, Slot(), Slot()
        inputs = [self.buffers[s] for s in (*step.results, *step.reads[len(step.results) + 1 :])]
        initial = step.node.operands[1:]
        sizes = [
            code.result_of(Opcode.MOVE, self.size(initial[result].shape[axis]))
            for _, result, axis in op.binds
        ]
        again = code.result_of(Opcode.LOAD, self.buffers[step.reads[0]])
        code.place(top)
        code.emit(Opcode.JUMP_UNLESS, again, end)
        with code.branch():
            code.known |= zip(op.varying, sizes, strict=True)
            inner = self._body(step.bodies["body"], inputs)
            flag, *updated = inner.graph.outputs
            code.emit(Opcode.LOAD, again, inner.buffer_of(flag))
            inner.store(self, _changed(step, updated))
            # By way of other registers, since one new size may be the old value of another.
            following = [
                code.result_of(Opcode.MOVE, inner.size(updated[result].shape[axis]))
                for _, result, axis in op.binds
            ]
            for register, value in zip(sizes, following, strict=True):
                code.emit(Opcode.MOVE, register, value)
        code.emit(Opcode.JUMP, top)
        code.place(end)
        code.known |= zip(op.bound_symbols, sizes, strict=True)

    def buffer_of(self, node: Node) -> int:
        return self.buffers[self.plan.storage[node]]

    def write_back(self, updates: Mapping[Node, Node]) -> None:
        """Copies new values over old ones, as if all at once."""
        self.store(self, [(self.plan.storage[target], value) for target, value in updates.items()])

    def store(self, outer: "Emitter", values: Sequence[tuple[Storage, Node]]) -> None:
        """Ends the graph by copying values into `outer`'s memory, unless they are there already."""
        code = self.code
        moves = [
            (target, self.buffer_of(value), self.size(value.type.bytes))
            for target, value in values
            if outer.buffers[target] != self.buffer_of(value)
        ]
        overwritten = {outer.buffers[target] for target, _, _ in moves}
        for n, (target, source, size) in enumerate(moves):
            if source in overwritten:
                held = code.buffer_from(Opcode.RESERVE, arena := code.new_arena(), size)
                home = arena, size, code.scalar(0)
                self.writer.placements.append((*home, len(code.code), self.ends[-1]))
                code.emit(Opcode.COPY, held, source, size)
                moves[n] = target, held, size
        for target, source, size in moves:
            if target.resizable:
                outer._resize(Opcode.RESERVE, target, size)
                outer._record_write(target)
            code.emit(Opcode.COPY, outer.buffers[target], source, size)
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
                yield HostArgument(NUMBER_KINDS[expr.kind_of(argument)], self.size(argument))  # type: ignore[arg-type]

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


def _changed(step: Step, values: Sequence[Node]) -> list[tuple[Storage, Node]]:
    """The results of a branch or a loop that need their values from a body."""
    pairs = enumerate(zip(step.results, values, strict=True))
    return [pair for position, pair in pairs if position not in step.unchanged]
