"""Keeps what `torch.export` changes while it runs from reaching the other threads.

It replaces `max`, `min`, `math.pow` and methods of `nn.Module`, switches oneDNN off, sets the flags
behind `torch.compiler.is_compiling`, and has one stack of tracing modes, all for the whole process.
Here each of those is swapped for a version that only the exporting thread sees.
"""

import builtins
import importlib
import inspect
import math
import operator
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from types import FunctionType, SimpleNamespace
from typing import Any

import torch
from torch.fx import _symbolic_trace

from rushlight.compiler.frontend.internals import with_globals
from rushlight.compiler.patching import per_thread, replaced


@contextmanager
def exporting() -> Iterator[None]:
    """Within, this thread may export or decompose a program."""
    export = importlib.import_module("torch.export._trace")
    modes = torch._ops._ModeStackStateForPreDispatch()  # type: ignore[no-untyped-call]
    # The tracer's functions assign to their module's globals, so they get a copy of those.
    own: dict[str, Any] = vars(_symbolic_trace) | {"_Patcher": _Patcher, "CURRENT_PATCHER": None}
    for name in ("_new_patcher", "_maybe_revert_all_patches"):
        own[name] = contextmanager(with_globals(own[name].__wrapped__, own))
    no_hook = SimpleNamespace(remove=lambda: None)
    with (
        replaced(torch._ops, "mode_stack_state_for_pre_dispatch", lambda _: lambda: modes),
        # Dynamo, once it has been used, wraps this method to keep itself out.
        replaced(_symbolic_trace.Tracer, "trace", lambda f: with_globals(inspect.unwrap(f), own)),
        replaced(
            _symbolic_trace, "_maybe_revert_all_patches", lambda _: own["_maybe_revert_all_patches"]
        ),
        _answered_by(_symbolic_trace.is_fx_tracing, lambda: own["_is_fx_tracing_flag"]),
        replaced(export, "_compiling_state_context", lambda _: _compiling),
        replaced(export, "_override_builtin_ops", lambda _: _symbolic_builtins),
        # A backend is chosen inside an operator, and the graph holds whole operators.
        replaced(export, "_ignore_backend_decomps", lambda _: nullcontext),
        # It watches the outermost module's buffers, and ours has none.
        replaced(export, "register_buffer_assignment_hook", lambda _: lambda *_: no_hook),
        # Dynamo traces the branches of `cond`, and then winds the random generators back.
        replaced(torch.compiler, "_compile_session_context", lambda _: nullcontext),
        replaced(torch.random, "set_rng_state", lambda _: lambda _: None),
        replaced(random, "setstate", lambda _: lambda _: None),
    ):
        yield


@contextmanager
def _compiling() -> Iterator[None]:
    with (
        _answered_by(torch.compiler.is_compiling, lambda: True),
        _answered_by(torch.compiler.is_exporting, lambda: True),
    ):
        yield


@contextmanager
def _answered_by(question: Any, answer: Callable[[], bool]) -> Iterator[None]:
    """As `replaced`, but the function stays the same object, since it is imported by name."""
    code, defaults = question.__code__, question.__kwdefaults__
    original = FunctionType(code, question.__globals__)
    original.__kwdefaults__ = defaults
    with per_thread(answer, original) as choose:
        try:
            question.__kwdefaults__ = {"answer": choose}
            question.__code__ = _ask.__code__
            yield
        finally:
            question.__code__ = code
            question.__kwdefaults__ = defaults


def _ask(*, answer: Callable[[], bool]) -> bool:
    return answer()


@contextmanager
def _symbolic_builtins() -> Iterator[None]:
    extreme = importlib.import_module("torch._export.non_strict_utils")._tensor_min_max

    def traced(of_tensors: Any) -> Callable[[Any], Any]:
        return lambda plain: partial(extreme, real_callable=plain, tensor_callable=of_tensors)

    with (
        replaced(builtins, "max", traced(torch.maximum)),
        replaced(builtins, "min", traced(torch.minimum)),
        replaced(math, "pow", lambda _: operator.pow),
    ):
        yield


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
