"""Prints bytecode, by the operand kinds of the opcode table.

Scalar registers are `r3` and buffer registers `b7`; a constant is its value and a weight `@key`.
"""

import json
import struct
from collections.abc import Iterator, Sequence

from rushlight.format.executable import program
from rushlight.format.executable.abi import LIBM
from rushlight.format.executable.opcodes import Instruction, Opcode, Operand

_NAME_WIDTH = max(len(opcode.name) for opcode in Opcode)
_SITE_COLUMN = 72
# Registers are untyped. No size or offset is this large, and hardly a float64's bits are smaller.
_SMALLEST_FLOAT_BITS = 2**53


def disassemble(executable: program.Executable, debug: program.Debug | None = None) -> str:
    """A listing of every method. An instruction whose site is new has it as a comment."""
    listings = []
    for index, method in enumerate(executable.methods):
        sites: Sequence[str] = ()
        if debug and index < len(debug.instruction_sites):
            sites = [debug.sites[site] for site in debug.instruction_sites[index]]
        listings.append("\n".join(_Listing(executable, method).lines(sites)))
    return "\n\n".join(listings)


def _constant(bits: int, is_float: bool) -> str:
    (number,) = struct.unpack("<d", struct.pack("<q", bits))
    is_likely_float = abs(bits) >= _SMALLEST_FLOAT_BITS and 1e-38 < abs(number) < 1e39
    return repr(number if is_float or is_likely_float else bits)


class _Listing:
    def __init__(self, executable: program.Executable, method: program.Method) -> None:
        self._executable = executable
        self._method = method

    def lines(self, sites: Sequence[str]) -> Iterator[str]:
        method = self._method
        yield (
            f"method {method.name}  "
            f"(scalars {method.scalars}, buffers {method.buffers}, arenas {method.arenas})"
        )
        previous = ""
        for place, instruction in enumerate(method.instructions):
            name = instruction.opcode.name.ljust(_NAME_WIDTH)
            line = f"{place:5}  {name} {self._operands(instruction)}".rstrip()
            site = sites[place] if place < len(sites) else ""
            yield f"{line:{_SITE_COLUMN}}  ; {site}" if site and site != previous else line
            previous = site

    def _operands(self, instruction: Instruction) -> str:
        opcode, values = instruction.opcode, instruction[1:]
        is_float = opcode.name.startswith("FLOAT_") or opcode == Opcode.TO_INTEGER
        return ", ".join(
            self._arguments(instruction, value)
            if kind == Operand.ARGUMENTS
            else self._operand(kind, value, is_float)
            for kind, value in zip(opcode.operands, values, strict=False)
        )

    def _operand(self, kind: Operand, value: int, is_float: bool) -> str:
        method, executable = self._method, self._executable
        match kind:
            case Operand.READ | Operand.WRITE:
                return self._scalar(value, is_float)
            case Operand.BUFFER | Operand.NEW_BUFFER:
                return self._buffer(value)
            case Operand.INPUT:
                return method.inputs[value].name
            case Operand.OUTPUT:
                return method.outputs[value].name + self._shape(method.outputs[value].dimensions)
            case Operand.STATE | Operand.GROWING | Operand.RESIZABLE:
                return executable.states[value].name
            case Operand.OPERATOR:
                return executable.operators[value].name
            case Operand.FUNCTION:
                return LIBM[value]
            case Operand.MESSAGE:
                message = method.messages[value]
                holes = [f"{{{self._scalar(register)}}}" for register in message.registers]
                return json.dumps(message.text(holes), ensure_ascii=False)
            case Operand.TARGET:
                return f"-> {value}"
            case Operand.STATE_AXIS:
                return f"axis {value}"
            case Operand.ARENA | Operand.AXIS:
                return f"{kind.name.lower()} {value}"
            case _:
                return str(value)

    def _scalar(self, register: int, is_float: bool = False) -> str:
        constants = self._method.constants
        is_constant = register < len(constants)
        return _constant(constants[register], is_float) if is_constant else f"r{register}"

    def _buffer(self, register: int) -> str:
        weights = self._executable.weights
        return f"@{weights[register].key}" if register < len(weights) else f"b{register}"

    def _shape(self, registers: Sequence[int]) -> str:
        return f"[{', '.join(map(self._scalar, registers))}]"

    def _arguments(self, instruction: Instruction, start: int) -> str:
        operator = self._executable.operators[instruction.a]
        if operator.kind == program.OperatorKind.HOST:
            return self._host_call(self._method.host_calls[start])
        arguments = self._method.arguments
        if operator.kind == program.OperatorKind.CONCATENATE:
            count = instruction.b if instruction.opcode == Opcode.OPN else operator.inputs
            result, rows, *rest = arguments[start : start + 2 + 2 * count]
            pairs = zip(rest[::2], rest[1::2], strict=True)
            inputs = ", ".join(f"{self._buffer(b)}: {self._scalar(size)}" for b, size in pairs)
            return f"{self._buffer(result)} rows={self._scalar(rows)} ({inputs})"
        tiles, grain, *rest = arguments[start : start + 2 + operator.buffers + operator.sizes]
        buffers = ", ".join(map(self._buffer, rest[: operator.buffers]))
        return (
            f"({buffers}) sizes={self._shape(rest[operator.buffers :])} "
            f"tiles={self._scalar(tiles)} grain={self._scalar(grain)}"
        )

    def _host_call(self, call: program.HostCall) -> str:
        remaining = iter(call.arguments)
        arguments = ", ".join(self._host_argument(argument, remaining) for argument in remaining)
        results = ", ".join(
            f"{self._buffer(result.buffer)}: {result.dtype}{self._shape(result.dimensions)}"
            for result in call.results
        )
        return f"({arguments}) -> ({results})"

    def _host_argument(
        self, argument: program.HostArgument, remaining: Iterator[program.HostArgument]
    ) -> str:
        match argument.kind:
            case program.ArgumentKind.NONE:
                return "None"
            case program.ArgumentKind.STRING:
                return json.dumps(argument.text, ensure_ascii=False)
            case program.ArgumentKind.TENSOR:
                name = ("mutated " if argument.mutated else "") + self._buffer(argument.register)
                return f"{name}: {argument.text}{self._shape(argument.dimensions)}"
            case program.ArgumentKind.LIST:
                items = [next(remaining) for _ in range(argument.register)]
                return f"[{', '.join(self._host_argument(item, remaining) for item in items)}]"
            case _:
                return self._scalar(argument.register, argument.kind == program.ArgumentKind.FLOAT)
