"""Lets other threads go on calling a model while this one traces it.

A trace puts fake tensors in place of the parameters, and `forward` may store more of them. So the
tracing thread works on a copy of each module's `__dict__`, and the others are sent to the original.
A copy of the model would not do, since hooks and closures hold the modules themselves.
"""

import copy
import inspect
import threading
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from rushlight.compiler.patching import PATCH_LOCK

_REGISTRIES = ("_parameters", "_buffers", "_modules")
_BOOKKEEPING = frozenset(vars(torch.nn.Module()))
_CONTAINERS = (list, dict, set, deque, OrderedDict, defaultdict)
_ABSENT: Any = object()

# By each module's id: the thread that has it, and the attributes that the other threads see.
_shared: dict[int, tuple[int, dict[str, Any]]] = {}


@contextmanager
def private_attributes(model: torch.nn.Module) -> Iterator[None]:
    """Within, what this thread assigns in the model is hidden from others, and then dropped."""
    with PATCH_LOCK, ExitStack() as stack:
        modules = [
            module
            for module in model.modules()
            if id(module) not in _shared and not isinstance(module, torch.jit.ScriptModule)
        ]
        for module in modules:
            stack.callback(_shared.pop, id(module), None)
            _shared[id(module)] = threading.get_ident(), vars(module)
        copies: dict[int, Any] = {}  # what two modules share, they still share
        for module in modules:
            shared = vars(module)
            stack.callback(object.__setattr__, module, "__dict__", shared)
            if id(shared) not in copies:
                copies[id(shared)] = _separate(shared, copies, stack)
            object.__setattr__(module, "__dict__", copies[id(shared)])
        yield


def _separate(shared: dict[str, Any], copies: dict[int, Any], stack: ExitStack) -> dict[str, Any]:
    """This thread's attributes. It keeps the model's own containers, which code elsewhere may
    hold too, and the other threads get copies.
    """
    private = shared.copy()
    for name, value in private.items():
        if name in _REGISTRIES:
            private[name] = copies.setdefault(id(value), copy.copy(value))
        elif name not in _BOOKKEEPING and type(value) in _CONTAINERS:
            stand_in = copies.setdefault(id(value), value.copy())
            stack.callback(_reunite, shared, name, value, stand_in, _identities(stand_in))
            shared[name] = stand_in
    return private


def _identities(container: Any) -> list[int]:
    values = container.values() if isinstance(container, dict) else ()
    return [*map(id, container), *map(id, values)]


def _reunite(shared: dict[str, Any], name: str, own: Any, stand_in: Any, before: list[int]) -> None:
    """Puts a container back, with what the other threads have done to its copy."""
    if _identities(stand_in) != before:
        own.clear()
        (own.update if isinstance(own, dict | set) else own.extend)(stand_in)
    if shared.get(name) is stand_in:
        shared[name] = own


def _elsewhere(module: object) -> dict[str, Any] | None:
    """The attributes that this thread is to see, if another one has the module."""
    entry = _shared.get(id(module))
    return None if entry is None or entry[0] == threading.get_ident() else entry[1]


def _inherited(module: object, name: str) -> Any:
    return next((vars(c)[name] for c in type(module).__mro__ if name in vars(c)), _ABSENT)


class Lookup:
    """`__getattribute__`. Were it a function, Dynamo would trace it in the branches of `cond`."""

    def __get__(self, module: object, owner: type | None = None) -> Any:
        if module is None:
            return object.__getattribute__
        if (shared := _elsewhere(module)) is None:
            return object.__getattribute__.__get__(module)
        return partial(_look_up, module, shared)


def _look_up(module: object, shared: dict[str, Any], name: str) -> Any:
    """`object.__getattribute__`, with `shared` for the instance's dictionary."""
    if name == "__dict__":
        return shared
    inherited, own = _inherited(module, name), shared.get(name, _ABSENT)
    if own is not _ABSENT and not inspect.isdatadescriptor(inherited):
        return own
    if inherited is _ABSENT:
        raise AttributeError(name)
    bind = getattr(type(inherited), "__get__", None)
    return inherited if bind is None else bind(inherited, module, type(module))


def _is_plain(module: object, shared: dict[str, Any], name: str) -> bool:
    """Whether `nn.Module` keeps the attribute in `__dict__` itself."""
    is_registered = any(name in shared[registry] for registry in _REGISTRIES)
    return not is_registered and not inspect.isdatadescriptor(_inherited(module, name))


def assignment(original: Callable[..., None]) -> Callable[..., None]:
    def assign(module: object, name: str, value: object) -> None:
        shared = _elsewhere(module)
        registers = (torch.nn.Parameter, torch.nn.Buffer, torch.nn.Module)
        if shared is None or isinstance(value, registers) or not _is_plain(module, shared, name):
            original(module, name, value)
        else:
            shared[name] = value

    return assign


def deletion(original: Callable[..., None]) -> Callable[..., None]:
    def delete(module: object, name: str) -> None:
        shared = _elsewhere(module)
        if shared is None or not _is_plain(module, shared, name):
            original(module, name)
        elif shared.pop(name, _ABSENT) is _ABSENT:
            raise AttributeError(name)

    return delete
