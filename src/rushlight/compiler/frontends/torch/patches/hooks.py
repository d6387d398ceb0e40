"""Changes how PyTorch traces, so that no question about a size goes unseen."""

import inspect
import sys
import traceback
from abc import ABCMeta
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy  # type: ignore[import-untyped]
import torch
from torch.utils import _python_dispatch

from rushlight.compiler.frontends.torch import internals, sites
from rushlight.compiler.frontends.torch.tensors import dtype_of

if TYPE_CHECKING:
    from rushlight.compiler.frontends.torch.capture.guards import Recorder
    from rushlight.compiler.frontends.torch.convert.flow.tracer import Tracer


class DataAssignedError(Exception):
    """The model gave a tensor other memory, by `x.data = y`."""


@dataclass
class _Trace:
    recorder: "Recorder"
    undoing: ExitStack
    saved: set[int] = field(default_factory=set)  # the real tensors that are put back afterwards
    reported: dict[object, int] = field(default_factory=dict)  # how many guards, by environment
    reasons: list["_Asked"] = field(default_factory=list)  # for the questions that are being asked


class _Asked(Enum):
    TO_REQUIRE = "the model fails unless the answer is yes"
    TO_GUARD = "it needs a guard, though it is asked within an operator"
    OF_STRIDES = "it only chooses whether to copy, so it needs no guard"


_TRACE: ContextVar[_Trace] = ContextVar("trace")


class _SizeText(str):
    """`str(n)`. It may be printed freely, but to compare it or look it up fixes the size."""

    size: Any

    def __new__(cls, text: str, size: Any) -> "_SizeText":
        self = super().__new__(cls, text)
        self.size = size
        return self

    def __eq__(self, other: object) -> bool:
        return other == str(int(self.size))

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(str(int(self.size)))


def environment_of(value: torch.SymInt) -> object:
    return value.node.shape_env


@contextmanager
def reporting_to(recorder: "Recorder") -> Iterator[None]:
    """Within, the functions below report to `recorder`, once they are patched in."""
    with ExitStack() as undoing:
        undoing.callback(_TRACE.reset, _TRACE.set(_Trace(recorder, undoing)))
        yield


