"""The loop IR that the builder and the index functions write, as it is printed."""

from textwrap import dedent

from rushlight.compiler.bytecode.execution_plan import ExecutionPlan
from rushlight.compiler.graph import DType, build
from rushlight.compiler.kernels.loop_ir import Buffer, LoopOp, VectorUnit
from rushlight.compiler.kernels.loop_ir.builder import Builder
from rushlight.compiler.kernels.loop_ir.nest import Nest
from rushlight.compiler.kernels.loop_ir.printer import format_function
from rushlight.compiler.kernels.lower import lower
from rushlight.compiler.symbolic import Facts, expr
from tests.compiler.sketch import sketch

UNIT = VectorUnit(16, 16, False)


def lowered(write, names):
    (launch,) = ExecutionPlan(sketch(write, names)).launches()
    return format_function(lower(launch.kernel, UNIT).function)


def test_a_pure_value_is_made_once_outside_the_loops_that_it_does_not_depend_on():
    builder = Builder(UNIT)
    size = builder.pure(LoopOp.SIZE, (), DType.INT64, attribute=0)
    with builder.count(0, size) as row, builder.count(0, 8) as column:
        builder.local(row * (size + 1) + column + row * (size + 1) * 1 + 0)
    assert format_function(builder.function) == dedent("""\
        %0: int64 = size(0)
        %1: int64 = add(%0, 1)
        for %2 in range(0, %0, 1):
          %3: int64 = multiply(%2, %1)
          for %4 in range(0, 8, 1):
            %5: int64 = add(%3, %4)
            %6: int64 = add(%5, %3)
            v0 = %6""")


def test_a_vector_loop_ends_in_a_masked_step():
    n = expr.symbol("n")
    nest = Nest(UNIT, Facts(), [n])
    buffer = Buffer(nest.pure(LoopOp.BUFFER, (), None, attribute=0), DType.FLOAT32, (n,))
    for i in nest.vectors(n, 4):
        nest.put(buffer, (i,), nest.get(buffer, i) * 2)
    assert format_function(nest.function) == dedent("""\
        %0: int64 = size(0)
        %1: address = buffer(0)
        %2: int64 = and(%0, -4)
        for %3 in range(0, %2, 4):
          %4: address = offset(%1, %3, 4)
          %5: float32 x 4 = load(%4)
          %6: float32 x 4 = multiply(%5, 2.0)
          store %6 at %4
        %7: bool = less(%2, %0)
        %8: int64 = subtract(%0, %2)
        %9: bool = less(4, %8)
        %10: int64 = select(%9, 4, %8)
        %11: int32 = convert(%10)
        %12: address = offset(%1, %2, 4)
        if %7:
          %13: int32 x 4 = broadcast(%11)
          %14: bool x 4 = less(ramp, %13)
          %15: float32 x 4 = load(%12, %14)
          %16: float32 x 4 = multiply(%15, 2.0)
          store %16 at %12 where %14""")


def test_reshapes_cost_no_division_and_no_gather():
    def write(g, m, n):
        return build.reshape(g.input(m, n, 6), [n, 2, 3 * m]) * 2

    text = lowered(write, "m n")
    assert "load(" in text and "quotient" not in text and "gather" not in text


def test_rows_that_fill_whole_vectors_need_no_mask():
    text = lowered(lambda g, n: g.input(n, 64) + g.input(64), "n")
    assert "float32 x 4 = add" in text and " where " not in text


def test_positions_that_are_known_to_be_in_range_are_not_checked():
    assert "fail" not in lowered(
        lambda g, n: build.gather(g.input(n + 1), 0, build.iota(g, n)), "n"
    )
    assert "fail INDEX_OUT_OF_RANGE" in lowered(
        lambda g, n: build.gather(g.input(n), 0, build.iota(g, n) + 1), "n"
    )
