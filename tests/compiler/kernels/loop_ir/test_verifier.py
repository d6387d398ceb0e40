"""Each kind of mistake in a schedule is named. That right kernels pass, every other test shows."""

import pytest

from rushlight import CompileError
from rushlight.compiler.graph import DType
from rushlight.compiler.kernels.loop_ir import LoopOp, VectorUnit, ir
from rushlight.compiler.kernels.loop_ir.builder import Builder
from rushlight.compiler.kernels.loop_ir.verifier import verify


def size(b):
    return b.pure(LoopOp.SIZE, (), DType.INT64, attribute=0)


def floats(b, lanes=4):
    return b.load(b.pure(LoopOp.SCRATCH, (), None), DType.FLOAT32, lanes)


def counter_after_its_loop(b):
    with b.count(0, size(b)) as counter:
        pass
    b.local(counter)


def load_after_its_branch(b):
    with b.when(size(b) < 3):
        value = floats(b)
    b.local(value)


def branch_on_a_vector(b):
    with b.when(floats(b) < 0):
        pass


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda b: b.apply(LoopOp.SQRT, size(b)), r"sqrt is F -> F, but has int64\[1\]"),
        (lambda b: floats(b) & floats(b), "and is I I -> I"),
        (lambda b: b.pure(LoopOp.ADD, (floats(b),), DType.FLOAT32, 4), "add is"),
        (lambda b: b.pure(LoopOp.ADD, (floats(b), floats(b, 8)), DType.FLOAT32, 4), "add is"),
        (lambda b: b.pure(LoopOp.LESS, (size(b), size(b)), DType.INT64), "less is"),
        (
            lambda b: b.pure(
                LoopOp.DOT_SHORT_PAIRS, (b.constant(1, DType.INT16, 4),) * 2, DType.INT32, 4
            ),
            "dot_short_pairs is",
        ),
        (lambda b: b.emit(ir.Store(size(b), floats(b))), "a store is"),
        (lambda b: b.emit(ir.Assign(b.local(0), floats(b))), "an assignment is"),
        (branch_on_a_vector, "a branch is"),
        (counter_after_its_loop, "uses a counter outside the scope"),
        (load_after_its_branch, "uses a load outside the scope"),
    ],
)
def test_invalid_ir_is_refused(write, message):
    builder = Builder(VectorUnit(16, 16, False))
    write(builder)
    with pytest.raises(CompileError, match=message):
        verify(builder.function)
