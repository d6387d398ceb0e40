"""Which operators write to a tensor or share its memory, and how to compute what they write."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import torch

from rushlight.compiler.frontends.torch import internals, schemas
from rushlight.compiler.frontends.torch.patches.table import quiet
from rushlight.compiler.frontends.torch.tensors import TORCH_DTYPES
from rushlight.compiler.graph import build
from rushlight.compiler.lowering.references import Reference, as_references, read
from rushlight.compiler.lowering.registry import RULES, UnsupportedError

# These may return their operand or a view of it, though their schemas do not say so.
_UNDECLARED_VIEWS = frozenset(
    (
        *("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout", "type_as"),
        *("atleast_1d", "atleast_2d", "atleast_3d", "broadcast_tensors", "meshgrid", "einsum"),
        *("cartesian_prod", "sum_to_size", "unsafe_chunk", "unsafe_split", "conj_physical"),
        *("unsafe_split_with_sizes", "_unsafe_view", "to_dense"),
    )
)
Lower = Callable[[Any, Sequence[Any], Mapping[str, Any]], Any]  # a target, its args and kwargs
_VIEWS_AS_OTHER_TYPES = ("view", "real", "imag", "view_as_real", "view_as_complex")
_REALLOCATING = frozenset(("resize_", "resize_as_", "set_"))


def _parameters(target: Any) -> list[tuple[str, str]]:
    arguments = internals.schema(target).arguments
    return [(entry.name, str(entry.type)) for entry in arguments if not entry.is_out]


@cache
def functional_variant(target: Any) -> Any:
    """The operator that returns what an in-place or `out=` operator writes."""
    name, wanted = schemas.name_of(target), _parameters(target)
    # Only the rule of an in-place operator returns what it writes.
    if name.endswith("_") and target.name() in RULES:
        return target
    if name in _REALLOCATING:
        raise UnsupportedError("it changes which memory a tensor has")
    if name.startswith("__i"):
        name = f"__{name[3:]}"
    elif not name.endswith("__"):
        name = name.removesuffix("_")
    candidates = [
        overload
        for spelling in (name, f"{name}_functional")
        if (packet := getattr(getattr(torch.ops, target.namespace), spelling, None)) is not None
        for overload in (getattr(packet, key) for key in packet.overloads())
        if not internals.schema(overload).is_mutable
    ]
    # An `out=` operator lacks the arguments that choose a type and a device, which come last.
    kinds = [kind for _, kind in wanted]
    for exact in (True, False):
        for candidate in candidates:
            given = [kind for _, kind in _parameters(candidate)]
            takes_tensors = any(
                "Tensor" in str(r.type) for r in internals.schema(candidate).returns
            )
            if takes_tensors and (given if exact else given[: len(kinds)]) == kinds:
                return candidate
    raise UnsupportedError("it writes to a tensor, and has no variant that returns its result")


def mutate(target: Any, arguments: Mapping[str, Any], lower: Lower) -> tuple[Any, list[Reference]]:
    """Carries out an in-place or `out=` operator on references.

    Gives what it returns, and each tensor that it wrote to, which may now have another shape.
    """
    variant, schema = functional_variant(target), internals.schema(target)
    written = [arguments[name] for name in schemas.written_arguments(target)]
    tensors = internals.leaves_of(written)
    pairs = zip(_parameters(variant), _parameters(target), strict=False)
    given = {theirs: read(arguments[ours]) for (theirs, _), (ours, _) in pairs}
    is_out = any(entry.is_out for entry in schema.arguments)
    if is_out and "dtype" in dict(_parameters(variant)) and given.get("dtype") is None:
        given["dtype"] = TORCH_DTYPES[tensors[0].read().dtype]
    # A decomposition may have other names for its parameters than the schema does.
    by_position = (x.name for x in internals.schema(variant).arguments if not x.kwarg_only)
    args = [given.pop(name) for name in by_position if name in given]
    results = internals.leaves_of(lower(variant, args, given))
    if torch.Tag.inplace_view in target.tags:  # as `unsqueeze_`: another view of the same memory
        view = Reference(results[0], tensors[0])
        return view, [view]
    # A variant returns the operator's own results first, and then what else it wrote.
    for tensor, value in zip(tensors, results[-len(tensors) :], strict=True):
        old = tensor.read()
        if not is_out or tensor.root is not tensor:
            value = build.reshape(value, old.shape)
        tensor.write(build.cast(value, old.dtype))
    returned = written
    if not all(entry.alias_info for entry in schema.returns):
        returned = as_references(results[: len(schema.returns)])
    return None if not schema.returns else returned[0] if len(returned) == 1 else returned, tensors


def may_be_view(node: torch.fx.Node) -> bool:
    """Of its first operand, as far as can be told without running it."""
    if not node.all_input_nodes or not internals.is_operator(node.target):
        return node.target is operator.getitem
    declared = schemas.returns_alias(node.target)
    tensors = internals.leaves_of([x.meta.get("val") for x in (node.all_input_nodes[0], node)])
    converts = (
        schemas.name_of(node.target) not in _VIEWS_AS_OTHER_TYPES
        and len({x.dtype for x in tensors if torch.is_tensor(x)}) > 1
    )
    return (declared or schemas.name_of(node.target) in _UNDECLARED_VIEWS) and not converts


def viewed_operands(
    node: torch.fx.Node, example: Callable[[Any], Any] = internals.example_of
) -> list[torch.fx.Node | None]:
    """For each result of an operator, the operand whose memory it shares. It may be cut short."""
    target: Any = node.target
    declared = schemas.returns_alias(target)
    if not declared and schemas.name_of(target) not in _UNDECLARED_VIEWS:
        return []
    count = len(internals.leaves_of(node.meta.get("val")))
    first: list[torch.fx.Node | None] = [*node.all_input_nodes[:1] * count]
    if declared and not internals.has_kernel(target, "CompositeImplicitAutograd"):
        return first
    try:
        return _probe(node, example)
    except (RuntimeError, IndexError, ValueError):  # it reads data, or sizes from data do not fit
        return first if declared else []


def _probe(node: torch.fx.Node, example: Callable[[Any], Any]) -> list[torch.fx.Node | None]:
    """Runs an operator that copies or not, as `reshape` does, on tensors with no data."""

    def stand_in(value: Any) -> Any:
        if not torch.is_tensor(value):
            return example(value)
        shape, strides = ([*map(example, x)] for x in (value.shape, value.stride()))
        tensor = torch.empty_strided(shape, strides, dtype=value.dtype, device=value.device)
        # These marks decide whether `resolve_conj` and `resolve_neg` copy.
        tensor = tensor.conj() if value.is_conj() else tensor
        return torch.ops.aten._neg_view(tensor) if value.is_neg() else tensor

    with quiet(), internals.fake_tensors():
        operands = {operand: stand_in(operand.meta["val"]) for operand in node.all_input_nodes}
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), operands.__getitem__)
        results = internals.leaves_of(node.target(*args, **kwargs))  # type: ignore[operator]
    tensors = {operand: value for operand, value in operands.items() if torch.is_tensor(value)}
    return [
        next((n for n, value in tensors.items() if internals.share_storage(value, result)), None)
        for result in results
    ]
