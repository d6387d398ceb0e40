"""Element types, and PyTorch's rules for mixing them."""

from collections.abc import Callable
from functools import reduce
from typing import TypeAlias

from rushlight.compiler.graph import DType, Graph, Node, build
from rushlight.compiler.lowering.axes import broadcastable
from rushlight.compiler.symbolic import Kind, Scalar, expr

Operand: TypeAlias = Node | Scalar

_BY_WIDTH = list(DType)
# Neither of such a pair holds all the values of the other.
_WIDENED = {(DType.UINT8, DType.INT8): DType.INT16, (DType.FLOAT16, DType.BFLOAT16): DType.FLOAT32}
_OF_NUMBERS = {Kind.BOOLEAN: DType.BOOL, Kind.INTEGER: DType.INT64, Kind.FLOAT: DType.FLOAT32}


def promote_types(a: DType, b: DType) -> DType:
    narrower, wider = sorted((a, b), key=_BY_WIDTH.index)
    if wider.is_complex:
        return promote_types(a.real, b.real).complex
    return _WIDENED.get((narrower, wider), wider)


def _category(dtype: DType) -> int:
    return 3 if dtype.is_complex else 2 if dtype.is_float else int(dtype.is_integer)


def _of_number(number: Scalar | complex) -> DType:
    return DType.COMPLEX64 if isinstance(number, complex) else _OF_NUMBERS[expr.kind_of(number)]


def result_type(*operands: Operand) -> DType:
    """Tensors of rank 0, and after them numbers, count only if they are of a higher category."""
    tensors = [x for x in operands if isinstance(x, Node)]
    tiers = (
        [x.dtype for x in tensors if x.rank],
        [x.dtype for x in tensors if not x.rank],
        [_of_number(x) for x in operands if not isinstance(x, Node)],
    )
    dtypes = [reduce(promote_types, tier) for tier in tiers if tier]
    highest = max(dtypes, key=_category)
    # What makes floats complex leaves their precision as it is.
    return next(x for x in dtypes if _category(x) >= 2).complex if highest.is_complex else highest


def float_type(*operands: Operand) -> DType:
    dtype = result_type(*operands)
    return dtype if dtype.real.is_float else DType.FLOAT32


def sum_type(x: Node, dtype: DType | None) -> DType:
    return dtype or (x.dtype if x.dtype.real.is_float else DType.INT64)


def as_tensor(graph: Graph, x: Operand, dtype: DType) -> Node:
    return build.cast(x, dtype) if isinstance(x, Node) else build.full(graph, (), x, dtype)


def widen(x: Node) -> Node:
    """`x` in the type that it is computed in."""
    return build.cast(x, x.dtype.computed)


def converted(dtype: DType, *operands: Operand) -> list[Node]:
    """The operands as tensors of one type that broadcast together."""
    graph = next(x.graph for x in operands if isinstance(x, Node))
    return broadcastable(*(as_tensor(graph, x, dtype) for x in operands))


def compute(function: Callable[..., Node], dtype: DType, *operands: Operand) -> Node:
    """A formula from operands of `dtype` to a result of it, with no half precision in between."""
    return build.cast(function(*map(widen, converted(dtype, *operands))), dtype)


def compute_with_factor(function: Callable[..., Node], dtype: DType, *operands: Operand) -> Node:
    """As `compute`, but a last operand that is one number is not rounded to half precision.

    That is how PyTorch multiplies and divides, though not how it adds.
    """
    *others, factor = operands
    graph = next(x.graph for x in operands if isinstance(x, Node))
    if isinstance(factor, Node) and factor.rank:
        factor = build.cast(factor, dtype)
    stored = (as_tensor(graph, x, dtype) for x in others)
    return build.cast(function(*converted(dtype.computed, *stored, factor)), dtype)
