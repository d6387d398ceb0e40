"""The instruction set: one table that drives the encoder, the disassembler and the C verifier.

An instruction is four little-endian u32: the opcode and three operands, with 0 for those unused.
A scalar register holds an int64, the bits of a float64, or a boolean as 0 or 1. A buffer register
holds an address. Integer arithmetic is checked, and a fault ends the call with an error.
"""

from enum import Enum, IntEnum
from typing import NamedTuple


class Operand(Enum):
    """What an operand names, and so what the verifier checks it against."""

    READ = "scalar register that is read"
    WRITE = "scalar register that is written; never one that holds a constant"
    BUFFER = "buffer register that is read"
    NEW_BUFFER = "buffer register that is written; never one that holds a weight"
    INPUT = "input of the method"
    AXIS = "axis of the input that the operand before names"
    OUTPUT = "output of the method"
    STATE = "state tensor"
    GROWING = "state tensor that grows, or a resizable one, whose rows are its elements"
    RESIZABLE = "state tensor that is resizable"
    STATE_AXIS = "axis of a resizable state"
    ARENA = "arena of the context"
    MESSAGE = "message of the method"
    TARGET = "instruction of the method"
    OPERATOR = "entry of the operator table"
    COUNT = "number of inputs of a variadic operator"
    ARGUMENTS = "position in the method's `arguments`, or for a host operator in its `host_calls`"
    FUNCTION = "entry of the libm table"


R, W, B, N = Operand.READ, Operand.WRITE, Operand.BUFFER, Operand.NEW_BUFFER


class Opcode(IntEnum):
    """Each opcode with its operands. The numbers are in files: add at the end."""

    operands: tuple[Operand, ...]

    def __new__(cls, number: int, *operands: Operand) -> "Opcode":
        member = int.__new__(cls, number)
        member._value_ = number
        member.operands = operands
        return member

    RETURN = 0  # end the call
    JUMP = 1, Operand.TARGET  # go to a
    JUMP_UNLESS = 2, R, Operand.TARGET  # go to b if a is 0
    CHECK = 3, R, Operand.MESSAGE  # fail with message b if a is 0
    MOVE = 4, W, R  # a = b
    ADD = 5, W, R, R  # a = b + c
    MULTIPLY = 6, W, R, R  # a = b * c
    FLOOR_DIVIDE = 7, W, R, R  # a = b // c, as in Python
    MODULO = 8, W, R, R  # a = b % c, as in Python
    MINIMUM = 9, W, R, R  # a = min(b, c), which is `and` on booleans
    MAXIMUM = 10, W, R, R  # a = max(b, c), which is `or` on booleans
    EQUAL = 11, W, R, R  # a = b == c
    LESS = 12, W, R, R  # a = b < c
    TO_FLOAT = 13, W, R  # a = float(b)
    TO_INTEGER = 14, W, R  # a = int(b), towards zero; fails on NaN or overflow
    FLOAT_ADD = 15, W, R, R  # a = b + c
    FLOAT_MULTIPLY = 16, W, R, R  # a = b * c
    FLOAT_DIVIDE = 17, W, R, R  # a = b / c, as in IEEE 754
    FLOAT_EQUAL = 18, W, R, R  # a = b == c
    FLOAT_LESS = 19, W, R, R  # a = b < c
    FLOAT_CALL = 20, W, Operand.FUNCTION, R  # a = libm[b](c, a): a holds any second argument
    DIMENSION = 21, W, Operand.INPUT, Operand.AXIS  # a = inputs[b].shape[c]
    LOAD = 22, W, B  # a = the 8 bytes at b
    INPUT = 23, N, Operand.INPUT  # a = the data of input b
    STATE = 24, N, Operand.STATE  # a = the data of state b
    OUTPUT = 25, N, Operand.OUTPUT  # a = a new array for output b, sized by its dimension registers
    RESERVE = 26, N, Operand.ARENA, R  # a = arena b, grown to c bytes; what it held may be lost
    OFFSET = 27, N, B, R  # a = b + c bytes
    SCRATCH = 28, R  # give each thread at least a bytes of scratch, for the rest of the call
    COPY = 29, B, B, R  # copy c bytes from b to a; the two are the same or do not overlap
    OP = 30, Operand.OPERATOR, Operand.ARGUMENTS  # run operator a
    OPN = 31, Operand.OPERATOR, Operand.COUNT, Operand.ARGUMENTS  # run operator a on b inputs
    LENGTH = 32, W, Operand.GROWING  # a = the rows that state b had when the call began
    GROW = 33, N, Operand.GROWING, R  # a = state b, moved if need be, with c rows as of RETURN
    EXTEND = 34, N, Operand.ARENA, R  # as RESERVE, but the arena keeps what this call put in it
    RANDOM_KEY = 35, B  # store two u64 at a: the model's seed, and the number of its next draw
    RANK = 36, W, Operand.RESIZABLE  # a = the rank of state b when the call began; -1 for None
    EXTENT = 37, W, Operand.RESIZABLE, Operand.STATE_AXIS  # a = its size along axis c, likewise
    SET_EXTENT = 38, Operand.RESIZABLE, Operand.STATE_AXIS, R  # c is state a's next size along b
    SET_RANK = 39, Operand.RESIZABLE, R  # as of RETURN, state a has its first b next sizes


class Instruction(NamedTuple):
    opcode: Opcode
    a: int = 0
    b: int = 0
    c: int = 0
