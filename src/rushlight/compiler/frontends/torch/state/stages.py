"""Traces each method in each form of the state, until no call can lead to another form."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch

from rushlight.compiler.frontends.torch.capture import failures
from rushlight.compiler.frontends.torch.capture.module_source import ModuleSource
from rushlight.compiler.frontends.torch.specialise.cases import TracedMethod
from rushlight.compiler.frontends.torch.state import refusals
from rushlight.compiler.frontends.torch.state.discovery import (
    agreed,
    memory_of,
    runs,
    sizes_to_try,
    undone,
)
from rushlight.compiler.frontends.torch.state.forms import LAYOUT, Form, Sample, source_in
from rushlight.compiler.frontends.torch.state.layout import Held, Layout, Store
from rushlight.compiler.frontends.torch.state.slots import slots_in
from rushlight.compiler.frontends.torch.tensors import TensorTable
from rushlight.compiler.graph import Function, Graph, Node, Shape
from rushlight.compiler.signature.declaration import Sizes
from rushlight.compiler.symbolic import Expr, expr
from rushlight.errors import CompileError
from rushlight.format.executable.signature import Constant, Nested

MOST_FORMS = 8
_SAMPLES_KEPT = 4


@dataclass(frozen=True)
class Stage:
    """One method in one form. Its last inputs and outputs are the state's tensors."""

    form: Form
    shapes: tuple[Shape, ...]  # the form's, when it was traced
    method: TracedMethod
    function: Function
    after: Layout

    def before_in(self, graph: Graph) -> dict[str, Node]:
        return _last(self.form.layout, graph.inputs)

    def after_in(self, graph: Graph) -> dict[str, Node]:
        return _last(self.after, graph.outputs)


def _last(layout: Layout, nodes: Sequence[Node]) -> dict[str, Node]:
    names = [leaf.name for leaf in layout.leaves]
    return dict(zip(names, nodes[len(nodes) - len(names) :], strict=True))


