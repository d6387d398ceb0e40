"""Finds whether a model depends on the order of its dicts, or on the strides of its inputs.

A call may then differ from the example in neither. The model is traced again with each presented
otherwise, and the graphs are compared.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

from rushlight.compiler.frontends.torch.capture.module_source import ModuleSource, Presentation
from rushlight.compiler.frontends.torch.fx.aliasing import visible_choices
from rushlight.compiler.frontends.torch.fx.importer import Imported, Importer
from rushlight.compiler.frontends.torch.specialise.variants import Variant
from rushlight.compiler.graph.simplify import canonical_form
from rushlight.compiler.signature import pytree
from rushlight.errors import RushlightError
from rushlight.format.executable.signature import Constant, Nested, Tree

# With both, no key keeps its position or its neighbours' order.
_ORDERS: tuple[pytree.Order, ...] = (lambda keys: keys[1:] + keys[:1], lambda keys: keys[::-1])


@dataclass(frozen=True)
class Sensitivity:
    to_order: bool = False
    to_contiguity: bool = False


def probe(source: ModuleSource, lower: Importer, variant: Variant) -> Sensitivity:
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
    told = variant.export.record.contiguities
    layouts = [Presentation(contiguity=not answer) for answer in sorted(told)]
    graph = variant.export.program.graph
    if visible_choices(graph, assume_read=True) != visible_choices(graph, assume_read=False):
        layouts.append(Presentation(always_copies=True))
    return Sensitivity(
        any(differs(Presentation(order=order), True) for order in _ORDERS[: max(keys - 1, 0)]),
        # A model that fails for the other answer has no other result to give.
        any(differs(shown, False) for shown in layouts),
    )


def _meaning(imported: Imported) -> tuple[Any, ...]:
    """It reorders the graph's outputs, since a dict of results is equal in any order."""
    named = dict(zip(imported.output_names, imported.graph.outputs, strict=True))
    imported.graph.outputs = [named[name] for name in sorted(named)]
    return sorted(named), canonical_form(imported.graph), _constants(imported.result)


def _constants(tree: Tree) -> object:
    if not isinstance(tree, Nested):
        return tree.value if isinstance(tree, Constant) else None
    children = [*map(_constants, tree.children)]
    return dict(zip(tree.keys, children, strict=True)) if tree.keys else children
