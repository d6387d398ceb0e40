"""Follows a method's arithmetic on sizes, in Python, without running a kernel."""

import math
import operator
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rushlight.errors import ShapeError
from rushlight.format.executable.abi import LIBM, LIBM_BINARY, NO_RANK
from rushlight.format.executable.opcodes import Opcode
from rushlight.format.executable.program import Executable, Failure, Method
from rushlight.sizes.size_text import evaluate

Registers = Sequence[int | None]  # None for what only the data could tell


class Run(NamedTuple):
    """The course of one call.

    Where only the data could decide, the path has both branches, and one iteration of a loop.
    """

    path: list[int]  # the instructions, in order
    registers: Registers


def _float(bits: int) -> float:
    return float(struct.unpack("<d", struct.pack("<q", bits))[0])


def _bits(number: float) -> int:
    return int(struct.unpack("<q", struct.pack("<d", number))[0])


_ARITHMETIC: dict[Opcode, Callable[..., Any]] = {
    Opcode.MOVE: int,
    Opcode.ADD: operator.add,
    Opcode.MULTIPLY: operator.mul,
    Opcode.FLOOR_DIVIDE: operator.floordiv,
    Opcode.MODULO: operator.mod,
    Opcode.MINIMUM: min,
    Opcode.MAXIMUM: max,
    Opcode.EQUAL: operator.eq,
    Opcode.LESS: operator.lt,
    Opcode.TO_FLOAT: _bits,
    Opcode.TO_INTEGER: _float,
    Opcode.FLOAT_ADD: lambda b, c: _bits(_float(b) + _float(c)),
    Opcode.FLOAT_MULTIPLY: lambda b, c: _bits(_float(b) * _float(c)),
    Opcode.FLOAT_DIVIDE: lambda b, c: _bits(_float(b) / _float(c)),
    Opcode.FLOAT_EQUAL: lambda b, c: _float(b) == _float(c),
    Opcode.FLOAT_LESS: lambda b, c: _float(b) < _float(c),
}


def _call(name: str, first: int, second: int) -> int:
    function: Any = np.rint if name == "nearbyint" else getattr(math, name)
    count = 2 if name in LIBM_BINARY else 1
    return _bits(function(*(_float(first), _float(second))[:count]))


def _apply(function: Callable[..., Any], *values: Any) -> int | None:
    try:
        result = None if None in values else int(function(*values))
    except (ArithmeticError, ValueError):
        return None
    return result if result is not None and -(2**63) <= result < 2**63 else None


def first_shapes(executable: Executable) -> list[Sequence[int] | None]:
    """Of each state, as the model is loaded."""
    weights = executable.weights
    return [None if x.starts_none else weights[x.weight].shape for x in executable.states]


def dry_run(
    method: Method, sizes: Mapping[str, int], states: Sequence[Sequence[int] | None] = ()
) -> Run:
    """A first call with these sizes, and states of these shapes.

    Raises ShapeError where the runtime would.
    """
    inputs = method.signature.inputs
    registers: list[int | None] = [*method.constants]
    registers += [None] * (method.scalars - len(registers))
    numbers: dict[int, int | None] = {}  # by buffer register

    def compute(opcode: Opcode, a: int, b: int, c: int) -> None:
        if opcode in _ARITHMETIC:
            operands = (registers[r] for r in (b, c)[: len(opcode.operands) - 1])
            registers[a] = _apply(_ARITHMETIC[opcode], *operands)
        elif opcode is Opcode.FLOAT_CALL:
            registers[a] = _apply(_call, LIBM[b], registers[c], registers[a])
        elif opcode is Opcode.DIMENSION:
            registers[a] = evaluate(inputs[b].shape[c], sizes)
        elif opcode is Opcode.INPUT:
            numbers[a] = evaluate(inputs[b].value, sizes)
        elif opcode is Opcode.LENGTH:
            registers[a] = 0
        elif opcode is Opcode.RANK:
            registers[a] = NO_RANK if (shape := states[b]) is None else len(shape)
        elif opcode is Opcode.EXTENT:
            registers[a] = dict(enumerate(states[b] or ())).get(c)
        elif opcode is Opcode.LOAD:
            registers[a] = numbers.get(b)
        elif opcode is Opcode.CHECK and registers[a] == 0:
            message = method.messages[b]
            values = ["?" if registers[r] is None else registers[r] for r in message.registers]
            if message.failure is Failure.SHAPE:
                raise ShapeError(message.text(values))

    path: list[int] = []
    undecided: list[int] = []  # where each branch ends that may not be taken
    for place in _follow(method, registers, undecided):
        path.append(place)
        opcode, a, b, c = method.instructions[place]
        if undecided and opcode is Opcode.MOVE:
            registers[a] = None  # only a move lets a value out of a branch
        elif not (undecided and opcode is Opcode.CHECK):
            compute(opcode, a, b, c)
    return Run(path, registers)


def recorded_run(method: Method, registers: Registers) -> Run:
    """The call that left these registers."""
    return Run(list(_follow(method, registers, [])), registers)


def _follow(method: Method, registers: Registers, undecided: list[int]) -> Iterator[int]:
    """Goes forwards only, so it ends whatever the file holds."""
    code, place = method.instructions, 0
    while place < len(code):
        while undecided and undecided[-1] <= place:
            undecided.pop()
        yield place
        opcode, a, b, _ = code[place]
        place += 1
        if opcode is Opcode.RETURN:
            return
        if opcode is Opcode.JUMP and undecided and undecided[-1] == place:
            undecided[-1] = a
        elif opcode is Opcode.JUMP:
            place = max(a, place)
        elif opcode is Opcode.JUMP_UNLESS:
            is_loop = code[b - 1].opcode is Opcode.JUMP and code[b - 1].a < place
            if is_loop or registers[a] is None:
                undecided.append(b)
            elif registers[a] == 0:
                place = max(b, place)
