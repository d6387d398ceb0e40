"""Keeps what `torch.export` changes for the whole process from reaching the other threads."""

import importlib
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import torch
from torch.fx import _symbolic_trace
from torch.utils import _python_dispatch

from rushlight.compiler.patching import per_thread, replaced


def _with_globals(function: Any, names: dict[str, Any]) -> Any:
    """A copy of a function that reads and assigns its global variables in `names`."""
    return FunctionType(function.__code__, names, None, function.__defaults__, function.__closure__)


@cache
def _own_globals(module: ModuleType) -> dict[str, Any]:
    """A copy for the functions that assign to them. Only one thread has the patches at a time."""
    names = dict(vars(module))
    if module is _symbolic_trace:
        names |= {"_Patcher": _Patcher, "CURRENT_PATCHER": None, "_is_fx_tracing_flag": False}
        for name in ("_new_patcher", "_maybe_revert_all_patches"):
            names[name] = contextmanager(_with_globals(inspect.unwrap(names[name]), names))
    else:  # later releases assign to them in helpers
        helpers = {k: f for k, f in names.items() if getattr(f, "__globals__", 0) is vars(module)}
        names |= {name: _with_globals(helper, names) for name, helper in helpers.items()}
    return names


def own_mode_flags(method: Any) -> Any:
    return _with_globals(method, _own_globals(_python_dispatch))


def own_mode_stack(_: Any) -> Any:
    modes = torch._ops._ModeStackStateForPreDispatch()
    return lambda: modes


def own_tracer(trace: Any) -> Any:
    """Dynamo, once it has been used, wraps the method to keep itself out."""
    return _with_globals(inspect.unwrap(trace), _own_globals(_symbolic_trace))


def own_revert(_: Any) -> Any:
    return _own_globals(_symbolic_trace)["_maybe_revert_all_patches"]


def own_tracing_flag(question: Any) -> Any:
    return _with_globals(question, _own_globals(_symbolic_trace))


def no_hook(_: Any) -> Any:
    return lambda *_: SimpleNamespace(remove=lambda: None)


def on_tensors(function: Any) -> Callable[[Any], Any]:
    """Makes `max` or `min` take symbolic numbers, and call `function` for tensors."""
    extreme = importlib.import_module("torch._export.non_strict_utils")._tensor_min_max
    return lambda plain: partial(extreme, real_callable=plain, tensor_callable=function)


@contextmanager
def answered_by(owner: object, name: str, replace: Callable[[Any], Any]) -> Iterator[None]:
    """As `replaced`, but the function stays the same object, since it is imported by name."""
    question = getattr(owner, name)
    code, defaults = question.__code__, question.__kwdefaults__
    original = FunctionType(code, question.__globals__)
    original.__kwdefaults__ = defaults
    with per_thread(replace(original), original) as choose:
        try:
            question.__kwdefaults__ = {"answer": choose}
            question.__code__ = _ask.__code__
            yield
        finally:
            question.__code__ = code
            question.__kwdefaults__ = defaults


def _ask(*, answer: Callable[[], bool]) -> bool:
    return answer()


class _MethodPatch(ExitStack):
    def __init__(self, owner: type, name: str, method: Any) -> None:
        super().__init__()
        self._replaced = partial(replaced, owner, name, lambda _: method)

    def patch(self) -> None:
        self.enter_context(self._replaced())

    def revert(self) -> None:
        self.close()


class _Patcher(_symbolic_trace._Patcher):
    """How the tracer learns which module it is in."""

    def patch(self, *args: Any, **kwargs: Any) -> None:
        """Functions marked by `torch.fx.wrap` look for proxies, which export never passes."""

    def patch_method(self, cls: type, name: str, new_fn: Any, deduplicate: bool = True) -> None:
        patch: Any = _MethodPatch(cls, name, new_fn)
        self.patches_made.append(patch)
        patch.patch()
