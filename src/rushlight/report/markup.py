"""Builds the page as a tree of elements, so that a name from the model can only ever be text."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias
from xml.etree.ElementTree import Element

from rushlight.report.wording import printable

Content: TypeAlias = Element | str | Iterable["Content"] | None


def tag(name: str, /, *parts: Content, **attributes: str | float | None) -> Element:
    """`name` may end in classes, as in "td.number". An attribute that is None is left out."""
    name, *classes = name.split(".")
    element = Element(name, {"class": " ".join(filter(None, classes))} if any(classes) else {})
    for key, value in attributes.items():
        if value is not None:
            text = f"{value:.6g}" if isinstance(value, float) else str(value)
            element.set(key.replace("_", "-"), printable(text))
    _append(element, parts)
    return element


def _append(parent: Element, content: Content) -> None:
    if isinstance(content, Element):
        parent.append(content)
    elif isinstance(content, str) and len(parent):
        parent[-1].tail = (parent[-1].tail or "") + printable(content)
    elif isinstance(content, str):
        parent.text = (parent.text or "") + printable(content)
    elif content is not None:
        for part in content:
            _append(parent, part)


def table(heading: Sequence[str], rows: Sequence[Sequence[Content]], shown: int = 15) -> Element:
    """A column's title may end in a class, as in "Size.number". Later rows are shown on request."""
    titles, styles = zip(*(title.partition(".")[::2] for title in heading), strict=True)
    folded = len(rows) > shown + 3

    def row(kind: str, cells: Sequence[Content], style: str = "") -> Element:
        pairs = zip(styles, cells, strict=True)
        return tag(f"tr.{style}", (tag(f"{kind}.{own}", cell) for own, cell in pairs))

    body = (row("td", x, "later" if folded and n >= shown else "") for n, x in enumerate(rows))
    more = tag("details.more", tag("summary", f"All {len(rows)}")) if folded else None
    return tag("div.table", tag("table", tag("thead", row("th", titles)), tag("tbody", body)), more)


def bar(share: float, label: str) -> Element:
    fill = tag("i", style=f"width:{min(max(share, 0), 1):.1%}")
    return tag("span.bar", tag("span.track", fill), tag("span.number", label))


def figures(pairs: Iterable[tuple[str, str]]) -> Element:
    return tag("dl.figures", (tag("div", tag("dt", k), tag("dd", v)) for k, v in pairs))


def kind_of(operator: str) -> str:
    """The class that colours an operator, the same in every picture."""
    for kind, words in (("attention", ["attention"]), ("product", ["matmul", "conv", "winograd"])):
        if any(word in operator for word in words):
            return kind
    return "other"


def legend(*more: Element) -> Element:
    kinds = {"product": "matmul or convolution", "attention": "attention", "other": "the rest"}
    return tag("p.legend", (tag("span", tag(f"i.dot.{k}"), v) for k, v in kinds.items()), more)
