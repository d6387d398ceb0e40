"""Operators that take graphs: branches, loops, and the wrappers that only mark a region."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.fx import GraphModule

from rushlight.compiler.frontends.torch import internals, schemas
from rushlight.compiler.graph import DType, Node, build, control_flow
from rushlight.compiler.graph.control_flow import Scope
from rushlight.compiler.lowering import loops
from rushlight.compiler.lowering.references import Reference, as_references, as_tensor, read
from rushlight.compiler.lowering.registry import UnsupportedError
from rushlight.compiler.symbolic import Size, parser

if TYPE_CHECKING:
    from rushlight.compiler.frontends.torch.fx.walker import Walker

Values = Sequence[Any]


def _captured(scope: Scope, values: Values) -> list[Any]:
    return [scope.capture(x) if isinstance(x, Node) else x for x in read(values)]


def _as_traced(results: Sequence[Node], fakes: Values) -> list[Any]:
    """A number crosses the edge of a body as a tensor."""
    pairs = zip(results, fakes, strict=True)
    return [x if torch.is_tensor(fake) else build.item(x) for x, fake in pairs]


def _cond(
    walker: Walker,
    node: torch.fx.Node,
    predicate: Any,
    then: GraphModule,
    otherwise: GraphModule,
    operands: Values,
) -> Any:
    predicate = read(predicate)
    if isinstance(predicate, Node):
        predicate = build.item(build.cast(predicate, DType.BOOL))
    condition = walker.graph.facts.simplify(parser.truth(predicate))
    if isinstance(condition, bool):
        return walker.call(then if condition else otherwise, read(operands), walker.graph)
    fakes = node.meta["val"]

    def branch(module: GraphModule) -> Callable[[Scope], list[Node]]:
        def body(scope: Scope) -> list[Node]:
            results = walker.call(module, _captured(scope, operands), scope.graph)
            return [as_tensor(scope.graph, result) for result in results if result is not None]

        return body

    results = control_flow.cond(walker.graph, condition, branch(then), branch(otherwise))
    values = iter(_as_traced(results, [fake for fake in fakes if fake is not None]))
    return [None if fake is None else next(values) for fake in fakes]


def _while_loop(
    walker: Walker,
    node: torch.fx.Node,
    test: GraphModule,
    step: GraphModule,
    carried: Values,
    others: Values,
) -> Any:
    graph, fakes = walker.graph, node.meta["val"]

    def body(scope: Scope, inputs: list[Node]) -> tuple[Node, list[Node]]:
        outer = _captured(scope, others)
        updated = walker.call(step, [*_as_traced(inputs, fakes), *outer], scope.graph)
        (again,) = walker.call(test, [*updated, *outer], scope.graph)
        return as_tensor(scope.graph, again), [as_tensor(scope.graph, x) for x in updated]

    (start,) = walker.call(test, read([*carried, *others]), graph)
    initial = [as_tensor(graph, value) for value in read(carried)]
    return _as_traced(control_flow.while_loop(as_tensor(graph, start), initial, body), fakes)


def _scan(
    walker: Walker,
    node: torch.fx.Node,
    combine: GraphModule,
    initial: Values,
    sequences: Values,
    others: Values,
) -> Any:
    stacks = []
    for fake in node.meta["val"][len(initial) :]:
        if any(walker.walk.translate.attempt(size) is None for size in fake.shape):
            raise UnsupportedError("the sizes of its body's results depend on data")
        kind = walker.type_of(fake)
        stacks.append(build.full(walker.graph, kind.shape, 0, kind.dtype))

    def step(scope: Scope, position: Node, values: list[Node]) -> list[Node]:
        """The values are those that the model carries, and then the stacks that get a row each."""
        count = len(initial)
        given = [build.gather(x, 0, position) for x in _captured(scope, sequences)]
        arguments = [*values[:count], *given, *_captured(scope, others)]
        results = walker.call(combine, arguments, scope.graph)
        rows = zip(values[count:], results[count:], strict=True)
        filled = [build.scatter(stack, 0, [position], row, distinct=True) for stack, row in rows]
        return [*results[:count], *filled]

    return loops.counting(_length(sequences), [*read(initial), *stacks], step)


def _length(sequences: Values) -> Size:
    first, *rest = read(sequences)
    for other in rest:
        first.graph.facts.unify(first.shape[0], other.shape[0])
    return first.shape[0]  # type: ignore[no-any-return]


def _map(
    walker: Walker, node: torch.fx.Node, function: GraphModule, sequences: Values, others: Values
) -> Any:
    return _scan(walker, node, function, (), sequences, others)


def _region(walker: Walker, node: torch.fx.Node, *arguments: Any, **settings: Any) -> Any:
    """A wrapper that only marks its body, whose operands come last."""
    body = next(x for x in arguments if isinstance(x, GraphModule))
    count = len(body.graph.find_nodes(op="placeholder"))
    return walker.inline(body, arguments[len(arguments) - count :], walker.autocast)


def _autocast(walker: Walker, node: torch.fx.Node, *arguments: Any) -> Any:
    device, _dtype, enabled, _cached, body, *operands = arguments
    return walker.inline(body, operands, bool(enabled) if device == "cpu" else walker.autocast)


def _hinted(
    walker: Walker, node: torch.fx.Node, body: GraphModule, operands: Values, *_: Any, **hints: Any
) -> Any:
    return walker.inline(body, operands, walker.autocast)


def _with_effects(
    walker: Walker, node: torch.fx.Node, token: Any, target: Any, *args: Any, **kwargs: Any
) -> Any:
    if not schemas.is_custom(target):
        raise UnsupportedError(f"{target} has side effects")
    fakes = node.meta["val"][1:]
    return [
        token,
        *walker.call_custom(target, schemas.named_arguments(target, args, kwargs), fakes),
    ]


def _functionalized(walker: Walker, node: torch.fx.Node, target: Any, **given: Any) -> Any:
    """A custom operator that writes to copies of its arguments, and returns those too."""
    if not schemas.is_custom(target):
        raise UnsupportedError(f"{target} writes to its arguments")
    written = schemas.written_arguments(target)
    if "_all_bases" in given:
        copies = as_references(read(given["_all_bases"]))
        given |= {name: _view_of_base(given, f"_{name}", copies) for name in written}
    else:
        copies = [as_references(read(given.get(name))) for name in written]
        given |= zip(written, copies, strict=True)
    count = max(len(internals.schema(target).returns), 1)
    arguments = schemas.named_arguments(target, (), given)
    return [*walker.call_custom(target, arguments, node.meta["val"][:count]), *copies]


def _view_of_base(given: dict[str, Any], key: str, bases: Sequence[Reference]) -> Any:
    if f"{key}_length" in given:
        length = given[f"{key}_length"]
        return length and [_view_of_base(given, f"{key}_{n}", bases) for n in range(length)]
    if given[f"{key}_base_index"] is None:
        return None
    base = bases[given[f"{key}_base_index"]]
    if f"{key}_size" in given:
        raise UnsupportedError("it writes to a strided view; compile the program as exported")
    if f"{key}_slice_dim" not in given:
        return base
    axis, start, end = (given[f"{key}_slice_{part}"] for part in ("dim", "start", "end"))
    return Reference(build.python_slice(base.read(), axis, start, end), base)


HIGHER_ORDER: dict[str, Callable[..., Any]] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "scan": _scan,
    "map_impl": _map,
    "wrap_with_autocast": _autocast,
    **dict.fromkeys(("wrap", "wrap_with_set_grad_enabled"), _region),
    **dict.fromkeys(("tag_activation_checkpoint", "invoke_subgraph"), _region),
    "hints_wrapper": _hinted,
    "with_effects": _with_effects,
    "auto_functionalized": _functionalized,
    "auto_functionalized_v2": _functionalized,
}
