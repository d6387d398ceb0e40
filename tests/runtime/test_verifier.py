"""A program with an index out of range is refused at load, even with the right checksums."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

import rushlight
from rushlight import FormatError
from rushlight.format.executable.abi import LIBM, MAX_RANK
from rushlight.format.executable.opcodes import Instruction, Opcode, Operand
from rushlight.format.executable.program import (
    VARIADIC,
    ArgumentKind,
    Failure,
    HostArgument,
    HostCall,
    HostResult,
    Input,
    Message,
    Output,
    State,
)
from rushlight.format.executable.signature import Flat, Signature
from tests.runtime import samples
from tests.runtime.assembly import CONSTANT_REGISTERS, tensor_argument

FAR = 10_000
RETURN = Instruction(Opcode.RETURN)


def load(method_changes=None, **changes):
    """Load `samples.everything()`, with changes to its first method or to the whole."""
    program = samples.everything()
    executable = replace(program.executable(), **changes)
    first = replace(executable.methods[0], **(method_changes or {}))
    data = program.to_bytes(replace(executable, methods=(first, *executable.methods[1:])))
    return rushlight.load(data, operators={"test::scale": print})


def valid_range(kind):
    executable = samples.everything().executable()
    method = executable.methods[0]
    return {
        Operand.READ: range(method.scalars),
        Operand.WRITE: range(CONSTANT_REGISTERS, method.scalars),
        Operand.BUFFER: range(method.buffers),
        Operand.NEW_BUFFER: range(len(executable.weights), method.buffers),
        Operand.INPUT: range(len(method.inputs)),
        Operand.AXIS: range(1),
        Operand.OUTPUT: range(len(method.outputs)),
        Operand.STATE: range(len(executable.states) + 1),
        Operand.GROWING: range(1, 3),
        Operand.RESIZABLE: range(2, 3),
        Operand.STATE_AXIS: range(MAX_RANK),
        Operand.ARENA: range(method.arenas),
        Operand.MESSAGE: range(len(method.messages)),
        Operand.TARGET: range(2),
        Operand.FUNCTION: range(len(LIBM)),
        None: range(1),
    }[kind]


@pytest.mark.parametrize("opcode", [o for o in Opcode if Operand.OPERATOR not in o.operands])
def test_each_operand_is_accepted_up_to_its_bounds_and_no_further(opcode):
    ranges = [valid_range(kind) for kind in (*opcode.operands, None, None, None)[:3]]
    highest = [valid[-1] for valid in ranges]
    states = (*samples.everything().executable().states, State("cache", 0, resizable=True))
    for operands in (highest, [valid[0] for valid in ranges]):
        assert load(only(opcode, *operands), states=states).methods
    for position, valid in enumerate(ranges):
        for value in (valid.stop, (valid.start - 1) % 2**32):
            operands = [*highest[:position], value, *highest[position + 1 :]]
            with pytest.raises(FormatError, match="instruction 0 of lookup, an operand is out of"):
                load(only(opcode, *operands), states=states)


def only(*words):
    return {"instructions": (Instruction(*words), RETURN)}


def host_call(*arguments, results=()):
    return {"host_calls": (HostCall(arguments, results),)}


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        (only(len(Opcode)), "opcode is unknown"),
        (only(Opcode.OP, FAR), "operand is out of range"),
        (only(Opcode.OP, 0, 2**32 - 1), "arguments are out of range"),
        (only(Opcode.OP, 2, 0), "host call is out of range"),
        (only(Opcode.OPN, 0, 3, 0), "OPN a variadic one"),
        ({"arguments": (0, 0, FAR, *[0] * 20)}, "not a register"),
        ({"arguments": (0, 0, 0, 0, 0, FAR, *[0] * 20)}, "not a register"),
        ({"instructions": ()}, "runs off its end"),
        ({"instructions": (Instruction(Opcode.JUMP_UNLESS),)}, "runs off its end"),
        ({"scalars": 1}, "too few registers"),
        ({"buffers": 1}, "too few registers"),
        ({"arenas": 2**31}, "too many registers"),
        ({"inputs": (Input("x", "float32", MAX_RANK + 1),)}, "input has a bad type or rank"),
        ({"inputs": (Input("x", "qint8", 1),)}, "input has a bad type or rank"),
        ({"outputs": (Output("y", "float32", (FAR,)),)}, "output has a bad type or shape"),
        ({"messages": (Message(Failure.RUN, ("a", "b"), (FAR,)),)}, "message is malformed"),
        ({"messages": (Message(Failure.RUN, ("a",), (0,)),)}, "message is malformed"),
        (host_call(HostArgument(ArgumentKind.FLOAT, FAR)), "bad argument"),
        (host_call(tensor_argument(3, "int8", [FAR])), "bad argument"),
        (host_call(tensor_argument(0, "int8", [], mutated=True)), "bad argument"),
        (host_call(HostArgument(ArgumentKind.LIST, 1)), "bad list"),
        (host_call(*(HostArgument(ArgumentKind.LIST, n) for n in (1, 0))), "bad list"),
        (host_call(results=(HostResult("int8", FAR, 3, ()),)), "bad result"),
        (host_call(results=(HostResult("int8", 0, 0, ()),)), "bad result"),
        (host_call(results=(HostResult("int8", 0, 3, (0,)),)), "bad result"),
        ({"signature": Signature((), Flat(5), (), ())}, "invalid signature"),
        ({"signature": SimpleNamespace(to_json=dict)}, "invalid signature"),
    ],
)
def test_an_invalid_method_is_refused(changes, text):
    with pytest.raises(FormatError, match=text):
        load(changes)


def test_invalid_tables_are_refused():
    executable = samples.everything().executable()
    [image], (first, *others) = executable.images, executable.operators
    for changes, text in [
        ({"states": (State("total", 3),)}, "names no weight"),
        ({"states": (State("total", 1, grows=True),)}, "does not start empty"),
        (
            {"states": (replace(executable.states[1], resizable=True),)},
            "both grows and is resizable",
        ),
        ({"images": ()}, "no code image"),
        ({"images": (replace(image, entries=(0,)),)}, "does not match the operator table"),
        ({"images": (replace(image, entries=(len(image.code), 0, 0)),)}, "outside its image"),
        ({"operators": (replace(first, inputs=-2), *others)}, "bad kind or arity"),
        ({"operators": (replace(first, inputs=VARIADIC), *others)}, "OP needs .* fixed arity"),
    ]:
        with pytest.raises(FormatError, match=text):
            load(**changes)