class Explorer:
    def __init__(
        self, sources: Mapping[str, ModuleSource], store: Store, table: TensorTable
    ) -> None:
        self._sources, self._store, self._table = sources, store, table
        self.forms: list[Form] = []  # the first is that of the model as it was given
        # For a tensor of the state, the others that it was seen to share its memory with.
        self._sharing: dict[str, dict[str, None]] = {}
        self._record(store.initial, {})

    def stages(self) -> dict[str, list[Stage]]:
        """For each method, one for each form in which it runs."""
        self._explore_eagerly()
        stages: dict[tuple[str, Form], Stage | None] = {}
        shapes: dict[tuple[str, Form], tuple[Shape, ...]] = {}
        while stale := [
            (name, form)
            for form in self.forms
            for name in self._sources
            if shapes.get((name, form)) != form.shapes
        ]:
            name, form = key = stale[0]
            shapes[key] = form.shapes
            stages[key] = self._trace(name, form)
        found = {
            name: [stage for form in self.forms if (stage := stages[name, form])]
            for name in self._sources
        }
        self._check_sharing([stage for each in found.values() for stage in each])
        for (name, form), stage in stages.items():
            for earlier in () if stage else filter(None, stages.values()):
                if earlier.after == form.layout:
                    self._check_failure(earlier, self._sources[name])
        return found

    def _check_failure(self, earlier: Stage, source: ModuleSource) -> None:
        """A method that fails on the state alone must also fail after a call that leaves it."""
        general, writer = earlier.method.variants[0], self._sources[earlier.method.name]
        if not (changed := general.export.record.changed):
            return
        held = earlier.form.at(earlier.form.samples[0].held, general.sizes)
        for sizes in (source.declaration.examples, agreed(sizes_to_try(source)[0], general.sizes)):
            with undone([writer, source]), self._store.holding(held.copy()):
                if runs(writer, general.sizes) and runs(source, sizes):
                    raise failures.python_state(changed, None)

    def _explore_eagerly(self) -> None:
        """It costs less than a trace does, and gives the traces their examples."""
        for form in self.forms:
            for source in self._sources.values():
                for sizes in sizes_to_try(source):
                    # From the state of each call in turn, to see which sizes change.
                    fits = (self._call(source, x.held, sizes) for x in [*form.samples])
                    after = next(filter(None, fits), None)
                    if after and after.layout == form.layout:
                        self._call(source, after, sizes)

    def _call(self, source: ModuleSource, held: Held, sizes: Sizes) -> Held | None:
        """The state after an eager call, or None if that fails."""
        with undone([source]), self._store.holding(held.copy()):
            return self._record(self._store.read(), sizes) if runs(source, sizes) else None

    def _record(self, held: Held, sizes: Sizes) -> Held:
        """The model has this state now."""
        self._note_sharing(held)
        shapes = tuple(tuple(x.shape) for x in held.tensors)
        form = self._form_of(held.layout) or self._add(Form(held.layout, shapes))
        form.widen(shapes)
        form.samples.append(Sample(held := held.copy(), sizes))
        # A size of 0 or 1 makes a poor example, so those with the fewest come first.
        form.samples.sort(key=lambda x: sum(n < 2 for t in x.held.tensors for n in t.shape))
        del form.samples[_SAMPLES_KEPT - 1 : -1]
        return held

    def _form_of(self, layout: Layout) -> Form | None:
        return next((form for form in self.forms if form.layout == layout), None)

    def _add(self, form: Form) -> Form:
        for other in self.forms:
            if other.layout.ranks == form.layout.ranks:
                raise refusals.not_a_tensor(self._store.differing(other.layout, form.layout))
        if len(self.forms) == MOST_FORMS:
            raise refusals.endless(self._store.differing(self.forms[-1].layout, form.layout))
        self.forms.append(form)
        return form

    def _trace(self, name: str, form: Form) -> Stage | None:
        """None if the method fails in this form, as one that reads a cache of None does."""
        plain = self._sources[name]
        examples = self._examples(plain, form)
        found = next((x for x in examples if self._call(plain, form.at(*x), x[1])), None)
        if found is None:
            return None
        held, sizes = found
        shapes = form.shapes
        layouts: list[Layout] = []
        source = source_in(form, self._store, layouts, plain, held, sizes)
        if form is not self.forms[0]:  # it may take just one token, once it has a cache
            source.declaration.optional |= {s for s, size in sizes.items() if size == 1}
        method = TracedMethod(name, source, self._table)
        try:
            function = method.build()
        except CompileError as error:
            if len({layout.ranks for layout in layouts}) < 2:
                raise
            raise refusals.set_on_some_paths(self._store.differing(*layouts[:2]), error) from None
        stage = Stage(form, shapes, method, function, layouts[_layout_number(function)])
        general = method.variants[0]
        if self._form_of(stage.after) is None:
            self._call(plain, form.at(held, general.sizes), general.sizes)
        if (after := self._form_of(stage.after)) is None:
            alike = (x.layout for x in self.forms if x.layout.ranks == stage.after.ranks)
            name = self._store.differing(next(alike, form.layout), stage.after)
            raise refusals.not_a_tensor(name)
        for case in function.cases:
            simplify, nodes = case.graph.facts.simplify, stage.after_in(case.graph).values()
            pairs = zip(nodes, after.shapes, strict=True)  # a complex node has one more axis
            after.widen([tuple(map(simplify, x.shape[: len(shape)])) for x, shape in pairs])
        _check_growth(stage)
        return stage

    def _examples(self, plain: ModuleSource, form: Form) -> Iterator[tuple[Held, Sizes]]:
        """State and sizes that the method may accept, the best for a trace first."""
        pairs = []
        for held, earlier in [*form.samples]:
            for own in sizes_to_try(plain):
                pairs += [(held, {**x, **form.sizes_of(held)}) for x in (own, agreed(own, earlier))]
        held, first = pairs[0]
        state = form.sizes_of(held)
        # The example may fill a table of positions, or have another batch than the state has.
        pairs.append((held, dict.fromkeys(first, 2)))
        pairs += ((held, {**first, symbol: 1}) for symbol in first)
        pairs += ((held, {**first, s: n}) for s in state for n in sorted(_example_sizes(plain)))
        pairs.append((held, dict.fromkeys(first, 1)))
        tried: list[Sizes] = []
        for held, sizes in pairs:
            if sizes not in tried and plain.declaration.allows(sizes):
                tried.append(sizes)
                yield held, sizes

    def _note_sharing(self, held: Held) -> None:
        modules = [source.module for source in self._sources.values()]
        ours = {slot.identity for slot in self._store.slots}
        named = held.by_name().items()
        others = [pair for module in modules for pair in module.named_parameters()]
        others += (
            (slot.name, slot.read())
            for slot in slots_in(modules)
            if slot.identity not in ours and self._store.is_permanent(slot.owner)
            if isinstance(slot.read(), torch.Tensor)
        )
        by_memory: dict[int, list[str]] = {}
        for name, tensor in (*named, *others):
            by_memory.setdefault(memory_of(tensor), []).append(name)
        for name, tensor in named:
            for other in by_memory[memory] if (memory := memory_of(tensor)) else ():
                if other != name:
                    self._sharing.setdefault(name, {})[other] = None

    def _check_sharing(self, stages: Sequence[Stage]) -> None:
        """A trace does not see that an earlier call left two tensors in the same memory."""
        written = {path for stage in stages for path in stage.method.written}
        written |= {
            name
            for stage in stages
            for case in stage.function.cases
            for name, node in stage.before_in(case.graph).items()
            if node in case.graph.updates
        }
        for name, others in self._sharing.items():
            for other in others:
                if name in written or other in written:
                    raise refusals.shared(name, other)


def _layout_number(function: Function) -> int:
    result = function.signature.result
    assert isinstance(result, Nested)
    number = dict(result.items())[LAYOUT]
    assert isinstance(number, Constant) and isinstance(number.value, str)
    return int(number.value)


def _example_sizes(source: ModuleSource) -> set[int]:
    return {size for leaf in source.declaration.interface.leaves for size in leaf.shape or ()}


def _check_growth(stage: Stage) -> None:
    """A trace that holds at only one length of the state would refuse the call after it."""
    graph = stage.function.cases[-1].graph
    before, after = stage.before_in(graph), stage.after_in(graph)
    for (name, old), shape in zip(before.items(), stage.shapes, strict=True):
        if name not in after or after[name].rank != old.rank:
            continue
        for axis, (declared, new) in enumerate(zip(shape, after[name].shape, strict=False)):
            size = graph.facts.simplify(declared)
            is_fixed = isinstance(declared, Expr) and isinstance(size, int)
            if is_fixed and graph.facts.proves(expr.less(size, new)):
                guards = stage.method.variants[0].export.guards
                about = (x for x in guards if declared in expr.symbols_in(x.condition))
                raise refusals.fixed_length(name, axis, size, [*about])
