"""Norms of matrices, and condition numbers."""

import math
from collections.abc import Sequence

from rushlight.compiler.graph import DType, Node, build
from rushlight.compiler.graph.build import apply, cast, where
from rushlight.compiler.lowering.matrices import precise, shorter_side
from rushlight.compiler.lowering.registry import rule
from rushlight.compiler.lowering.rules.linear_systems import inverse_with_info
from rushlight.compiler.lowering.rules.pointwise import is_nan
from rushlight.compiler.lowering.rules.reductions import accumulate, extreme, vector_norm
from rushlight.compiler.lowering.rules.spectra import singular_values
from rushlight.compiler.lowering.rules.views import matrices_last


def _largest(x: Node) -> Node:
    """Of rows that are not negative, and may be empty."""
    return apply("maximum", build.reduce("maximum", x, [-1], keep=False), 0)


@rule("linalg_matrix_norm linalg_matrix_norm.str_ord")
def matrix_norm(
    x: Node,
    order: float | str,
    dims: Sequence[int] = (-2, -1),
    keep: bool = False,
    dtype: DType | None = None,
) -> Node:
    if order == "fro":
        return vector_norm(x, 2, dims, keep, dtype)
    a = build.permute(cast(x, dtype or x.dtype), matrices_last(x, *dims))
    if isinstance(order, str):
        norm = accumulate("add", singular_values(a), -1)
    else:
        summed = -2 if abs(order) == 1 else -1
        terms = singular_values(a) if abs(order) == 2 else vector_norm(a, 1, summed)
        norm = _largest(terms) if order > 0 else extreme("minimum", terms, -1)
    axes = {dim % x.rank for dim in dims}
    kept = (1 if axis in axes else size for axis, size in enumerate(x.shape))
    return build.reshape(norm, kept) if keep else norm


@rule("nuclear_norm")
def nuclear_norm(x: Node, keep: bool) -> Node:
    return matrix_norm(x, "nuc", keep=keep)


@rule("nuclear_norm.dim")
def nuclear_norm_over(x: Node, dims: Sequence[int], keep: bool) -> Node:
    return matrix_norm(x, "nuc", dims, keep)


@rule("linalg_cond linalg_cond.p_str")
def condition_number(x: Node, order: float | str | None) -> Node:
    if shorter_side(x) == 0:
        return build.full(x.graph, x.shape[:-2], 0, x.dtype)
    if order in (None, 2, -2):
        values = singular_values(precise(x))
        most, least = extreme("maximum", values, -1), extreme("minimum", values, -1)
        return cast(least / most if order == -2 else most / least, x.dtype)
    assert order is not None
    inverse, info = inverse_with_info(x, False)
    product = matrix_norm(x, order) * matrix_norm(inverse, order)
    return where((info > 0) | is_nan(product), math.inf, product)
