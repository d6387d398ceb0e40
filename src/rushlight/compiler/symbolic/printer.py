"""Expressions as Python would spell them."""

from collections.abc import Callable

from rushlight.compiler.symbolic.dag import Op, Term, walk

SizePrinter = Callable[[Term | float], str]

_OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _ATOM = range(7)
_PRECEDENCE = {
    Op.OR: _OR,
    Op.AND: _AND,
    Op.EQUAL: _COMPARISON,
    Op.AT_MOST: _COMPARISON,
    Op.ADD: _SUM,
    Op.MULTIPLY: _PRODUCT,
    Op.FLOOR_DIVIDE: _PRODUCT,
    Op.MODULO: _PRODUCT,
    Op.DIVIDE: _PRODUCT,
}


class Printer:
    """Prints many expressions. `abbreviate` may give a short text to stand for a long one."""

    def __init__(self, abbreviate: Callable[[str], str | None]) -> None:
        self._abbreviate = abbreviate
        self._texts: dict[Term, tuple[str, int]] = {}

    def __call__(self, value: Term | float) -> str:
        for node in walk(value, self._texts):
            text, precedence = self._spell(node)
            short = None if node.op is Op.SYMBOL else self._abbreviate(text)
            self._texts[node] = (text, precedence) if short is None else (short, _ATOM)
        return self._operand(value, _OR)

    def _operand(self, value: Term | float, needed: int) -> str:
        text, precedence = self._texts[value] if isinstance(value, Term) else (repr(value), _ATOM)
        return text if precedence >= needed else f"({text})"

    def _spell(self, node: Term) -> tuple[str, int]:
        show = self._operand
        match node.op, node.args:
            case Op.SYMBOL, _:
                return node.name, _ATOM
            case Op.NOT, (Term(op=Op.EQUAL, args=(a, b)),):
                return f"{show(a, _SUM)} != {show(b, _SUM)}", _COMPARISON
            case Op.NOT, (a,):
                return f"not {show(a, _NOT)}", _NOT
            case Op.AT_MOST, (int() | float() as a, b):
                return f"{show(b, _SUM)} >= {a}", _COMPARISON
            case Op.ADD, (a, int() | float() as b) if b < 0:
                return f"{show(a, _SUM)} - {-b}", _SUM
            case Op.ADD, (a, Term(op=Op.MULTIPLY, args=(int(factor), b))) if factor < 0:
                scale = "" if factor == -1 else f"{-factor}*"
                return f"{show(a, _SUM)} - {scale}{self._factor(b)}", _SUM
            case Op.MULTIPLY, (int(a), b):
                return f"{'-' if a == -1 else f'{a}*'}{self._factor(b)}", _PRODUCT
            case Op.MULTIPLY, (a, b):
                return f"{self._factor(a)}*{self._factor(b)}", _PRODUCT
            case op, (a, b) if op in _PRECEDENCE:
                level = _PRECEDENCE[op]
                return f"{show(a, level)} {op.value} {show(b, level + 1)}", level
        arguments = ", ".join(show(arg, _OR) for arg in node.args)
        return f"{node.name or node.op.value}({arguments})", _ATOM

    def _factor(self, value: Term | float) -> str:
        is_product = isinstance(value, Term) and value.op is Op.MULTIPLY
        return self._operand(value, _PRODUCT if is_product else _ATOM)


class NamingPrinter(Printer):
    """Gives each long expression a name, so that the text stays linear in the size of the DAG."""

    def __init__(self, longest: int = 40) -> None:
        super().__init__(self._name)
        self._longest = longest
        self._count = 0
        self.definitions: list[str] = []  # for the caller to take and print

    def _name(self, text: str) -> str | None:
        if len(text) <= self._longest:
            return None
        name = f"${self._count}"
        self._count += 1
        self.definitions.append(f"{name} = {text}")
        return name


def format_size(value: Term | float) -> str:
    """For messages: a part too long to read is left out."""
    return Printer(lambda text: "…" if len(text) > 200 else None)(value)
