"""Text that has dynamic numbers in it. It may be printed or raised, and be a key of a dict."""

import re
import string
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch

from rushlight.compiler.frontends.torch.internals import SYMBOLIC_NUMBERS, formula

_CONVERSIONS: dict[int, Callable[[Any], Any]] = {ord("r"): repr, ord("s"): str, ord("a"): ascii}
_PERCENT = re.compile(r"(%[-+ #0]*\d*(?:\.\d+)?[a-zA-Z%])")


class Field(NamedTuple):
    number: Any
    spell: Callable[[Any], str] = str  # for the plain number

    @property
    def kind(self) -> type:
        return self.number.node.pytype  # type: ignore[no-any-return]


class Text(str):
    """It reads as the formulas of its numbers. Whatever looks closer needs their values."""

    pieces: tuple[str | Field, ...]

    def __new__(cls, pieces: Iterable[str | Field]) -> "Text":
        pieces = tuple(pieces)
        spelt = (x if isinstance(x, str) else str(formula(x.number)) for x in pieces)
        self = super().__new__(cls, "".join(spelt))
        self.pieces = pieces
        return self

    def plain(self) -> str:
        return "".join(x if isinstance(x, str) else x.spell(x.kind(x.number)) for x in self.pieces)

    def __add__(self, other: str) -> str:
        return joined([self, other]) if isinstance(other, str) else NotImplemented

    def __radd__(self, other: str) -> str:
        return joined([other, self]) if isinstance(other, str) else NotImplemented

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, str):
            return False
        fields = [x for x in self.pieces if isinstance(x, Field)]
        if isinstance(other, Text) and str.__eq__(self, other):
            return True
        pattern = "".join(re.escape(x) if isinstance(x, str) else "(.+?)" for x in self.pieces)
        found = re.fullmatch(pattern, str.__str__(other), re.DOTALL)
        if not isinstance(other, Text) and found is None:
            return False
        is_whole = all(x.kind is int and x.spell is str for x in fields)
        is_parted = not re.search(r"\(\.\+\?\)[-\d\\]*\(\.\+\?\)", pattern)
        if isinstance(other, Text) or found is None or not is_whole or not is_parted:
            return self.plain() == other
        return all(
            re.fullmatch(r"0|-?[1-9]\d*", digits) and x.number == int(digits)
            for x, digits in zip(fields, found.groups(), strict=True)
        )

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.plain())


def _reading(name: str) -> Callable[..., Any]:
    return lambda text, *args, **kwargs: getattr(text.plain(), name)(*args, **kwargs)


for _name in ("__len__", "__getitem__", "__contains__", "__iter__", "__lt__", "__gt__", "__le__"):
    setattr(Text, _name, _reading(_name))
for _name in ("__ge__", "startswith", "endswith", "count", "find", "index", "isdigit", "split"):
    setattr(Text, _name, _reading(_name))
setattr(Text, "__bool__", lambda _: True)  # noqa: B010


def has_numbers(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(has_numbers, value))
    return isinstance(value, (Text, *SYMBOLIC_NUMBERS))


def joined(parts: Iterable[str | Field]) -> str:
    pieces = [x for part in parts for x in (part.pieces if isinstance(part, Text) else (part,))]
    return Text(pieces) if Field in map(type, pieces) else "".join(pieces)  # type: ignore[arg-type]


def spelt(value: Any, spell: Callable[[Any], str] = str) -> str:
    """What `spell` makes of a value that may hold dynamic numbers."""
    if isinstance(value, SYMBOLIC_NUMBERS):
        return Text([Field(value, str if spell is repr else spell)])
    if isinstance(value, Text):
        return value
    if type(value) not in (list, tuple, torch.Size) or not has_numbers(value):
        return spell(value)
    ends: dict[type, tuple[str, str]] = {
        list: ("[", "]"),
        tuple: ("(", ",)" if len(value) == 1 else ")"),
    }
    opening, closing = ends.get(type(value), ("torch.Size([", "])"))
    items = [x for item in value for x in (", ", spelt(item, repr))]
    return joined([opening, *items[1:], closing])


def formatted(value: Any, specification: str = "", conversion: int = -1) -> str:
    if conversion in _CONVERSIONS:
        value = spelt(value, _CONVERSIONS[conversion])
    if isinstance(value, torch.Tensor) and value.ndim == 0:
        value = value.item()
    elif isinstance(value, torch.Tensor):
        return joined(["a tensor of shape ", spelt(list(value.shape))])
    if specification in ("", "d") and has_numbers(value):
        return spelt(value)
    return spelt(value, lambda plain: format(plain, specification))


def interpolated(*parts: str | tuple[Any, int, str]) -> str:
    """An f-string."""
    return joined(x if isinstance(x, str) else formatted(x[0], x[2], x[1]) for x in parts)


def format_method(template: str, *args: Any, **kwargs: Any) -> Any:
    if not any(has_numbers(x) or isinstance(x, torch.Tensor) for x in (*args, *kwargs.values())):
        return NotImplemented
    formatter, positions = string.Formatter(), iter(range(len(args) + 1))

    def parts() -> Iterator[str]:
        for literal, name, specification, conversion in formatter.parse(template):
            yield literal
            if name is not None:
                name = f"{next(positions)}{name}" if name[:1] in ("", ".", "[") else name
                value = formatter.get_field(name, args, kwargs)[0]
                yield formatted(value, specification or "", ord(conversion or "\0"))

    return joined(parts())


def percent(left: Any, right: Any) -> Any:
    values = list(right) if type(right) is tuple else [right]
    if type(left) is not str or not any(has_numbers(x) or torch.is_tensor(x) for x in values):
        return left % right
    pieces = _PERCENT.split(left)
    fields = [at for at in range(1, len(pieces), 2) if pieces[at] != "%%"]
    if len(fields) != len(values):
        return left % right
    pieces = ["%" if piece == "%%" else piece for piece in pieces]
    for at, value in zip(fields, values, strict=True):
        if isinstance(value, torch.Tensor) and pieces[at][-1] not in "sra":
            value = value.item()
        is_plain = pieces[at] == "%s" or (pieces[at] == "%d" and isinstance(value, torch.SymInt))
        pieces[at] = spelt(value, str if is_plain else pieces[at].__mod__)
    return joined(pieces)
