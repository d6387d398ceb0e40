"""Finds whether a model depends on the order of its dicts, or on the strides of its inputs.

A call may then differ from the example in neither. The model is traced again with each presented
otherwise, and the graphs are compared.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

from rushlight.compiler.frontend import trees
from rushlight.compiler.frontend.lowering import Lowered, Lowering
from rushlight.compiler.frontend.module_source import ModuleSource, Presentation
from rushlight.compiler.frontend.variants import Variant, essence
from rushlight.errors import RushlightError

# With both, no key keeps its position or its neighbours' order.
_ORDERS: tuple[trees.Order, ...] = (lambda keys: keys[1:] + keys[:1], lambda keys: keys[::-1])


@dataclass(frozen=True)
class Sensitivity:
    to_order: bool = False
    to_contiguity: bool = False


def probe(source: ModuleSource, lower: Lowering, variant: Variant) -> Sensitivity:
    sizes, fixed = variant.sizes, variant.fixed

    @cache
    def usual() -> tuple[Any, ...]:
        return _meaning(lower(variant.export, sizes, fixed))

    def differs(shown: Presentation, if_it_fails: bool) -> bool:
        try:
            other = lower(source.export_as(shown, sizes, fixed), sizes, fixed)
        except RushlightError:
            return if_it_fails
        return _meaning(other) != usual()

    if source.is_ours:
        return Sensitivity()
    interface = source.declaration.interface
    keys = max([len(interface.collected), *(p.tree.most_keys() for p in interface.parameters)])
    told = variant.export.conduct.contiguities
    return Sensitivity(
        any(differs(Presentation(order=order), True) for order in _ORDERS[: max(keys - 1, 0)]),
        # A model that fails for the other answer has no other result to give.
        any(differs(Presentation(contiguity=not answer), False) for answer in sorted(told)),
    )


def _meaning(lowered: Lowered) -> tuple[Any, ...]:
    """It reorders the graph's outputs, since a dict of results is equal in any order."""
    named = dict(zip(lowered.output_names, lowered.graph.outputs, strict=True))
    lowered.graph.outputs = [named[name] for name in sorted(named)]
    return sorted(named), essence(lowered.graph), _constants(lowered.result)


def _constants(tree: dict[str, Any]) -> object:
    if "dict" in tree or "namedtuple" in tree:
        return {key: _constants(x) for key, x in tree.get("dict", tree.get("namedtuple", ()))}
    children = tree.get("tuple", tree.get("list"))
    return tree.get("constant") if children is None else [*map(_constants, children)]
