"""Keeps a size dynamic where PyTorch would fix it to call an operator.

PyTorch turns a dynamic number into a constant wherever a schema says `int` or `float`. Such a call
is recorded as the operator's twin, whose schema takes dynamic numbers and whose shapes come from
our rule. The walker then puts the operator back, with the same arguments.
"""

import importlib
import re
from collections.abc import Callable, Iterable
from functools import cache, partial
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType
from typing import Any

import torch

from rushlight.compiler.frontends.torch import internals, schemas
from rushlight.compiler.frontends.torch.patches.rule_shapes import Sketch
from rushlight.compiler.lowering.registry import RULES

# These choose what an operator does, so its rule must know their values.
_SETTINGS = re.compile(
    r".*(dim|axis|mode|dropout).*|p|ord|ind|path|reduction|padding_idx|ignore_index|norm_type"
)
# PyTorch cannot find the shapes of these without data, without fixing their operands' sizes, or
# without a step for each frame.
_UNTRACEABLE = frozenset(
    (
        *("affine_grid_generator", "geqrf", "istft", "_grouped_mm"),
        *("linalg_tensorinv", "linalg_tensorsolve", "linalg_lstsq"),
    )
)
_PLAIN_NUMBER = re.compile(r"\b(int|float)((?:\[\d*\])?\??) (\w+)")

_LIBRARY = torch.library.Library("rushlight", "FRAGMENT")
_ORIGINALS: dict[Any, Any] = {}  # by twin


def is_dynamic(values: Iterable[Any]) -> bool:
    return any(
        type(x) in internals.SYMBOLIC_NUMBERS or (isinstance(x, list | tuple) and is_dynamic(x))
        for x in values
    )


@cache
def _plain_parameters(target: Any) -> list[str]:
    names = (name for *_, name in _PLAIN_NUMBER.findall(str(internals.schema(target))))
    return [name for name in names if not _SETTINGS.fullmatch(name)]


@cache
def _has_plain_parameters(name: str) -> bool:
    packet = getattr(torch.ops.aten, name, None)
    overloads = packet.overloads() if packet is not None and name.isidentifier() else ()
    return any(_plain_parameters(getattr(packet, overload)) for overload in overloads)


def _decomposition(target: Any) -> Any:
    return importlib.import_module("torch._decomp").decomposition_table.get(target)


def _fake(target: Any, /, *args: Any, **kwargs: Any) -> Any:
    tensors = (x for x in internals.leaves_of(args) if isinstance(x, torch.Tensor))
    device = next((x.device for x in tensors), kwargs.get("device"))
    result = Sketch(target, schemas.named_arguments(target, args, kwargs)).fake_results(device)
    if schemas.returns_alias(target) and (define := _decomposition(target)):
        view = define(*args, **kwargs)
        return view.as_strided(result.shape, view.stride(), view.storage_offset())
    return result


@cache
def twin_of(target: Any) -> Any:
    def widened(match: re.Match[str]) -> str:
        kind, suffix, name = match.groups()
        is_kept = name not in _plain_parameters(target)
        return f"{kind if is_kept else 'SymInt' if kind == 'int' else 'Scalar'}{suffix} {name}"

    name = "twin_" + re.sub(r"\W+", "_", target.name())
    signature = "(" + str(internals.schema(target)).partition("(")[2]
    _LIBRARY.define(name + _PLAIN_NUMBER.sub(widened, signature))
    torch.library.register_fake(f"rushlight::{name}", partial(_fake, target), lib=_LIBRARY)
    twin = getattr(torch.ops.rushlight, name).default
    _ORIGINALS[twin] = target
    return twin


def restore(graph: torch.fx.Graph) -> None:
    """Replaces each twin by the operator that it stands for."""
    for node in graph.nodes:
        if node.op == "call_function" and node.target in _ORIGINALS:
            node.target = _ORIGINALS[node.target]


def _is_count(value: Any) -> bool:
    """Whether it is a tensor that PyTorch would take for an integer."""
    if not isinstance(value, torch.Tensor):
        return False
    with torch._C.DisableTorchFunction():
        return value.dim() == 0 and value.dtype in (torch.int64, torch.int32)


def _examples(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_examples(item) for item in value]
    return 1 if _is_count(value) else internals.example_of(value)


def _dynamic_call(name: str, args: Any, kwargs: dict[str, Any]) -> Callable[[], Any] | None:
    """What records the call with its sizes dynamic, if PyTorch would not."""
    kwargs = {key: x for key, x in kwargs.items() if key != "requires_grad" and x is not None}
    samples = {key: _examples(x) for key, x in kwargs.items()}
    target = internals.overload_for(name, _examples(args), samples)
    arguments = schemas.named_arguments(target, args, kwargs)
    counts = [key for key, value in arguments.items() if _is_count(value)]
    if not set(counts) <= {*_plain_parameters(target)}:
        return None  # it may be another overload's tensor
    arguments |= {key: arguments[key].item() for key in counts}
    is_needed = name in _UNTRACEABLE or is_dynamic(arguments[x] for x in _plain_parameters(target))
    if not is_needed or internals.schema(target).is_mutable:
        return None
    entries = internals.schema(target).arguments
    for entry in entries:
        value = arguments[entry.name]
        if "List" in str(entry.type) and not isinstance(value, list | tuple | None):
            arguments[entry.name] = [value] * (entry.N or 1)
    args = [arguments[entry.name] for entry in entries if not entry.kwarg_only]
    kwargs = {entry.name: arguments[entry.name] for entry in entries if entry.kwarg_only}
    if target.name() not in RULES:
        function = _decomposition(target)
        given = {key: x for key, x in kwargs.items() if x is not None}
        return function and partial(function, *args, **given)
    Sketch(target, arguments)
    return partial(twin_of(target), *args, **kwargs)


def _call(function: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    try:
        record = _dynamic_call(name.removesuffix("_"), args, kwargs)
    except Exception:  # The rule needs a constant there, or PyTorch has a better complaint.
        record = None
    if record is None:
        return function(*args, **kwargs)
    result = record()
    if name.endswith("_"):
        return args[0].copy_(result)
    named = getattr(torch.return_types, name, None)
    return named(result) if named and isinstance(result, tuple) else result


def _enter(mode: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A mode is off within a function of `torch.nn.functional`, whose operators it must see."""
    with mode:
        return torch.overrides.redispatch_function(function, (), args, kwargs)


def _foreign_with_rule(function: Any) -> Any:
    """Another library's shapes may be less general: torchvision's `nms` keeps at least 2 boxes."""
    target: Any = getattr(function, "default", None) if internals.is_packet(function) else function
    is_foreign = internals.is_operator(target) and target.namespace not in schemas.OWN_NAMESPACES
    return target if is_foreign and target.name() in RULES else None


def replacement(mode: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """What is to be called in place of one of PyTorch's functions."""
    if (foreign := _foreign_with_rule(function)) is not None:
        return twin_of(foreign)
    name = getattr(function, "__name__", "")
    given = (*args, *kwargs.values())
    if name not in _UNTRACEABLE and not is_dynamic(given) and not any(map(_is_count, given[1:])):
        return function
    if type(function) is FunctionType and function.__module__.startswith("torch.nn.functional"):
        return partial(_enter, mode, function)
    is_operator = type(function) in (BuiltinFunctionType, MethodDescriptorType) and name[:2] != "__"
    if is_operator and (name in _UNTRACEABLE or _has_plain_parameters(name.removesuffix("_"))):
        return partial(_call, function, name)
    return function
