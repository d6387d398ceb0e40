"""The forms that a model's state goes through, and a source that has the state as arguments.

A cache that starts as None has two forms: None, and tensors `[batch, heads, past, 8]`. Each method
is traced once for each form, as a function from its arguments and the state's tensors to its
results and the state's new tensors.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from rushlight.compiler.frontends.torch.capture.module_source import ModuleSource
from rushlight.compiler.frontends.torch.capture.source import resized
from rushlight.compiler.frontends.torch.state.layout import Held, Layout, Store
from rushlight.compiler.frontends.torch.tensors import PYTORCH
from rushlight.compiler.graph import Shape
from rushlight.compiler.signature import pytree
from rushlight.compiler.signature.declaration import Declaration, Sizes
from rushlight.compiler.signature.interface import Argument, Interface
from rushlight.compiler.symbolic import Expr, Size, expr

# The argument that has the state's tensors, so that messages say `self.keys`. The results are a
# dict of the method's own, the number of the new layout, and the new tensors.
STATE = "self"
RESULT, LAYOUT = "output", "layout"


class Sample(NamedTuple):
    """State that eager calls have left, and the sizes of the last call's inputs."""

    held: Held
    sizes: Sizes


@dataclass(eq=False)
class Form:
    """A layout, with shapes that cover all that a call can leave in it."""

    layout: Layout
    shapes: tuple[Shape, ...]
    samples: list[Sample] = field(default_factory=list)

    def widen(self, shapes: Sequence[Shape]) -> None:
        """A size stays fixed only if it is the same here, and two stay equal only if they are here.

        [1, 0, 8] and [1, 0, 8], widened by [1, n, 8] and [1, n, 8], are both [1, past, 8].
        """
        symbols: dict[tuple[Size, Size], Expr] = {}

        def join(name: str, axis: int, old: Size, new: Size) -> Size:
            if isinstance(old, int) and old == new:
                return old
            stem = re.sub(r"\W+", "_", f"{STATE}.{name}.dim{axis}", flags=re.ASCII)
            while expr.symbol(stem) in symbols.values() and (old, new) not in symbols:
                stem += "_"
            return symbols.setdefault((old, new), expr.symbol(stem))

        self.shapes = tuple(
            tuple(join(leaf.name, axis, *pair) for axis, pair in enumerate(zip(*both, strict=True)))
            for leaf, *both in zip(self.layout.leaves, self.shapes, shapes, strict=True)
        )

    def sizes_of(self, held: Held) -> dict[Expr, int]:
        return {
            size: actual
            for shape, tensor in zip(self.shapes, held.tensors, strict=True)
            for size, actual in zip(shape, tensor.shape, strict=True)
            if isinstance(size, Expr)
        }

    def at(self, held: Held, sizes: Sizes) -> Held:
        """New tensors of these sizes, with values from `held`."""
        size_of = expr.Substitution(sizes)
        pairs = zip(held.tensors, self.shapes, strict=True)
        return Held(self.layout, tuple(resized(x, [*map(size_of, shape)]) for x, shape in pairs))


def source_in(
    form: Form, store: Store, layouts: list[Layout], plain: ModuleSource, held: Held, sizes: Sizes
) -> ModuleSource:
    """`plain`, with an example at these sizes. Each layout that it leaves is added to `layouts`."""

    def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        with store.holding(Held(form.layout, kwargs.pop(STATE))):
            result = function(*args, **kwargs)
            after = store.read()
        if after.layout not in layouts:
            layouts.append(after.layout)
        return {RESULT: result, LAYOUT: str(layouts.index(after.layout)), STATE: after.tensors}

    values = [*plain.leaves(plain.inputs(sizes)), *form.at(held, sizes).tensors]
    return plain.wrapped(call, _declaration(plain.declaration, form, values))


def _declaration(plain: Declaration, form: Form, values: Sequence[Any]) -> Declaration:
    names = tuple(leaf.name for leaf in form.layout.leaves)
    tree = pytree.TreeSpec("namedtuple", names, (pytree.LEAF,) * len(names))
    state = Argument(STATE, tree, by_keyword=True, keyword_only=True)
    shapes = {at: [*x] for at, x in enumerate(form.shapes, len(plain.interface.leaves))}
    symbols = {size for shape in form.shapes for size in shape if isinstance(size, Expr)}
    declaration = replace(
        plain,
        interface=Interface([*plain.interface.parameters, state], values, PYTORCH),
        shapes=plain.shapes | shapes,
        optional=plain.optional | symbols,
    )
    declaration.finish()
    return declaration
