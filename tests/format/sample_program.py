"""A small program, written out in full, that uses every table of the schema."""

import struct

import ml_dtypes
import numpy as np

from rushlight.format.executable.opcodes import Instruction, Opcode
from rushlight.format.executable.program import (
    VARIADIC,
    ArgumentKind,
    Debug,
    Executable,
    Failure,
    HostArgument,
    HostCall,
    HostResult,
    Image,
    Input,
    Message,
    Method,
    Operator,
    OperatorKind,
    Output,
    State,
    Weight,
)
from rushlight.format.executable.signature import Signature

DESCRIPTION = {
    "inputs": [{"name": "x", "dtype": "float32", "shape": ["batch", 3]}],
    "outputs": [{"name": "output", "dtype": "float32", "shape": ["batch", 2]}],
    "constraints": ["batch <= 512"],
}

METHOD = Method(
    name="forward",
    signature=Signature.from_json(
        {
            "parameters": [{"name": "x", "keyword_only": False, "tree": {"tensor": 0}}],
            "result": {"tensor": 0},
            "description": DESCRIPTION,
        }
    ),
    inputs=(Input("x", "float32", 2, mutated=True),),
    outputs=(Output("output", "float32", (4, 0)),),
    constants=(2, 513, struct.unpack("<q", struct.pack("<d", -0.5))[0], 8),
    scalars=8,
    buffers=10,
    arenas=1,
    instructions=(
        Instruction(Opcode.DIMENSION, 4, 0, 0),
        Instruction(Opcode.LESS, 5, 4, 1),
        Instruction(Opcode.CHECK, 5, 0),
        Instruction(Opcode.MOVE, 6, 2),
        Instruction(Opcode.FLOAT_CALL, 6, 20, 2),
        Instruction(Opcode.INPUT, 5, 0),
        Instruction(Opcode.OUTPUT, 6, 0),
        Instruction(Opcode.STATE, 7, 0),
        Instruction(Opcode.RESERVE, 8, 0, 3),
        Instruction(Opcode.OP, 0, 0),
        Instruction(Opcode.OP, 0, 0),
        Instruction(Opcode.OPN, 1, 2, 6),
        Instruction(Opcode.OP, 2, 0),
        Instruction(Opcode.JUMP_UNLESS, 5, 14),
        Instruction(Opcode.RETURN),
    ),
    arguments=(4, 3, 6, 5, 0, 4, 8, 4, 5, 3, 6, 0),
    messages=(Message(Failure.SHAPE, ("batch is ", ", but must be at most 512."), (4,)),),
    host_calls=(
        HostCall(
            (
                HostArgument(ArgumentKind.TENSOR, 5, "float32", (4, 0), mutated=True),
                HostArgument(ArgumentKind.LIST, 2),
                HostArgument(ArgumentKind.INTEGER, 0),
                HostArgument(ArgumentKind.FLOAT, 2),
                HostArgument(ArgumentKind.STRING, text="größe"),
                HostArgument(ArgumentKind.NONE),
            ),
            (HostResult("int64", 0, 9, (7,)),),
        ),
    ),
)

EXECUTABLE = Executable(
    methods=(METHOD,),
    operators=(
        Operator("matmul_3f9a", OperatorKind.KERNEL, 2, buffers=3, sizes=1),
        Operator("concatenate", OperatorKind.CONCATENATE, VARIADIC),
        Operator("mylib::nms", OperatorKind.HOST, 1),
    ),
    weights=(
        Weight("fc.weight:panels", "float32", (2, 3)),
        Weight("tied.weight", "float32", (6,)),
        Weight("steps", "int64", ()),
        Weight("scale", "bfloat16", (3,)),
        Weight("nothing", "bool", (0, 4)),
    ),
    states=(State("steps", 2),),
    images=(
        Image("x86-64-v3", ("x86-64", "avx2", "fma"), (16, 0, 0), bytes(range(40))),
        Image("aarch64", ("aarch64",), (0, 0, 0), b"\xc0\x03\x5f\xd6"),
    ),
    recipe=b'{"steps": []}',
    recipe_digest="ab" * 32,
)

DEBUG = Debug(
    sites=("", "linear in model.py:9 (fc)"),
    instruction_sites=((0,) * 9 + (1, 1) + (0,) * 4,),
    details={"note": [1, "two"]},
)


def weights(offset=0.0):
    """The first is not contiguous, and the second has the same bytes."""
    values = np.arange(6, dtype=np.float32) + np.float32(offset)
    return [
        np.asfortranarray(values.reshape(2, 3)),
        values,
        np.array(7, np.int64),
        np.array([0.5, 1.5, -2.0], ml_dtypes.bfloat16),
        np.zeros((0, 4), bool),
    ]
