"""Binds the dimensions from the inputs and checks the constraints, with messages that explain."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rushlight.compiler.bytecode.assembler import Assembler, Slot
from rushlight.compiler.symbolic import Constraint, Expr, Kind, Op, expr, is_fresh
from rushlight.compiler.symbolic.binding import Dimension, Linear, in_solving_order
from rushlight.format.executable.opcodes import Opcode
from rushlight.format.executable.program import Failure

MAX_LISTED = 6  # symbols whose values one message gives
ASSERTION_FAILED = "An assertion of the model failed."  # for one that has no message


class Prologue:
    def __init__(self, code: Assembler) -> None:
        self.code = code
        self.origins: dict[Expr, str] = {}  # where each symbol's value came from

    def bind_dimensions(self, dimensions: Sequence[Dimension[Slot]]) -> None:
        # A dimension that is a plain name sets that name, wherever it stands.
        ordered = sorted(
            dimensions,
            key=lambda d: not (isinstance(d.declared, Expr) and d.declared.op is Op.SYMBOL),
        )
        for dimension, form in in_solving_order(ordered, self.code.known):
            if form is None:
                self._compare(*dimension)
            else:
                self._bind(*dimension, form)

    def _compare(self, place: str, size: expr.Size, actual: Slot) -> None:
        code = self.code
        wanted = [size] if isinstance(size, int) else [f"{size} = ", size, self._set_by(size)]
        same = code.result_of(Opcode.EQUAL, actual, code.scalar(size))
        verb = "be" if isinstance(size, int) else "equal"
        code.check(same, Failure.SHAPE, f"{place} is ", actual, f", but must {verb} ", *wanted, ".")

    def _bind(self, place: str, size: expr.Size, actual: Slot, form: Linear) -> None:
        code, (symbol, factor, rest) = self.code, form
        if size is symbol:
            self.origins[symbol], code.known[symbol] = place, actual
            return
        self.origins[symbol] = f"from {place} = {size}"
        given = expr.symbol(f"{place}#")
        code.known[given] = actual
        excess = given - rest
        fits = expr.both(expr.equal(excess % factor, 0), expr.at_most(0, excess // factor))
        others = self._values(expr.symbols_in(rest), ", where ")
        code.check(
            fits,
            Failure.SHAPE,
            f"{place} is ",
            actual,
            f", but must equal {size} for a whole number {symbol} >= 0",
            *others,
            ".",
        )
        code.known[symbol] = code.scalar(excess // factor)

    def _set_by(self, size: expr.Size) -> str:
        origins = [
            self.origins[s].removeprefix("from ")
            for s in expr.symbols_in(size)
            if s in self.origins
        ]
        return f" (set by {' and '.join(origins[:MAX_LISTED])})" if origins else ""

    def _values(self, symbols: Iterable[Expr], opening: str = "") -> Iterator[Any]:
        for number, symbol in enumerate(
            [s for s in symbols if s.kind is Kind.INTEGER][:MAX_LISTED]
        ):
            origin = self.origins.get(symbol, "from the data")
            yield f"{' and ' if number else opening}{symbol} is "
            yield symbol
            yield "" if origin == symbol.name else f" ({origin})"

    def check_ready(
        self, constraints: list[Constraint], failure: Failure, is_body: bool
    ) -> list[Constraint]:
        """Checks those whose symbols are all known by now, and gives the others."""
        code, waiting = self.code, []
        for constraint in constraints:
            condition, message = constraint.condition, constraint.message
            if not code.knows(condition):
                waiting.append(constraint)
                continue
            code.site = constraint.site
            said = [x if isinstance(x, str) or code.knows(x) else "?" for x in message or ()]
            if message is not None and (is_body or any(map(is_fresh, expr.symbols_in(condition)))):
                code.check(condition, Failure.RUN, *(said or [ASSERTION_FAILED]))
            else:
                said += ["\n  "] if said else []
                code.check(condition, failure, *said, *self._explain(condition), ".")
        return waiting

    def _explain(self, condition: Expr) -> list[Any]:
        match condition.op, condition.args:
            case Op.AT_MOST, (Expr(op=Op.SYMBOL) as symbol, int(limit)):
                return [*self._values([symbol]), f", but must be at most {limit}"]
            case Op.AT_MOST, (int(limit), Expr(op=Op.SYMBOL) as symbol):
                return [*self._values([symbol]), f", but must be at least {limit}"]
            case Op.EQUAL, (
                Expr(op=Op.MODULO, args=(Expr(op=Op.SYMBOL) as symbol, int(factor))),
                0,
            ):
                return [*self._values([symbol]), f", but must be a multiple of {factor}"]
            case Op.EQUAL, sides if expr.kind_of(sides[0]) is Kind.INTEGER:
                order = list(self.origins)
                plain = [x for x in sides if isinstance(x, Expr) and x.op is Op.SYMBOL]
                if plain:
                    symbol = max(
                        plain,
                        key=lambda s: (
                            len(order) if is_fresh(s) or s not in order else order.index(s)
                        ),
                    )
                    other = sides[sides[0] is symbol]
                    wanted = (
                        [f"be {other}"]
                        if isinstance(other, int)
                        else [f"equal {other} = ", other, self._set_by(other)]
                    )
                    return [*self._values([symbol]), ", but must ", *wanted]
        values = list(self._values(expr.symbols_in(condition)))
        return [*values, f", but {condition} must hold"] if values else [f"{condition} must hold"]
