"""Small programs that several test files use."""

import numpy as np

from rushlight.format.executable.opcodes import Opcode
from rushlight.format.executable.program import ArgumentKind, HostArgument
from tests.runtime.assembly import Assembler, Code, tensor_argument

TABLE = np.arange(50, dtype=np.float32) * 3
LARGE_TABLE = np.arange(400_003, dtype=np.float32) * 3  # enough for its file to be mapped
EMPTY_LOG = np.empty((0, 2), np.float32)


def add_lookup(program: Assembler, name: str = "forward") -> None:
    """`table[ids] + x`, through an arena. The table is weight 0."""
    code = program.method(name)
    ids, [n] = code.input("ids", "int64", ["n"])
    x, [length] = code.input("x", "float32", ["n"])
    same = code.scalar(Opcode.EQUAL, length, n)
    text = ("x.shape[0] is ", length, ", but must equal n = ", n, ".")
    code.check(same, *text, site="add in model.py:12")
    rows = code.buffer(Opcode.RESERVE, code.new_arena(), code.size("float32", [n]))
    size = code.constant(len(TABLE))
    code.kernel("gather", n, [rows, 0, ids], [size], grain=8, site="embedding in model.py:11")
    code.kernel("add", n, [code.output("float32", [n]), rows, x], grain=8)


def lookup(table: np.ndarray = TABLE) -> Assembler:
    program = Assembler({"table": table})
    add_lookup(program)
    return program


def add_counter(program: Assembler, name: str = "forward") -> None:
    """`total += x; return total`, for the two floats of state 0."""
    code = program.method(name)
    x, _ = code.input("x", "float32", ["2"])
    total, two = code.buffer(Opcode.STATE, 0), code.constant(2)
    code.kernel("add", two, [total, total, x])
    code.output_copy(total, "float32", [two])


def counter() -> Assembler:
    program = Assembler({"total": np.array([10, 20], np.float32)}, states=["total"])
    add_counter(program)
    return program


def identity(dtype: str, shape: tuple[str, ...] = ("n",)) -> Assembler:
    program = Assembler()
    code = program.method()
    x, dimensions = code.input("x", dtype, shape)
    code.output_copy(x, dtype, dimensions)
    return program


def add_custom(program: Assembler, name: str = "forward") -> None:
    """`test::scale(x, 3)`, which gives one float32 vector."""
    code = program.method(name)
    x, dimensions = code.input("x", "float32", ["n"])
    factor = HostArgument(ArgumentKind.INTEGER, code.constant(3))
    code.host("test::scale", [tensor_argument(x, "float32", dimensions), factor], [("float32", 1)])


def custom() -> Assembler:
    program = Assembler()
    add_custom(program)
    return program


def add_endless_loop(program: Assembler, name: str = "forward") -> None:
    program.method(name).emit(Opcode.JUMP, 0)


def add_append(program: Assembler, name: str = "forward") -> Code:
    """`log = cat([log, x]); return log`, for the last state, whose rows are two floats."""
    code, state = program.method(name), len(program.states) - 1
    x, [rows, two] = code.input("x", "float32", ["n", "2"])
    before = code.scalar(Opcode.LENGTH, state)
    after = code.scalar(Opcode.ADD, before, rows)
    log = code.buffer(Opcode.GROW, state, after)
    tail = code.buffer(Opcode.OFFSET, log, code.size("float32", [before, two]))
    code.emit(Opcode.COPY, tail, x, code.size("float32", [rows, two]))
    code.output_copy(log, "float32", [after, two])
    return code


def log() -> Assembler:
    program = Assembler({"log": EMPTY_LOG}, states=["log"])
    add_append(program)
    return program


def everything() -> Assembler:
    """The methods lookup, count, custom, endless and append, over a table and two states."""
    weights = {"table": TABLE, "total": np.array([10, 20], np.float32), "log": EMPTY_LOG}
    program = Assembler(weights, states=["total", "log"])
    add_lookup(program, "lookup")
    add_counter(program, "count")
    add_custom(program, "custom")
    add_endless_loop(program, "endless")
    add_append(program, "append")
    return program
