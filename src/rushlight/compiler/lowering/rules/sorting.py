"""Sorting and order statistics."""

from functools import partial

from rushlight.compiler.graph import DType, Node, build, ops
from rushlight.compiler.graph.build import apply, cast, where
from rushlight.compiler.lowering.axes import require_at_most, resized, with_axis
from rushlight.compiler.lowering.promotion import Operand, as_tensor
from rushlight.compiler.lowering.registry import rule
from rushlight.compiler.lowering.rules.indexing import gather
from rushlight.compiler.lowering.rules.pointwise import interpolate, is_nan
from rushlight.compiler.lowering.rules.reductions import accumulate
from rushlight.compiler.lowering.rules.views import flatten
from rushlight.compiler.symbolic import Size


@rule("topk")
def top(x: Node, count: Size, dim: int, largest: bool, ordered: bool = True) -> tuple[Node, Node]:
    rows = build.move_axis(with_axis(x), dim, -1)
    keys = cast(rows, DType.UINT8 if x.dtype is DType.BOOL else x.dtype.computed)
    order = build.move_axis(x.graph.add(ops.ArgSort(count, largest), keys), -1, dim)
    order = order if x.rank else build.reshape(order, ())
    return gather(x, dim, order), order


@rule("sort")
def sort(x: Node, dim: int, descending: bool = False) -> tuple[Node, Node]:
    return top(x, with_axis(x).shape[dim], dim, descending)


@rule("sort.stable")
def stable_sort(x: Node, stable: bool | None, dim: int, descending: bool) -> tuple[Node, Node]:
    return sort(x, dim, descending)


def picked(x: Node, dim: int, keep: bool, order: Node, rank: Node) -> tuple[Node, Node]:
    """The element that has some rank in each row, and its position."""
    require_at_most(x.graph.facts, 1, order.shape[dim])
    index = gather(order, dim, build.expand(rank, resized(order.shape, dim, 1)))
    value = gather(with_axis(x), dim, index)
    if keep and x.rank:
        return value, index
    return build.squeeze(value, [dim]), build.squeeze(index, [dim])


@rule("kthvalue")
def kth_value(x: Node, k: Size, dim: int, keep: bool) -> tuple[Node, Node]:
    _, order = top(with_axis(x), k, dim, False)
    return picked(x, dim, keep, order, build.full(x.graph, (), k - 1, DType.INT64))


def _median(skip_nan: bool, x: Node, dim: int, keep: bool) -> tuple[Node, Node]:
    rows = with_axis(x)
    numbers = accumulate("add", ~is_nan(rows), dim, keep=True)
    rank = apply("shift_right", apply("maximum", numbers - 1, 0), 1)
    if not skip_nan:
        rank = where(numbers < rows.shape[dim], numbers, rank)  # NaNs sort last.
    return picked(x, dim, keep, sort(rows, dim)[1], rank)


def _median_of_all(skip_nan: bool, x: Node) -> Node:
    if x.type.elements == 0:
        missing = float("nan") if x.dtype.is_float else x.dtype.lowest
        return build.full(x.graph, (), missing, x.dtype)
    return _median(skip_nan, flatten(x), 0, False)[0]


def _quantile(
    skip_nan: bool, x: Node, q: Operand, dim: int | None, keep: bool, method: str
) -> Node:
    rows = flatten(x) if dim is None else build.move_axis(with_axis(x), dim, -1)
    require_at_most(x.graph.facts, 1, rows.shape[-1])
    given = as_tensor(x.graph, q, x.dtype)
    last = accumulate("add", ~is_nan(rows), -1, keep=True) - 1
    rank = flatten(given) * cast(apply("maximum", last, 0), x.dtype)
    if not skip_nan:
        rank = where(last < rows.shape[-1] - 1, rows.shape[-1] - 1, rank)
    rounding = {"lower": "floor", "higher": "ceil", "nearest": "round"}.get(method)
    ordered = sort(rows, -1)[0]
    below = apply(rounding or "floor", rank)
    result = gather(ordered, -1, cast(below, DType.INT64))
    if rounding is None:
        above = gather(ordered, -1, cast(apply("ceil", rank), DType.INT64))
        result = interpolate(result, above, 0.5 if method == "midpoint" else rank - below)
    if dim is None or not x.rank:
        shape = (1,) * x.rank if keep else ()
        return build.reshape(result, (*given.shape, *shape))
    kept = resized(x.shape, dim, *[1] * keep)
    return build.reshape(build.move_axis(result, -1, 0), (*given.shape, *kept))


for _prefix in ("", "nan"):
    rule(f"{_prefix}median.dim")(partial(_median, bool(_prefix)))
    rule(f"{_prefix}median")(partial(_median_of_all, bool(_prefix)))
    rule(f"{_prefix}quantile {_prefix}quantile.scalar")(partial(_quantile, bool(_prefix)))
