"""Writes one method: the choice among its cases, and each case from its inputs to its outputs."""

import dataclasses
import operator
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

from rushlight.compiler.bytecode import resizing
from rushlight.compiler.bytecode.assembler import Assembler, Slot
from rushlight.compiler.bytecode.emit import Emitter, MethodWriter, Tables
from rushlight.compiler.bytecode.execution_plan import ExecutionPlan, Step, Storage
from rushlight.compiler.bytecode.prologue import MAX_LISTED, Prologue
from rushlight.compiler.graph import Case, Function, Node, ops
from rushlight.compiler.site import NOWHERE, Site
from rushlight.compiler.symbolic.binding import Dimension
from rushlight.compiler.symbolic.expr import symbols_in
from rushlight.errors import CompileError
from rushlight.format.executable.abi import MAX_RANK
from rushlight.format.executable.opcodes import Instruction, Opcode
from rushlight.format.executable.program import Failure, Input, Message, Method, Output, Placement


class WrittenMethod(NamedTuple):
    method: Method
    sites: list[Site]  # of each instruction
    steps: dict[int, Step]  # of each instruction that runs an operator
    placements: list[Placement]


def write_method(
    function: Function, plans: Sequence[ExecutionPlan], tables: Tables, resizable: Container[str]
) -> WrittenMethod:
    """There is one plan for each case."""
    code, graph = Assembler(len(tables.weights)), plans[-1].graph
    names = (*function.input_names, *function.output_names)
    for name, x in zip(names, (*graph.inputs, *graph.outputs), strict=True):
        if x.rank > MAX_RANK:
            raise CompileError(
                f"{name} has rank {x.rank}, but an input or output may have at most {MAX_RANK} "
                "dimensions, as in NumPy. Reshape it to fewer."
            )
    writer = MethodWriter(
        tables, code, Prologue(code), [[code.new_scalar() for _ in x.shape] for x in graph.outputs]
    )
    inputs = [code.buffer_from(Opcode.INPUT, position) for position in range(len(graph.inputs))]
    sizes = _Sizes(writer, function, inputs, resizable)
    for case, plan in zip(function.cases, plans, strict=True):
        following = Slot()
        for position, axis, size in case.when:
            given = sizes.read(position, axis)
            code.emit(
                Opcode.JUMP_UNLESS,
                code.result_of(Opcode.EQUAL, given, code.scalar(size)),
                following,
            )
        with code.branch():
            _write_case(sizes, case, plan)
        code.place(following)
    if function.cases[-1].when:
        _refuse_state(code, function)
    mutated = {
        node.op.position
        for s in plans
        for node in s.graph.updates
        if isinstance(node.op, ops.Input)
    }
    scalars = code.number_registers()
    method = Method(
        function.name,
        function.signature,
        tuple(
            Input(name, x.dtype.value, x.rank, i in mutated)
            for i, (name, x) in enumerate(zip(function.input_names, graph.inputs, strict=True))
        ),
        tuple(
            Output(name, x.dtype.value, _numbered(tuple(dimensions)))
            for name, x, dimensions in zip(
                function.output_names, graph.outputs, writer.output_dimensions, strict=True
            )
        ),
        tuple(code.constants),
        scalars,
        code.buffers,
        code.arenas,
        tuple(
            Instruction(opcode, *map(operator.index, operands)) for opcode, operands, _ in code.code
        ),
        tuple(map(operator.index, code.arguments)),
        tuple(Message(*_numbered(message)) for message in code.messages),
        _numbered(tuple(writer.host_calls)),
    )
    placements = [Placement(*map(operator.index, each)) for each in writer.placements]
    return WrittenMethod(method, [site for _, _, site in code.code], writer.placed, placements)


class _Sizes(NamedTuple):
    """Those of a method's inputs, and of the states that follow the inputs."""

    writer: MethodWriter
    function: Function
    inputs: list[int]
    resizable: Container[str]

    def read(self, position: int, axis: int | None) -> Slot:
        """With no axis, a number's value or a state's rank."""
        code = self.writer.code
        if position < len(self.inputs):
            if axis is None:
                return code.result_of(Opcode.LOAD, self.inputs[position])
            return code.result_of(Opcode.DIMENSION, position, axis)
        path = self.function.growing[position - len(self.inputs)]
        state = self.writer.tables.states[path]
        if axis is None:
            return code.result_of(Opcode.RANK, state)
        if path in self.resizable:
            return code.result_of(Opcode.EXTENT, state, axis)
        return code.result_of(Opcode.LENGTH, state)

    def dimensions(self, case: Case) -> list[Dimension[Slot]]:
        """The rows of a state that only grows have the shape that the runtime holds them to."""
        names = [(name, None) for name in self.function.input_names] + [
            (f'state["{path}"]', None if path in self.resizable else 1)
            for path in self.function.growing
        ]
        return [
            Dimension(f"{name}.shape[{axis}]", size, self.read(position, axis))
            for position, ((name, count), shape) in enumerate(
                zip(names, case.declared, strict=True)
            )
            for axis, size in enumerate(shape[:count])
        ]


def _refuse_state(code: Assembler, function: Function) -> None:
    """For a call to which no case applies."""
    listed = ", ".join(function.growing[:MAX_LISTED]) + (
        " and more" if function.growing[MAX_LISTED:] else ""
    )
    code.site = NOWHERE
    code.check(
        False,
        Failure.SHAPE,
        f"{function.name} cannot run on the present state ({listed}): a tensor is None, or has "
        "another rank, where the model needs otherwise. Call the method that fills it first, or "
        "set all of its tensors together.",
    )
    code.emit(Opcode.RETURN)


def _write_case(sizes: _Sizes, case: Case, plan: ExecutionPlan) -> None:
    writer, function, inputs, _ = sizes
    code, graph = writer.code, plan.graph
    writer.prologue.origins.clear()
    code.site = NOWHERE
    writer.prologue.bind_dimensions(sizes.dimensions(case))
    # Numbers that are arguments are as good as dimensions: they are read before anything runs.
    for step in plan.steps:
        match step.node.op, step.reads:
            case ops.Item(symbol), [Storage(source=Node(op=ops.Input() as given), writable=False)]:
                code.known[symbol] = code.result_of(Opcode.LOAD, inputs[given.position])
                writer.prologue.origins[symbol] = function.input_names[given.position]
    for position, node in enumerate(graph.outputs):
        storage = plan.storage[node]
        if (
            storage.source is None
            and storage.planned
            and storage.output is None
            and _known_at_start(node, storage)
        ):
            storage.output = position
    emitter = Emitter(writer, plan, inputs)
    emitter.run()
    code.site = NOWHERE
    for position, node in enumerate(graph.outputs):
        if plan.storage[node].output != position:
            code.emit(
                Opcode.COPY,
                emitter.new_output(position),
                emitter.buffer_of(node),
                emitter.size(node.type.bytes),
            )
    resizing.make_room(emitter)
    emitter.write_back(plan.overwrites)
    resizing.set_shapes(emitter, case.cleared)
    code.emit(Opcode.RETURN)


def _known_at_start(node: Node, storage: Storage) -> bool:
    """Whether an output's shape is known wherever its memory is first written."""
    early = {symbol for size in storage.type.shape for symbol in symbols_in(size)}
    return all(symbol in early for size in node.shape for symbol in symbols_in(size))


def _numbered(value: Any) -> Any:
    """With each register as its number."""
    if isinstance(value, Slot):
        return operator.index(value)
    if isinstance(value, tuple):
        return tuple(map(_numbered, value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.replace(value, **{k: _numbered(v) for k, v in vars(value).items()})
    return value
