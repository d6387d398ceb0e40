import dataclasses
import re

from rushlight.format.executable.disassembler import disassemble
from rushlight.format.executable.opcodes import Instruction, Opcode
from tests.format.sample_program import DEBUG, EXECUTABLE, METHOD

KERNEL = "OP matmul_3f9a, (b6, b5, @fc.weight:panels) sizes=[r4] tiles=r4 grain=8"


def lines(executable, debug=None):
    return [re.sub(" +", " ", line).strip() for line in disassemble(executable, debug).split("\n")]


def test_operands_are_shown_by_name_and_constants_by_value():
    assert lines(EXECUTABLE, DEBUG) == [
        "method forward (scalars 8, buffers 10, arenas 1)",
        "0 DIMENSION r4, x, axis 0",
        "1 LESS r5, r4, 513",
        '2 CHECK r5, "batch is {r4}, but must be at most 512."',
        "3 MOVE r6, -0.5",
        "4 FLOAT_CALL r6, pow, -0.5",
        "5 INPUT b5, x",
        "6 OUTPUT b6, output[r4, 2]",
        "7 STATE b7, steps",
        "8 RESERVE b8, arena 0, 8",
        f"9 {KERNEL} ; linear in model.py:9 (fc)",
        f"10 {KERNEL}",
        "11 OPN concatenate, 2, b8 rows=r4 (b5: 8, b6: 2)",
        '12 OP mylib::nms, (mutated b5: float32[r4, 2], [2, -0.5], "größe", None) '
        "-> (b9: int64[r7])",
        "13 JUMP_UNLESS r5, -> 14",
        "14 RETURN",
    ]


def test_every_opcode_can_be_listed():
    method = dataclasses.replace(METHOD, instructions=tuple(map(Instruction, Opcode)))
    listing = lines(dataclasses.replace(EXECUTABLE, methods=(method,)))
    assert [line.split()[1] for line in listing[1:]] == [opcode.name for opcode in Opcode]
