"""The schedule that turns rows into the records of an integer product.

for each tile: a row
    for each group in it:
        scale = the least that keeps every 16-bit sum of the product from overflowing
        record = round(group / scale), scale, and offsets
"""

from rushlight.compiler.graph import DType
from rushlight.compiler.graph.ops import quantised
from rushlight.compiler.graph.ops.quantised import GROUP, ROW_CODE_LIMIT, zero_code
from rushlight.compiler.kernels.elementwise.index_functions import Body, Tiling
from rushlight.compiler.kernels.elementwise.pointwise import element_work, grain
from rushlight.compiler.kernels.loop_ir import LoopOp, Value, ir
from rushlight.compiler.symbolic import expr

WORK = 12  # vector instructions for each vector of elements


def _shared_sums(x: Value) -> Value:
    """Over each set of elements whose products share a 16-bit sum, twice in neighbouring lanes."""
    shuffle = x.builder.shuffle
    while (half := x.lanes // 2) >= 8:
        x = shuffle(x, x, range(half)) + shuffle(x, x, range(half, 2 * half))
    return x + shuffle(x, x, [lane ^ 1 for lane in range(x.lanes)])


def quantise_rows(body: Body) -> Tiling:
    (x,), (*rows, groups, _) = body.root.operands, body.root.shape
    with body.grid(rows) as row:
        total = body.local(0, DType.FLOAT32)
        with body.count(0, body.value(groups)) as counter:
            column = body.bind(counter * GROUP, x.shape[-1], GROUP)
            values = body.coerce(body.element(x, (*row, column)), DType.FLOAT32, GROUP)
            # Twice the larger of a set's positive sum and its negative one.
            doubled = _shared_sums(abs(values)) + abs(_shared_sums(values))
            peak = body.across(Value.at_least, doubled).at_least(quantised.LEAST_PEAK)
            codes = body.apply(LoopOp.ROUND, values * (2 * ROW_CODE_LIMIT / peak))
            code_sum = body.across(Value.__add__, codes)
            # The maximum may drop a NaN, but the sum keeps it.
            scale = peak * (0.5 / ROW_CODE_LIMIT) + code_sum * 0
            total.set(total.get() + code_sum * scale)
            record = body.locate(body.result, (*row, body.bind(counter, groups), 0))[0]
            body.emit(ir.Store(record, codes.to(DType.INT32).to(DType.INT8)))
            for word, number in (
                (quantised.SCALE_WORD, scale),
                (quantised.GROUP_OFFSET_WORD, code_sum * scale * -zero_code(4)),
                (quantised.ROW_OFFSET_WORD, total.get() * -zero_code(8)),
            ):
                body.emit(ir.Store(body.offset(record, word, DType.INT32), number))
    return Tiling(expr.product(rows), grain((element_work(body) + WORK) * x.shape[-1]))
