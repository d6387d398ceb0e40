"""Makes one function of a method's stages, which keeps the state that those take and return."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from rushlight.compiler.frontends.torch.state import refusals
from rushlight.compiler.frontends.torch.state.forms import RESULT, Form
from rushlight.compiler.frontends.torch.state.layout import Leaf, Store
from rushlight.compiler.frontends.torch.state.slots import Attribute
from rushlight.compiler.frontends.torch.state.stages import Stage
from rushlight.compiler.frontends.torch.tensors import dtype_of, to_numpy
from rushlight.compiler.graph import (
    Case,
    DType,
    Function,
    Graph,
    Module,
    Node,
    Resizable,
    TensorType,
    ops,
)
from rushlight.compiler.graph.simplify import simplify
from rushlight.compiler.passes.keep_state import appended_axis, keep_state
from rushlight.format.executable.abi import NO_RANK
from rushlight.format.executable.signature import Nested, Signature, TensorSpec
from rushlight.sizes.size_text import names_in


def describe_state(
    store: Store, forms: Sequence[Form], stages: Sequence[Stage]
) -> dict[str, Resizable]:
    """Each tensor that the state has in any form."""
    dtypes: dict[str, list[DType]] = {}
    empty: dict[str, DType] = {}  # `torch.empty(0)` may stand where a tensor of any type is to come
    for form in forms:
        for leaf, shape in zip(form.layout.leaves, form.shapes, strict=True):
            known, dtype = dtypes.setdefault(leaf.name, []), _dtype(leaf)
            if 0 in shape:
                empty[leaf.name] = dtype
            elif dtype not in known:
                known.append(dtype)
    axes: dict[str, int] = {}
    for stage in stages:
        graph = simplify(stage.function.cases[-1].graph)
        before, after = _before(stage, graph), _after(stage, graph)
        for name in before.keys() & after.keys():
            if (axis := appended_axis(before[name], after[name])) is not None:
                axes.setdefault(name, axis)
    layout, tensors = store.initial
    initial = {
        leaf.name: (*x.shape, 2)[: leaf.rank]
        for leaf, x in zip(layout.leaves, tensors, strict=True)
    }
    described = {}
    for name, known in dtypes.items():
        if len(known) > 1:
            raise refusals.several_types(name, [dtype.value for dtype in known[:2]])
        kind = TensorType(known[0] if known else empty[name], initial.get(name, (0,)))
        described[name] = Resizable(kind, axes.get(name, 0), starts_none=name not in initial)
    return described


def with_state(module: Module, state: Mapping[str, Resizable], store: Store) -> Module:
    """The module, with the value that each state has when the model is loaded."""
    given = {name: x for name, x in store.initial.by_name().items() if x.numel()}
    initial = {
        name: to_numpy(given[name])
        if name in given
        else np.empty(kind.initial.static_shape, kind.initial.dtype.numpy)
        for name, kind in state.items()
    }
    for name in sorted(initial.keys() & module.tensors.keys()):
        ours, theirs = initial[name], module.tensors[name]
        # It may start as a tensor that the model also holds under another name.
        if ours.shape != theirs.shape or not np.shares_memory(ours, theirs):
            raise refusals.name_taken(name)
    saved = {x.name for x in store.slots if isinstance(x, Attribute) and x.is_saved} & given.keys()
    return replace(
        module,
        tensors={**initial, **module.tensors},
        unsaved=module.unsaved | (initial.keys() - saved - module.tensors.keys()),
        resizable=state,
    )


def assemble(stages: Sequence[Stage], state: Mapping[str, Resizable], store: Store) -> Function:
    first, signatures = stages[0], [_own_signature(stage) for stage in stages]
    for stage, signature in zip(stages, signatures, strict=True):
        if _results(signature) != _results(signatures[0]):
            name = store.differing(first.form.layout, stage.form.layout)
            raise refusals.other_results(first.function.name, name)
    cases = tuple(_case(stage, case, state) for stage in stages for case in stage.function.cases)
    return Function(first.function.name, reduce(_either, signatures), cases, tuple(state))


def _dtype(leaf: Leaf) -> DType:
    return dtype_of(leaf.dtype.to_real() if leaf.dtype.is_complex else leaf.dtype)


def _before(stage: Stage, graph: Graph) -> dict[str, Node]:
    """bfloat16 crosses the boundary of a graph as float32, but is kept as it is."""
    nodes = zip(stage.form.layout.leaves, stage.before_in(graph).values(), strict=True)
    return {
        leaf.name: x if x.dtype is dtype else graph.add(ops.Cast(dtype), x)
        for leaf, x in nodes
        for dtype in [_dtype(leaf)]
    }


def _after(stage: Stage, graph: Graph) -> dict[str, Node]:
    nodes = zip(stage.after.leaves, stage.after_in(graph).values(), strict=True)
    return {leaf.name: x.operands[0] if _is_cast_from(x, _dtype(leaf)) else x for leaf, x in nodes}


def _is_cast_from(node: Node, dtype: DType) -> bool:
    return isinstance(node.op, ops.Cast) and node.operands[0].dtype is dtype


def _case(stage: Stage, case: Case, state: Mapping[str, Resizable]) -> Case:
    graph = simplify(case.graph)
    before, after = _before(stage, graph), _after(stage, graph)
    inputs, outputs = len(graph.inputs) - len(before), len(graph.outputs) - len(after)
    graph = keep_state(graph, inputs, outputs, before, after, state)
    shapes = dict(zip(before, case.declared[inputs:], strict=True))
    positions = {name: position for position, name in enumerate(state, inputs)}
    moved = [*range(inputs), *(positions[name] for name in before)]
    ranks = (
        (position, None, len(shapes[name]) if name in shapes else NO_RANK)
        for name, position in positions.items()
    )
    return Case(
        graph,
        (*case.declared[:inputs], *(shapes.get(name, ()) for name in state)),
        (*ranks, *((moved[position], axis, size) for position, axis, size in case.when)),
        cleared=tuple(name for name in before if name not in after),
    )


def _own_signature(stage: Stage) -> Signature:
    """Without the state, and without what depends on its sizes."""
    whole = stage.function.signature
    assert isinstance(whole.result, Nested)
    inputs = whole.inputs[: len(whole.inputs) - len(stage.form.layout.leaves)]
    outputs = whole.outputs[: len(whole.outputs) - len(stage.after.leaves)]
    hidden = set(names_in(*(str(size) for shape in stage.shapes for size in shape)))

    def is_shown(size: int | str) -> bool:
        return hidden.isdisjoint(names_in(size))

    def shown(spec: TensorSpec) -> TensorSpec:
        shape = tuple(size if is_shown(size) else "?" for size in spec.shape)
        return replace(spec, name=spec.name.removeprefix(f"{RESULT}."), shape=shape)

    return replace(
        whole,
        parameters=whole.parameters[:-1],
        result=dict(whole.result.items())[RESULT],
        inputs=inputs,
        outputs=tuple(map(shown, outputs)),
        constraints=tuple(filter(is_shown, whole.constraints)),
        cases=tuple(filter(is_shown, whole.cases)),
    )


def _results(signature: Signature) -> object:
    return signature.result, [(x.name, x.dtype, len(x.shape)) for x in signature.outputs]


def _either(first: Signature, later: Signature) -> Signature:
    """Its inputs and constraints are those of the first call."""

    def output(a: TensorSpec, b: TensorSpec) -> TensorSpec:
        pairs = zip(a.shape, b.shape, strict=True)
        return replace(a, shape=tuple(x if x == y else "?" for x, y in pairs))

    ordered = later if later.is_ordered else first
    return replace(
        first,
        parameters=ordered.parameters,
        outputs=tuple(map(output, first.outputs, later.outputs)),
        keyword_order=ordered.keyword_order,
        contiguous=first.contiguous or later.contiguous,
    )