def _asking(reason: _Asked, ask: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    reasons = _TRACE.get().reasons
    reasons.append(reason)
    try:
        return ask(*args, **kwargs)
    finally:
        reasons.pop()


def proxy_call(original: Any) -> Any:
    trace = _TRACE.get()

    def call(mode: Any, target: Any, pre_dispatch: bool, args: Any, kwargs: Any) -> Any:
        def inline() -> Any:
            with mode:
                return target.decompose(*args, **kwargs)

        # PyTorch really carries out `self.steps += 1` if that is no parameter or buffer.
        is_written = internals.schema(target).is_mutable and args and _is_real(args[0])
        if is_written and id(args[0]) not in trace.saved:
            trace.saved.add(id(args[0]))
            with _python_dispatch._disable_current_modes():
                trace.undoing.enter_context(internals.restored([args[0]]))
        record = partial(original, mode, target, pre_dispatch, args, kwargs)
        run = partial(trace.recorder.operator, target, record, inline)
        tracer = trace.recorder.tracer
        is_ours = tracer is not None and mode.tracer is tracer.graph.tracer
        return tracer.operator(target, args, kwargs, run) if tracer and is_ours else run()

    return call


def is_in_own_code() -> bool:
    """Whether the user's own Python is running, and not a library, an operator or the tracer."""
    recorder = _TRACE.get().recorder
    is_building = recorder.tracer is not None and recorder.tracer.graph.is_building
    return (
        recorder.is_at_top_level()
        and not is_building
        and sites.is_own_code(recorder.source_line()[0])
    )


def _tracer_of(node: Any) -> "Tracer | None":
    """What answers the questions about a number, if PyTorch is not to."""
    tracer = _TRACE.get().recorder.tracer
    return tracer if tracer and node.shape_env is tracer.graph.environment else None


def _is_free(yes_or_no: bool) -> bool:
    """Whether the question that is being asked may have the example's answer, with no guard."""
    reasons, recorder = _TRACE.get().reasons, _TRACE.get().recorder
    is_of_strides = all(reason is _Asked.OF_STRIDES for reason in reasons)
    return is_of_strides and (bool(reasons) or recorder.answers_freely(yes_or_no))


def expect_true(original: Any) -> Any:
    def expect(node: Any, *args: Any) -> Any:
        tracer = _tracer_of(node)
        return tracer.expect(node) if tracer else _asking(_Asked.TO_REQUIRE, original, node, *args)

    return expect


def evaluate_on_path(original: Any) -> Any:
    def evaluate(node: Any, *args: Any, **kwargs: Any) -> Any:
        if (tracer := _tracer_of(node)) is None:
            return original(node, *args, **kwargs)
        return tracer.evaluate(node, _is_free(node.pytype is bool))

    return evaluate


def guess(original: Any) -> Any:
    def answer(question: Any, default: bool) -> Any:
        if isinstance(question, torch.SymBool):
            node, tracer = question.node, _tracer_of(question.node)
            if tracer and (proven := tracer.proven(node)) is not None:
                return proven
            comparisons = node.expr.atoms(sympy.Eq, sympy.Ne) if node.hint is not None else ()
            is_of_one = any(1 in comparison.args for comparison in comparisons)
            if is_of_one and (tracer.example(node) if tracer else node.hint) is (not default):
                return bool(question)
        return original(question, default)

    return answer


def example_on_path(original: Any) -> Any:
    def example(number: Any) -> Any:
        node = number.node if isinstance(number, internals.SYMBOLIC_NUMBERS) else None
        tracer = node and _tracer_of(node)
        return tracer.example(node) if tracer else original(number)

    return example


def to_numpy(tensor: Any, **_: Any) -> Any:
    tracer = _TRACE.get().recorder.tracer
    assert tracer is not None
    tracer.refuse(
        "takes the values of a tensor into NumPy, which a trace cannot follow. Use PyTorch's "
        "operators there, or wrap that step with torch.library.custom_op and supply it at load"
    )
    shape = [tracer.example(n.node) if isinstance(n, torch.SymInt) else n for n in tensor.shape]
    return np.ones(shape, dtype_of(tensor.dtype).numpy)


def evaluate_expr(original: Any) -> Any:
    trace = _TRACE.get()
    may_be_oblivious = "size_oblivious" in inspect.signature(original).parameters  # as in 2.13

    def evaluate(env: Any, question: Any, hint: Any = None, *args: Any, **kwargs: Any) -> Any:
        if hint is not None and _is_free(isinstance(hint, bool)):
            return sympy.sympify(hint)
        if getattr(question, "free_symbols", None):
            trace.recorder.fixes(hint)
        if hint is not None and may_be_oblivious and len(args) > 1:
            args = (args[0], False, *args[2:])  # it would take every size to be at least 2
        answer = original(env, question, hint, *args, **kwargs)
        for guard in env.guards[trace.reported.get(env, 0) :]:
            trace.recorder.guard(env, guard.expr, _Asked.TO_REQUIRE in trace.reasons)
        trace.reported[env] = len(env.guards)
        return answer

    return evaluate


def filter_frames(tracer: object, frames: traceback.StackSummary) -> traceback.StackSummary:
    file, line = _TRACE.get().recorder.source_line()
    return traceback.StackSummary.from_list([(file, line, "forward", "")] if file else [])


def slice_index(original: Any) -> Any:
    def position(size: Any, index: Any) -> Any:
        if (result := original(size, index)) is not None or index.node.hint is None:
            return result
        counts_back = not _asking(_Asked.TO_GUARD, bool, index >= 0)
        clamp: Any = torch.sym_max if counts_back else torch.sym_min
        return clamp(index + size, 0) if counts_back else clamp(index, size)

    return position


def is_contiguous(original: Any) -> Any:
    def method(*args: Any, **kwargs: Any) -> Any:
        def ask(with_guards: bool) -> Any:
            reason = _Asked.TO_GUARD if with_guards else _Asked.OF_STRIDES
            return _asking(reason, original, *args, **kwargs)

        return _TRACE.get().recorder.contiguity(ask) if is_asked_by_model() else ask(False)

    return method


def contiguous(tensor: Any, memory_format: Any = torch.contiguous_format) -> Any:
    if _TRACE.get().recorder.always_copies:
        return tensor.clone(memory_format=memory_format)
    return torch.ops.aten.contiguous.default(tensor, memory_format=memory_format)


def stride(original: Any) -> Any:
    def method(*args: Any, **kwargs: Any) -> Any:
        _TRACE.get().recorder.has_read_strides |= is_asked_by_model()
        return original(*args, **kwargs)

    return method


def as_python_number(kind: type) -> Callable[[Any], Any]:
    """`isinstance` asks for `__class__` once the type itself has not matched."""

    def attribute(number: object, name: str) -> Any:
        if name == "__class__" and is_asked_by_model():
            return kind
        return object.__getattribute__(number, name)

    return lambda _: attribute


def as_size_text(original: Any) -> Any:
    def spell(size: Any) -> Any:
        text = original(size)
        return _SizeText(text, size) if is_asked_by_model() else text

    return spell


def data(original: Any) -> property:
    recorder = _TRACE.get().recorder

    def read(tensor: Any) -> Any:
        return tensor.detach() if recorder.is_at_top_level() else original.__get__(tensor)

    def assign(tensor: Any, value: Any) -> None:
        if recorder.is_at_top_level() and not _is_same_view(tensor, value):
            raise DataAssignedError
        original.__set__(tensor, value)

    return property(read, assign)


def is_asked_by_model() -> bool:
    """Whether the model itself called the replacement that is running."""
    frame = sys._getframe(3)  # past the replacement, and what chose it for this thread
    while frame.f_back and frame.f_code is ABCMeta.__instancecheck__.__code__:
        frame = frame.f_back
    return _TRACE.get().recorder.is_at_top_level() and sites.is_users(frame.f_code.co_filename)


def _is_real(value: object) -> bool:
    return type(value) in (torch.Tensor, torch.nn.Parameter)


def _is_same_view(a: torch.Tensor, b: torch.Tensor) -> bool:
    def layout(x: torch.Tensor) -> list[Any]:
        return [
            x.dtype,
            *map(internals.settled_formula, (*x.shape, *x.stride(), x.storage_offset())),
        ]

    return internals.share_storage(a, b) and layout(a) == layout(b)
