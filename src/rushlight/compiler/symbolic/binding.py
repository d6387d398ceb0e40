"""Finds the order in which declared dimensions give the values of their symbols."""

from collections.abc import Container, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from rushlight.compiler.symbolic import expr
from rushlight.compiler.symbolic.expr import Expr, Size
from rushlight.compiler.symbolic.facts import Facts
from rushlight.errors import ShapeError

Value = TypeVar("Value")


class Dimension(NamedTuple, Generic[Value]):
    place: str  # as in `ids.shape[1]`
    declared: Size
    actual: Value


class Linear(NamedTuple):
    """`slope*symbol + rest`, where `rest` does not depend on the symbol."""

    symbol: Expr
    slope: int
    rest: Size


def linear_in(size: Size, symbol: Expr) -> Linear | None:
    slope, rest = Facts().normal(size).split(symbol)
    if not slope.terms or not slope.is_constant or symbol in expr.symbols_in(rest.to_expr()):
        return None
    return Linear(symbol, int(slope.offset), rest.to_expr())


def in_solving_order(
    dimensions: Sequence[Dimension[Value]], known: Container[Expr]
) -> Iterator[tuple[Dimension[Value], Linear | None]]:
    """Each dimension with the one symbol that it sets, or with None if it only has to agree.

    The caller adds that symbol to `known` before it asks for the next.
    """
    while dimensions:
        later = []
        for dimension in dimensions:
            match [s for s in expr.symbols_in(dimension.declared) if s not in known]:
                case []:
                    yield dimension, None
                case [symbol] if form := linear_in(dimension.declared, symbol):
                    yield dimension, form
                case _:
                    later.append(dimension)
        if len(later) == len(dimensions):
            raise ShapeError(
                f"{later[0].place} is declared as {later[0].declared}, from which its names cannot "
                "be found. Each needs a dimension that is the name itself, or a multiple of it "
                "plus known sizes, such as 4*k or seq + 1."
            )
        dimensions = later
