"""Each instruction does what the opcode table says."""

import itertools
import math
import operator
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from rushlight import RunError, ShapeError
from rushlight.format.executable.abi import ALIGNMENT, LIBM, KernelStatus
from rushlight.format.executable.opcodes import Instruction, Opcode
from rushlight.format.executable.program import Failure, Output
from tests.runtime import samples
from tests.runtime.assembly import Assembler

INTEGERS = [0, 1, -1, 4, -4, 9, -9, 2**32, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 1.5, -2.75, 1e308, math.inf, math.nan]


def scalar_function(opcode, arity, takes, gives):
    program = Assembler()
    code = program.method()
    operands = [code.number(name, takes) for name in "ab"[:arity]]
    code.output_scalar(code.scalar(opcode, *operands, site="size in model.py:3"), gives)
    return program.load()


@pytest.mark.parametrize(
    ("opcode", "function"),
    [
        (Opcode.ADD, operator.add),
        (Opcode.MULTIPLY, operator.mul),
        (Opcode.FLOOR_DIVIDE, operator.floordiv),
        (Opcode.MODULO, operator.mod),
        (Opcode.MINIMUM, min),
        (Opcode.MAXIMUM, max),
        (Opcode.EQUAL, operator.eq),
        (Opcode.LESS, operator.lt),
    ],
)
def test_integer_arithmetic_is_pythons_or_an_error(opcode, function):
    model = scalar_function(opcode, 2, "int64", "int64")
    for a, b in itertools.product(INTEGERS, repeat=2):
        if b == 0 and opcode in (Opcode.FLOOR_DIVIDE, Opcode.MODULO):
            with pytest.raises(RunError, match=r"divided by zero\.\n  In size in model\.py:3\.$"):
                model(a, b)
        elif -(2**63) <= function(a, b) < 2**63:
            assert model(a, b) == function(a, b)
        else:
            with pytest.raises(RunError, match="overflows 64 bits"):
                model(a, b)


@pytest.mark.parametrize(
    ("opcode", "function", "gives"),
    [
        (Opcode.FLOAT_ADD, np.add, "float64"),
        (Opcode.FLOAT_MULTIPLY, np.multiply, "float64"),
        (Opcode.FLOAT_DIVIDE, np.divide, "float64"),
        (Opcode.FLOAT_EQUAL, np.equal, "int64"),
        (Opcode.FLOAT_LESS, np.less, "int64"),
    ],
)
def test_float_arithmetic_is_ieee(opcode, function, gives):
    model = scalar_function(opcode, 2, "float64", gives)
    with np.errstate(all="ignore"):
        for a, b in itertools.product(FLOATS, repeat=2):
            np.testing.assert_equal(model(a, b).item(), function(a, b).item())


def test_conversions_round_towards_zero_and_refuse_what_does_not_fit():
    assert scalar_function(Opcode.TO_FLOAT, 1, "int64", "float64")(2**53 + 1) == 2.0**53
    model = scalar_function(Opcode.TO_INTEGER, 1, "float64", "int64")
    assert [model(x) for x in (2.9, -2.9, -(2.0**63))] == [2, -2, -(2**63)]
    for value in (math.nan, math.inf, 2.0**63):
        with pytest.raises(RunError, match="does not fit"):
            model(value)


@pytest.mark.parametrize("name", LIBM)
def test_the_libm_table_is_in_the_order_that_the_compiler_uses(name):
    program = Assembler()
    code = program.method()
    x, y = code.number("x", "float64"), code.number("y", "float64")
    code.emit(Opcode.FLOAT_CALL, y, LIBM.index(name), x)
    code.output_scalar(y, "float64")
    function = round if name == "nearbyint" else getattr(math, name)
    first = 1.6 if name == "acosh" else 0.6
    arguments = (first, 0.25) if name in ("atan2", "pow", "fmod", "hypot") else (first,)
    assert program.load()(first, 0.25) == pytest.approx(function(*arguments), rel=1e-13)


def test_jumps_make_a_loop():
    program = Assembler()
    code = program.method()
    n = code.number("n")
    i, total = (code.scalar(Opcode.MOVE, code.constant(0)) for _ in range(2))
    top = len(code.instructions)
    code.emit(Opcode.JUMP_UNLESS, code.scalar(Opcode.LESS, i, n), top + 5)
    code.emit(Opcode.ADD, total, total, i)
    code.emit(Opcode.ADD, i, i, code.constant(1))
    code.emit(Opcode.JUMP, top)
    code.output_scalar(total)
    model = program.load()
    assert [model(n) for n in (100_000, 0, 4)] == [sum(range(100_000)), 0, 6]


def test_branches_may_make_one_output_but_some_branch_must():
    program = Assembler()
    code = program.method()
    size = code.new_scalar()
    code.outputs.append(Output("y", "uint8", (size,)))
    for name, length in (("a", 3), ("b", 5)):
        code.emit(Opcode.JUMP_UNLESS, code.number(name), len(code.instructions) + 3)
        code.emit(Opcode.MOVE, size, code.constant(length))
        code.buffer(Opcode.OUTPUT, 0)
    model = program.load(threads=1, memory_limit=64 + 5)
    assert [model(*flags).shape for flags in ((1, 0), (0, 1), (1, 1))] == [(3,), (5,), (5,)]
    with pytest.raises(RunError, match="forward returned without making y"):
        model(0, 0)


