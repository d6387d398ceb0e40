"""Collects a method's instructions, and computes symbolic values into registers."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from rushlight.compiler.site import NOWHERE, Site
from rushlight.compiler.symbolic import Condition, Expr, Kind, Op, Scalar, expr, walk
from rushlight.errors import ShapeError
from rushlight.format.executable.abi import LIBM
from rushlight.format.executable.opcodes import Opcode
from rushlight.format.executable.program import ArgumentKind, Failure

NUMBER_KINDS = {
    Kind.BOOLEAN: ArgumentKind.BOOLEAN,
    Kind.INTEGER: ArgumentKind.INTEGER,
    Kind.FLOAT: ArgumentKind.FLOAT,
}
_INTEGER_OPCODES = {
    Op.ADD: Opcode.ADD,
    Op.MULTIPLY: Opcode.MULTIPLY,
    Op.FLOOR_DIVIDE: Opcode.FLOOR_DIVIDE,
    Op.MODULO: Opcode.MODULO,
    Op.MINIMUM: Opcode.MINIMUM,
    Op.MAXIMUM: Opcode.MAXIMUM,
    Op.AND: Opcode.MINIMUM,
    Op.OR: Opcode.MAXIMUM,
    Op.EQUAL: Opcode.EQUAL,
    Op.TO_FLOAT: Opcode.TO_FLOAT,
}
_FLOAT_OPCODES = {
    Op.ADD: Opcode.FLOAT_ADD,
    Op.MULTIPLY: Opcode.FLOAT_MULTIPLY,
    Op.DIVIDE: Opcode.FLOAT_DIVIDE,
    Op.EQUAL: Opcode.FLOAT_EQUAL,
    Op.TO_INTEGER: Opcode.TO_INTEGER,
}


@dataclass(eq=False)
class Slot:
    """A register or a place in the code, whose number may be known only once all are counted."""

    number: int = -1

    def __index__(self) -> int:
        assert self.number >= 0
        return self.number


class Assembler:
    def __init__(self, weights: int) -> None:
        self.code: list[tuple[Opcode, tuple[Any, ...], Site]] = []
        self.arguments: list[Any] = []
        self.messages: list[tuple[Failure, tuple[str, ...], tuple[Slot, ...], tuple[int, ...]]] = []
        self.constants: dict[int, Slot] = {}
        self.variables: list[Slot] = []
        self.buffers = weights
        self.arenas = 0
        self.site = NOWHERE
        self.known: dict[Expr, Slot] = {}  # what is in a register at this point of the code

    def emit(self, opcode: Opcode, *operands: Any) -> None:
        assert len(operands) == len(opcode.operands)
        self.code.append((opcode, operands, self.site))

    def new_scalar(self) -> Slot:
        self.variables.append(Slot())
        return self.variables[-1]

    def new_buffer(self) -> int:
        self.buffers += 1
        return self.buffers - 1

    def new_arena(self) -> int:
        self.arenas += 1
        return self.arenas - 1

    def result_of(self, opcode: Opcode, *operands: Any) -> Slot:
        register = self.new_scalar()
        self.emit(opcode, register, *operands)
        return register

    def buffer_from(self, opcode: Opcode, *operands: Any) -> int:
        register = self.new_buffer()
        self.emit(opcode, register, *operands)
        return register

    def place(self, label: Slot) -> None:
        label.number = len(self.code)

    def add_arguments(self, registers: Sequence[Any]) -> int:
        self.arguments += registers
        return len(self.arguments) - len(registers)

    @contextmanager
    def branch(self) -> Iterator[None]:
        """For code that may not run: what it computes is not known after it."""
        outer = len(self.known)
        yield
        while len(self.known) > outer:
            self.known.popitem()

    def scalar(self, value: Scalar) -> Slot:
        if not isinstance(value, Expr):
            bits = (
                struct.unpack("<q", struct.pack("<d", value))[0]
                if isinstance(value, float)
                else int(value)
            )
            if not -(2**63) <= bits < 2**63:
                raise ShapeError(f"The size {value} in {self.site} does not fit in 64 bits.")
            return self.constants.setdefault(bits, Slot(len(self.constants)))
        for node in walk(value, self.known):
            self.known[node] = self._compute(node, *map(self.scalar, node.args))
        return self.known[value]

    def _compute(self, node: Expr, *args: Slot) -> Slot:
        assert node.op is not Op.SYMBOL, f"{node} is used before it is known"
        on_floats = expr.kind_of(node.args[0]) is Kind.FLOAT
        match node.op:
            case Op.NOT:
                return self.result_of(Opcode.EQUAL, args[0], self.scalar(0))
            case Op.AT_MOST if on_floats:
                parts = [
                    self.result_of(opcode, *args)
                    for opcode in (Opcode.FLOAT_LESS, Opcode.FLOAT_EQUAL)
                ]
                return self.result_of(Opcode.MAXIMUM, *parts)
            case Op.AT_MOST:
                return self.result_of(
                    Opcode.EQUAL, self.result_of(Opcode.LESS, *args[::-1]), self.scalar(0)
                )
            case Op.SELECT:
                result, end = self.result_of(Opcode.MOVE, args[2]), Slot()
                self.emit(Opcode.JUMP_UNLESS, args[0], end)
                self.emit(Opcode.MOVE, result, args[1])
                self.place(end)
                return result
            case Op.CALL:
                result = self.result_of(Opcode.MOVE, args[-1])
                self.emit(Opcode.FLOAT_CALL, result, LIBM.index(node.name), args[0])
                return result
        return self.result_of((_FLOAT_OPCODES if on_floats else _INTEGER_OPCODES)[node.op], *args)

    def check(
        self, condition: Condition | Slot, failure: Failure, *message: str | Scalar | Slot
    ) -> None:
        """The message is text, and values that the runtime fills in. A register is an integer."""
        flag = condition if isinstance(condition, Slot) else self.scalar(condition)
        passed = Slot()
        if any(isinstance(piece, Expr) and piece not in self.known for piece in message):
            # To compute a value may fail too, so that waits until the check has failed.
            self.emit(
                Opcode.JUMP_UNLESS, self.result_of(Opcode.EQUAL, flag, self.scalar(0)), passed
            )
        parts, registers, kinds = [""], [], []
        with self.branch():
            for piece in message:
                if isinstance(piece, Expr | Slot):
                    registers.append(piece if isinstance(piece, Slot) else self.scalar(piece))
                    kinds.append(
                        NUMBER_KINDS[piece.kind if isinstance(piece, Expr) else Kind.INTEGER]
                    )
                    parts.append("")
                else:
                    parts[-1] += str(piece)
        if all(kind is ArgumentKind.INTEGER for kind in kinds):
            kinds = []
        self.messages.append((failure, tuple(parts), tuple(registers), tuple(map(int, kinds))))
        self.emit(Opcode.CHECK, flag, len(self.messages) - 1)
        self.place(passed)

    def knows(self, value: Scalar) -> bool:
        """Whether all its symbols have their values at this point of the code."""
        return all(node.op is not Op.SYMBOL for node in walk(value, self.known))

    def number_registers(self) -> int:
        """Puts the variables after the constants, and gives the count of both."""
        for number, slot in enumerate(self.variables, len(self.constants)):
            slot.number = number
        return len(self.constants) + len(self.variables)