def test_failures_name_their_source_and_leave_the_model_usable():
    model = samples.lookup().load()
    with pytest.raises(ShapeError) as caught:
        model([1, 2], [0.0])
    assert str(caught.value) == (
        "x.shape[0] is 1, but must equal n = 2.\n  Required by add in model.py:12."
    )
    with pytest.raises(RunError) as caught:
        model([1, 30600], [0.0, 0.0])
    assert str(caught.value) == (
        "index 30600 is out of range for a dimension of size 50.\n  In embedding in model.py:11."
    )
    assert model([1, 2], [0.5, 0.5]).tolist() == [3.5, 6.5]


def test_a_check_without_a_site_is_only_its_message():
    program = Assembler()
    code = program.method()
    code.check(code.number("n"), "100% sure: %s", failure=Failure.RUN)
    with pytest.raises(RunError, match=r"^100% sure: %s$"):
        program.load()(0)


@pytest.mark.parametrize(
    ("status", "text"),
    [
        (KernelStatus.DIVISION_BY_ZERO, "divided by zero"),
        (KernelStatus.BAD_OFFSET, "row offset 7 .* between 0 and 9"),
        (77, "status 77"),
    ],
)
def test_each_kernel_status_has_a_message(status, text):
    program = Assembler()
    code = program.method()
    code.kernel("fail", code.number("tiles"), [], [code.constant(status)])
    model = program.load(threads=2)
    assert model(0) == ()
    for tiles in (1, 100):
        with pytest.raises(RunError, match=text):
            model(tiles)


@pytest.mark.parametrize("rows", [0, 1, 20_000])
def test_concatenations_of_different_counts_share_an_operator(rows):
    program = Assembler()
    code = program.method()
    (a, [n, a_width]), (b, [_, b_width]) = (code.input(k, "uint8", ["n", k]) for k in "ab")
    for parts in ([(a, a_width), (b, b_width)], [(b, b_width), (a, a_width), (b, b_width)]):
        width = code.constant(0)
        for _, part_width in parts:
            width = code.scalar(Opcode.ADD, width, part_width)
        code.concatenate(code.output("uint8", [n, width]), n, parts)
    x, y = (np.random.default_rng(w).integers(256, size=(rows, w), dtype="u1") for w in (5, 12))
    two, three = program.load(threads=2)(x, y)
    assert len(program.operators) == 1
    np.testing.assert_array_equal(two, np.hstack([x, y]))
    np.testing.assert_array_equal(three, np.hstack([y, x, y]))


def test_offsets_address_parts_of_a_buffer():
    program = Assembler({"table": samples.TABLE})
    code = program.method()
    start = code.buffer(Opcode.OFFSET, 0, code.size("float32", [code.number("start")]))
    code.output_copy(start, "float32", [code.constant(3)])
    np.testing.assert_array_equal(program.load()(7), samples.TABLE[7:10])


def test_methods_keep_their_own_constants():
    program = Assembler()
    for value in (3, 4):
        code = program.method(f"give_{value}")
        code.output_scalar(code.constant(value))
    methods = program.load().methods
    assert [methods[f"give_{value}"]() for value in (3, 4, 3)] == [3, 4, 3]


def reserving():
    program = Assembler()
    code = program.method()
    for name in ("first", "second"):
        code.buffer(Opcode.RESERVE, code.new_arena(), code.number(name))
    code.output("uint8", [code.number("output")])
    return program


def test_the_memory_limit_counts_this_call_and_not_earlier_ones():
    model = reserving().load(threads=1, memory_limit=1000)
    for sizes in ((900, 0, 0), (0, 900, 0), (0, 0, 900), (300, 300, 300)):
        assert model(*sizes).size == sizes[2]
    for sizes in ((500, 500, 0), (0, 500, 500)):
        with pytest.raises(RunError, match=r"at least 1064 bytes .* memory_limit is 1000"):
            model(*sizes)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_memory_of_one_large_call_is_given_back_during_small_ones():
    def mapped():
        return int(re.findall(r"VmSize:\s+(\d+)", Path("/proc/self/status").read_text())[0]) << 10

    model, large = reserving().load(threads=1), 1 << 30
    before = mapped()
    for _ in range(300):  # Sizes that alternate keep their arena.
        model(large, 0, 0)
        model(10, 0, 0)
        assert mapped() > before + large // 2
    for _ in range(512):
        model(10, 0, 0)
    assert mapped() < before + large // 2


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_blocks_that_each_fit_the_machine_are_refused_if_together_they_do_not():
    kilobytes = re.findall(r"(?:Mem|Swap)Total: +(\d+)", Path("/proc/meminfo").read_text())
    third = sum(map(int, kilobytes)) * 1024 // 3 + 1
    with pytest.raises(RunError, match="out of memory"):
        reserving().load()(third, third, third)


@pytest.mark.parametrize(
    ("sizes", "text"),
    [
        ((2**60, 0, 0), "out of memory"),
        ((0, 0, 2**63 - 1), "out of memory"),
        ((-1, 0, 0), "negative size -1"),
        ((0, 0, -1), r"impossible shape \[-1\]"),
    ],
)
def test_impossible_sizes_are_run_errors(sizes, text):
    model = reserving().load()
    with pytest.raises(RunError, match=text):
        model(*sizes)
    assert model(8, 8, 8).ctypes.data % ALIGNMENT == 0


def test_a_profile_times_each_operator_and_gives_the_registers():
    program = samples.counter()
    instructions: list[Instruction] = program.methods[0].instructions
    timings, scalars = program.load()._profile("forward", ([1, 2],), {})
    assert [instructions[i].opcode for i, _, _ in timings] == [Opcode.OP, Opcode.COPY]
    times = [time for _, *span in timings for time in span]
    assert times == sorted(times)
    assert scalars[instructions[0].a] == 2
